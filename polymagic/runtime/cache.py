"""A cache of bytes on disk. It holds code that will be run, so only the user may be able to write to it."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import islpy
import llvmlite
import numpy as np
import platformdirs

from polymagic.codegen import targets

VARIABLE = "POLYMAGIC_CACHE"
MOST_BYTES = 128 << 20
MOST_ENTRIES = 2000
# No other file is ever deleted, whatever directory the user names.
_SUFFIX = ".polymagic"
_CHECKSUM = hashlib.sha256().digest_size


def _own_code() -> str:
    package = Path(__file__).parents[1]
    files = sorted(Path(folder, name) for folder, _, names in os.walk(package) for name in names)
    code = (file for file in files if file.suffix in (".py", ".ll", ".h", ".js", ".css") and file.is_file())
    return hashlib.sha256(b"\0".join(map(Path.read_bytes, code))).hexdigest()


# Read at import, since a checkout may be edited while this process still runs the old code.
_VERSIONS = _own_code(), sys.version, islpy.__version__, llvmlite.__version__, np.__version__


def directory() -> Path | None:
    chosen = os.environ.get(VARIABLE) or platformdirs.user_cache_dir("polymagic")
    return None if chosen == "off" else Path(os.path.expanduser(chosen))


def kept(key: tuple[object, ...], build: Callable[[], bytes]) -> bytes:
    """Return the cached bytes for a key, or else `build` and store them.

    The `repr` of the key must tell all that this depends on, apart from the versions and the processor.
    """
    if (folder := directory()) is None:
        return build()
    whole = ascii((key, _VERSIONS, targets.host(), targets.processor()))
    path = folder / (hashlib.sha256(whole.encode()).hexdigest() + _SUFFIX)
    with contextlib.suppress(OSError):
        if (found := _read(path)) is not None:
            return found
    content = build()
    with contextlib.suppress(OSError):
        _write(path, content)
    return content


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path) -> bytes | None:
    if not _is_private(path.parent.stat()):
        return None
    with path.open("rb") as file:
        if not _is_private(os.fstat(file.fileno())):
            return None
        checksum, content = file.read(_CHECKSUM), file.read()
    if checksum != _checksum(path, content):
        return None
    with contextlib.suppress(OSError):  # a read-only cache still serves
        os.utime(path)
    return content


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    if not _is_private(path.parent.stat()):
        return
    # What a killed process leaves behind has the suffix too, and so is evicted in its turn.
    descriptor, draft = tempfile.mkstemp(_SUFFIX, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(_checksum(path, content) + content)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    _evict(path.parent)


def _evict(folder: Path) -> None:
    """Delete the least recently used entries until the cache is within its limits."""
    entries = []
    for entry in list(os.scandir(folder)):
        with contextlib.suppress(FileNotFoundError):  # another process may be evicting too
            entries += [(entry.stat(), entry.path)] if entry.name.endswith(_SUFFIX) else []
    size = 0
    for count, (status, path) in enumerate(sorted(entries, key=lambda e: -e[0].st_mtime_ns), 1):
        size += status.st_size
        if size > MOST_BYTES or count > MOST_ENTRIES:
            Path(path).unlink(missing_ok=True)

"""The part of the runtime that is native code, from team.ll and heap.ll."""

from __future__ import annotations

import mmap
import string
import time
from importlib import resources

from polymagic.codegen import abi, targets
from polymagic.codegen.llvm import backend
from polymagic.runtime import cache

# The words of a record, and the number of the first one that follows the slots and the table of brief loops.
RECORD, FIRST_RECORD = 16, 6
_EXPORTS = "call heed request fork work tick memory allocate take".split()
_loaded: list[backend.Library] = []


def _build() -> bytes:
    folder, target = resources.files(__package__), targets.host()
    text = "".join(folder.joinpath(name).read_text(encoding="utf-8") for name in ("team.ll", "heap.ll"))
    text = string.Template(text).substitute(
        {slot.name: slot.value for slot in abi.Slot},
        START_WORKERS=abi.START_WORKERS,
        LISTEN=abi.LISTEN,
        STOPPED=abi.STOPPED,
        DUE=abi.DUE,
        FIRST_RECORD=FIRST_RECORD,
        CLOCK=time.CLOCK_MONOTONIC,
        HUGE_PAGES=getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL),
    )
    return backend.native_object(backend.optimize(backend.parse(text, target), target, 1))


def address(name: str) -> int:
    """That of the function `polymagic_name`. It stays loaded for good."""
    if not _loaded:
        with backend.COMPILING:
            exports = [f"polymagic_{each}" for each in _EXPORTS]
            _loaded.append(backend.Library(cache.kept(("runtime",), _build), exports))
    return _loaded[0][f"polymagic_{name}"]

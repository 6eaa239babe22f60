"""Other compilers: their flags, and a kernel built by one of them as a Python callable."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .suite import WARM_UP, Argument
from .trials import Contender

# Without contraction the peers keep the promise that polymagic keeps: the bits of the sequential source.
FLAGS = ("-O3", "-march=native", "-ffp-contract=off", "-fno-math-errno")
_POLLY = (*FLAGS, "-mllvm", "-polly", "-mllvm", "-polly-vectorizer=stripmine")


class BuildError(Exception):
    pass


@dataclass(frozen=True)
class Peer:
    name: str
    compiler: str
    flags: tuple[str, ...]
    libraries: tuple[str, ...] = ("-lm",)

    def build(self, source: str, function: str) -> Contender:
        if shutil.which(self.compiler) is None:
            raise BuildError(f"{self.compiler} is not installed")
        with tempfile.TemporaryDirectory() as folder:
            library = str(Path(folder) / "kernel.so")
            command = [self.compiler, *self.flags, "-shared", "-fPIC", "-o", library, "-x", "c", "-"]
            built = subprocess.run(
                [*command, *self.libraries], input=source, capture_output=True, text=True, check=False
            )
            if built.returncode:
                raise BuildError(f"{self.compiler} failed: {' '.join(built.stderr.splitlines()[:2])}")
            try:
                native = ctypes.CDLL(library)[function]
            except OSError as error:
                raise BuildError(f"what {self.compiler} built does not load: {error}") from error
        native.restype = None
        caller = _roomy_thread()
        return lambda *arguments: caller.submit(native, *map(_to_c, arguments)).result()

    def obstacle(self) -> str | None:
        """Why this peer cannot be used here, if it cannot. A clang may well come without Polly."""
        try:
            self.build(WARM_UP, "warm_up")
        except BuildError as error:
            return str(error)
        return None

    def version(self) -> str:
        return subprocess.check_output([self.compiler, "--version"], text=True).splitlines()[0]


GCC = Peer("gcc", "gcc", FLAGS)


def all_peers(clang: str) -> list[Peer]:
    return [
        GCC,
        Peer("clang", clang, FLAGS),
        Peer("polly", clang, _POLLY),
        Peer("polly-threads", clang, (*_POLLY, "-mllvm", "-polly-parallel"), ("-lm", "-lgomp")),
    ]


@functools.cache
def _roomy_thread() -> ThreadPoolExecutor:
    """Polly packs matrices into buffers on the stack, and those of 3mm overflow the usual 8 MB.

    One thread serves every call, because OpenMP starts a new team for each thread that calls it.
    """
    previous = threading.stack_size(256 << 20)
    executor = ThreadPoolExecutor(max_workers=1)
    executor.submit(lambda: None).result()  # starts the thread while that size applies
    threading.stack_size(previous)
    return executor


def _to_c(value: Argument) -> object:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    if isinstance(value, np.float32):
        return ctypes.c_float(float(value))
    return ctypes.c_int(value) if isinstance(value, int) else ctypes.c_double(value)

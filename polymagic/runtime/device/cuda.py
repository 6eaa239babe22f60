"""NVIDIA GPUs, through CuPy. This is all of the code that only such a card can run.

Every call is made on the caller's thread. On another, the per-thread default stream would be a different
stream, and the current GPU would be GPU 0, where CUDA would create a context.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from polymagic.codegen import targets
from polymagic.codegen.llvm import backend
from polymagic.errors import DeviceError
from polymagic.runtime.device.interface import AFTER_FORK, Device, Dim3, KernelCall
from polymagic.runtime.device.kernel_code import Versions

_INSTALL = 'In polymagic\'s folder, run: pip install ".[cuda13]" (or ".[cuda12]" for a driver older than 580)'
_ELSEWHERE = 'Without a GPU, the target "sim" runs the same kernels, and "cpu" uses every core.'
_WATCHDOG = (
    "A GPU that drives a display has a watchdog, which ends a kernel after a few seconds. Under WSL it is "
    'Windows\' TdrDelay. Raise that limit, or use smaller calls, another GPU or the target "cpu".'
)
# CUDA's error codes, which its runtime and its driver share.
_NOT_INITIALISED, _INSUFFICIENT_DRIVER, _NO_DEVICE, _NOT_READY, _TIMEOUT = 3, 35, 100, 600, 702
# What a kernel's end looks like once Windows has reset the GPU.
_RESET = 719, 999
_CONTEXT_LOST = 700, _TIMEOUT, 710, 714, 715, 716, 717, 718, *_RESET
# The process that started CUDA.
_owner: int | None = None


def cupy() -> Any:
    """Import CuPy, or raise `DeviceError` unless it has a GPU to work with."""
    global _owner
    try:
        import cupy
        from cupy import cuda  # which a folder that only has CuPy's name lacks
    except ImportError as error:
        raise DeviceError(f"CuPy is not installed, or does not import. {_INSTALL}. {_ELSEWHERE}") from error
    if _owner not in (None, os.getpid()):
        raise DeviceError(AFTER_FORK.format("CUDA"))
    runtime = cuda.runtime
    try:
        status = 0 if runtime.getDeviceCount() else _NO_DEVICE
    except runtime.CUDARuntimeError as error:
        status = error.status
    if status == _INSUFFICIENT_DRIVER and runtime.driverGetVersion():
        raise DeviceError(f"the NVIDIA driver is too old for this CuPy. Update it, or match it. {_INSTALL}.")
    if status == _INSUFFICIENT_DRIVER:
        raise DeviceError(
            f"there is no NVIDIA driver. Install one, and check it with: nvidia-smi. {_ELSEWHERE}"
        )
    if status:
        raise DeviceError(
            f"there is no usable NVIDIA GPU (CUDA error {status}); check with: nvidia-smi. {_ELSEWHERE}"
        )
    _owner = os.getpid()
    return cupy


@functools.cache
def is_available() -> bool:
    try:
        cupy()
    except DeviceError:
        return False
    return True


os.register_at_fork(after_in_child=is_available.cache_clear)


@contextmanager
def reporting(has_watchdog: bool = False) -> Iterator[Any]:
    """Gives CuPy, and turns its errors into `DeviceError`."""
    cuda = (library := cupy()).cuda
    try:
        yield library
    except Exception as error:
        if isinstance(error, cuda.memory.OutOfMemoryError):
            raise DeviceError(f"the GPU is out of memory: {error}") from error
        if not isinstance(error, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError):
            raise
        parts = [f"the GPU failed: {error}."]
        if error.status == _TIMEOUT or (has_watchdog and error.status in _RESET):
            parts.append(_WATCHDOG)
        if error.status in _CONTEXT_LOST:
            parts.append("CUDA cannot be used again until this process, or the notebook's kernel, restarts.")
        if error.status == _NOT_INITIALISED:
            parts.append(f"Perhaps {AFTER_FORK.format('CUDA')}")
        raise DeviceError(" ".join(parts)) from error


@functools.cache
def _name(properties: Callable[[int], Any], number: int) -> str:
    """A GPU's name, cached since asking for its properties takes milliseconds."""
    return str(properties(number)["name"].decode())


class Cuda(Device):
    """The calling thread's current GPU, to which arrays on a GPU must belong. A call uses the stream that
    is current when it opens the device."""

    target, is_gpu = "cuda", True

    def __init__(self, arrays: Sequence[tuple[str, Any]] = ()) -> None:
        with reporting() as self._cupy:
            self._cuda = self._cupy.cuda
            self._runtime = runtime = self._cuda.runtime
            device = self._cuda.Device()
            self.arch, self._number, self._process = f"sm_{device.compute_capability}", device.id, os.getpid()
            self.multiprocessors, self._has_watchdog = (
                runtime.deviceGetAttribute(attribute, device.id)
                for attribute in (
                    runtime.cudaDevAttrMultiProcessorCount,
                    runtime.cudaDevAttrKernelExecTimeout,
                )
            )
            self.name, self.driver = (
                _name(runtime.getDeviceProperties, device.id),
                str(runtime.driverGetVersion()),
            )
        self.identity = f"cuda:{device.id}"
        for name, array in arrays:
            if array.device.id != device.id:
                raise ValueError(f"`{name}` is on GPU {array.device.id}, but the current GPU is {device.id}")

    def is_current(self) -> bool:
        try:
            return os.getpid() == self._process and bool(self._runtime.getDevice() == self._number)
        except self._runtime.CUDARuntimeError:
            return False

    def free_bytes(self) -> float:
        with self.reporting():
            return float(self._runtime.memGetInfo()[0] + self._cupy.get_default_memory_pool().free_bytes())

    def reporting(self) -> AbstractContextManager[object]:
        return reporting(self._has_watchdog)

    def open(self, limit: float = math.inf) -> None:
        super().open(limit)
        self._memory: dict[int, Any] = {}
        self._stream = self._cuda.get_current_stream()

    def _is_busy(self) -> bool:
        # CuPy's `done` is false for ever after a fault.
        return bool(self._runtime.streamQuery(self._stream.ptr) == _NOT_READY)

    def _drain(self) -> None:
        """Wait for the stream, in a way that can be interrupted.

        To be called before anything that could wait for a kernel inside the driver.
        """
        if status := self._runtime.streamQuery(self._stream.ptr):
            if status == _NOT_READY:
                self.wait_while(self._is_busy)
            self._stream.synchronize()  # which raises a kernel's fault

    def close(self) -> None:
        self._drain()
        self._memory.clear()

    def new_state(self) -> int:
        state, self._state_is_ready = super().new_state(), self.mark()
        return state

    def source(self, versions: Versions) -> str:
        return versions.llvm_ir(self.arch)

    def load(self, source: str) -> Any:
        module, ptx = self._cuda.Module(), backend.assembly(source, targets.cuda(self.arch))
        self._drain()
        module.load(ptx.encode())
        return functools.cache(module.get_function)

    def allocate(self, name: str, size: int, itemsize: int, zeroed: bool) -> int:
        memory = self._cuda.alloc(size)
        address: int = memory.ptr
        self._memory[address] = memory
        if zeroed:
            memory.memset_async(0, size, self._stream)
        return address

    def release(self, address: int) -> None:
        del self._memory[address]

    def _copy(self, target: int, source: int, size: int, stream: Any) -> None:
        # The default kind goes by the addresses, which also suits managed memory.
        self._runtime.memcpyAsync(target, source, size, self._runtime.memcpyDefault, stream.ptr)
        stream.synchronize()

    def copy_in(self, address: int, host: int, size: int) -> None:
        self._drain()
        self._copy(address, host, size, self._stream)

    def copy_out(self, host: int, address: int, size: int) -> None:
        self._drain()
        self._copy(host, address, size, self._stream)

    def launch(self, module: Any, name: str, grid: Dim3, block: Dim3, args: Sequence[np.generic]) -> None:
        module(name)(grid, block, args, 0, self._stream)

    def capture(self, calls: Sequence[KernelCall]) -> Any:
        functions = [call.module(call.name) for call in calls]
        # The caller's stream may be the legacy one, which cannot capture. A blocking stream would not do
        # either, since any use of the legacy stream, by any thread, would spoil its capture.
        stream = self._cuda.Stream(non_blocking=True)
        stream.begin_capture()
        try:
            for function, call in zip(functions, calls, strict=True):
                function(call.grid, call.block, call.args, 0, stream)
        finally:
            graph = stream.end_capture()
        return graph

    def replay(self, graph: Any) -> None:
        graph.launch(self._stream)

    def mark(self) -> Any:
        return self._stream.record()

    def wait(self, mark: Any) -> None:
        if self._runtime.eventQuery(mark.ptr):
            self.wait_while(lambda: self._runtime.eventQuery(mark.ptr) == _NOT_READY)
            mark.synchronize()

    def seconds(self, start: Any, end: Any) -> float:
        return float(self._cuda.get_elapsed_time(start, end)) / 1000

    def interrupt(self, flag: int) -> None:
        # Until then the memory may serve the caller's earlier work, and has yet to be zeroed.
        self.wait(self._state_is_ready)
        one = np.ones(1, np.int64)
        self._copy(flag, one.ctypes.data, one.nbytes, self._cuda.Stream(non_blocking=True))

"""OpenCL devices, through PyOpenCL."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import mmap
import os
import re
import threading
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from polymagic.codegen.abi import KERNEL_SLOTS, Slot
from polymagic.codegen.c.opencl import WIDE_ATOMICS
from polymagic.codegen.llvm.kernels import private_bytes, shared_bytes
from polymagic.codegen.targets import CUDA_LIMITS
from polymagic.errors import DeviceError
from polymagic.runtime.device.interface import AFTER_FORK, Device, Dim3
from polymagic.runtime.device.kernel_code import KernelCode, Versions
from polymagic.runtime.device.requirements import Requirement

INSTALL = 'in polymagic\'s folder, run: pip install ".[opencl]"'
_NO_DRIVER = (
    "there is no OpenCL device. Install the OpenCL driver of your GPU, or PoCL to use a CPU, and check it "
    "with: clinfo"
)
# An address is a buffer's number, and then so many bits of offset.
_OFFSET_BITS = 44
_STATE = 1 << _OFFSET_BITS
# Bytes of local memory that the plan leaves free, for what stands in for shuffles and for padding.
_LOCAL_RESERVE = 4352
# A driver for a CPU keeps the private arrays of a whole group on one stack, and crashes if that overflows.
_GROUP_STACK = 1 << 21
# Seconds. Some drivers let no write reach a running kernel, which is then left to end by itself.
_PATIENCE = 0.5
# The process that started OpenCL.
_owner: int | None = None


def _pyopencl() -> Any:
    try:
        import pyopencl
    except ImportError as error:
        raise DeviceError(f"PyOpenCL is not installed, or does not import; {INSTALL}") from error
    return pyopencl


@contextmanager
def _reporting(name: str) -> Iterator[None]:
    try:
        yield
    except _pyopencl().Error as error:
        raise DeviceError(f"OpenCL failed on {name}: {error}") from error


class Hardware:
    """One device of one platform, with what all calls in this process share of it."""

    def __init__(self, device: Any) -> None:
        self.cl, self.device = (cl := _pyopencl()), device
        self.name, self.platform = device.name.strip(), device.platform.name.strip()
        # A simulator claims to be every type at once.
        self.is_gpu = device.type & (cl.device_type.GPU | cl.device_type.CPU) == cl.device_type.GPU
        self.shares_memory = bool(device.host_unified_memory)
        self.driver, self.units = f"{self.platform} {device.driver_version}", device.max_compute_units
        x, y, z = map(min, CUDA_LIMITS.block, device.max_work_item_sizes)
        self.limits = replace(
            CUDA_LIMITS,
            block=(x, y, z),
            threads=min(CUDA_LIMITS.threads, device.max_work_group_size),
            shared_bytes=min(CUDA_LIMITS.shared_bytes, device.local_mem_size - _LOCAL_RESERVE),
        )
        flags, extensions = cl.device_fp_config, set(device.extensions.split())
        meets = {
            Requirement.DOUBLES: "cl_khr_fp64" in extensions,
            Requirement.WIDE_ATOMICS: extensions.issuperset(WIDE_ATOMICS),
            Requirement.DENORMALS: device.single_fp_config & flags.DENORM,
            Requirement.EXACT_DIVISION: device.single_fp_config & flags.CORRECTLY_ROUNDED_DIVIDE_SQRT,
        }
        self.lacks = [requirement for requirement, met in meets.items() if not met]
        # A driver may take milliseconds to make a queue.
        self.idle: list[_Queue] = []
        # Those whose kernels may still read their state, by the event of their end.
        self.abandoned: dict[Any, _Queue] = {}

    @functools.cached_property
    def context(self) -> Any:
        return self.cl.Context([self.device])

    def build(self, source: str) -> Any:
        options = ["-cl-std=CL1.2", "-w"]
        if Requirement.EXACT_DIVISION not in self.lacks:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        with warnings.catch_warnings(action="ignore"):  # some drivers log their progress
            return self.cl.Program(self.context, source).build(options)


def _is_suitable(device: Any) -> bool:
    """Whether a device is usable, little-endian, and has the full profile of OpenCL 1.2 or later.

    The full profile promises 64-bit integers, infinities and rounding to nearest.
    """
    version = re.match(r"OpenCL (\d+)\.(\d+)", device.version)
    recent = version and (int(version[1]), int(version[2])) >= (1, 2)
    usable = device.available and device.compiler_available and device.endian_little
    return bool(recent and usable and device.profile == "FULL_PROFILE")


@functools.cache
def _discover() -> tuple[Hardware, ...]:
    """Find the suitable devices of all platforms, the best first.

    One broken driver does not hide the others.
    """
    global _owner
    cl, found, platforms = _pyopencl(), list[Hardware](), []
    with suppress(cl.Error):
        platforms = cl.get_platforms()
    for platform in platforms:
        _owner = os.getpid()
        with suppress(cl.Error):
            found += map(Hardware, filter(_is_suitable, platform.get_devices()))
    return tuple(sorted(found, key=lambda each: (not each.is_gpu, each.shares_memory, -each.units)))


def is_forked() -> bool:
    return _owner not in (None, os.getpid())


def hardware(name: str | None = None) -> Sequence[Hardware]:
    """The devices that have this in their own name or their platform's, whatever its case.

    GPUs come first, and of them those with their own memory. There is at least one.
    """
    if is_forked():
        raise DeviceError(AFTER_FORK.format("OpenCL"))
    if not (every := _discover()):
        raise DeviceError(_NO_DRIVER)
    wanted = (name or "").strip().casefold()
    if found := [each for each in every if wanted in f"{each.name}\n{each.platform}".casefold()]:
        return found
    raise DeviceError(
        f"no OpenCL device has {name!r} in its name; there is {', '.join(e.name for e in every)}"
    )


class _Queue:
    """A queue of commands, and the state of the kernels in it.

    Where the device shares the host's memory, the stop flag is in a page of the host's and is set directly.
    A command to set it could wait for ever, since a kernel may occupy all the driver's threads.
    """

    def __init__(self, hardware: Hardware) -> None:
        cl, context = hardware.cl, hardware.context
        self.commands = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self.words = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), np.int64, 16 * KERNEL_SLOTS)
        how = cl.mem_flags.USE_HOST_PTR if hardware.shares_memory else cl.mem_flags.COPY_HOST_PTR
        self.state = cl.Buffer(context, cl.mem_flags.READ_WRITE | how, hostbuf=self.words)
        self.keeps: list[Any] = []


class _Module:
    """A compiled kernel, with a lock.

    A kernel remembers its arguments, so one thread at a time may set them and launch it.
    """

    def __init__(self, program: Any, source: str) -> None:
        (self.kernel,), self.lock = program.all_kernels(), threading.Lock()
        parameters = re.findall(r"^__kernel.*\n.*\((.*)\) \{$", source, re.MULTILINE)[0].split(", ")
        # After the state, each buffer is followed by its offset, and the two stand for one argument.
        offsets = {k + 1 for k, text in enumerate(parameters) if k and "*" in text}
        self.is_array = ["*" in text for k, text in enumerate(parameters) if k and k not in offsets]


class OpenCL(Device):
    target, has_graphs, late_compiling = "opencl", False, 10.0

    def __init__(self, hardware: Hardware) -> None:
        self._hardware, self._cl, self._process = hardware, hardware.cl, os.getpid()
        self.name, self.driver, self.is_gpu = hardware.name, hardware.driver, hardware.is_gpu
        self.identity, self.limits = f"opencl:{hardware.device.int_ptr}", hardware.limits
        self.multiprocessors, self.lacks = hardware.units, hardware.lacks
        self.largest_buffer = hardware.device.max_mem_alloc_size
        self._queue: _Queue | None = None

    def is_current(self) -> bool:
        return os.getpid() == self._process

    def shortfall(self, kernels: KernelCode) -> str | None:
        if kernels.passes:
            return f"{self.name} runs OpenCL C, which passes over LLVM IR cannot change"
        for requirement in (each for each in self.lacks if each in kernels.requirements):
            where = f" (line {line})" if (line := kernels.requirements[requirement]) else ""
            return f"{self.name} lacks {requirement.feature}, and this program {requirement.use}{where}"
        for launch in (each for each in kernels.launches if math.prod(each.block) > self.limits.threads):
            return f"{self.name} has groups of {self.limits.threads} threads, too few for {launch.name}"
        for launch in (each for each in kernels.launches if shared_bytes(each) > self.limits.shared_bytes):
            return f"{self.name} has too little local memory for {launch.name}"
        for launch in (each for each in kernels.launches if each.by_hand and not self.is_gpu):
            if private_bytes(launch) * math.prod(launch.block) > _GROUP_STACK:
                return f"{self.name} has too little stack for the private arrays of a block of {launch.name}"
        return None

    def free_bytes(self) -> float:
        """The device's whole memory, since OpenCL does not tell what is in use."""
        return float(self._hardware.device.global_mem_size)

    def reporting(self) -> Any:
        return _reporting(self.name)

    def open(self, limit: float = math.inf) -> None:
        super().open(limit)
        self._queue = None
        try:
            self._queue = self._hardware.idle.pop()
        except IndexError:
            self._queue = _Queue(self._hardware)
        self._commands, self._last = self._queue.commands, None
        self._buffers: dict[int, Any] = {0: None, 1: self._queue.state}
        self._numbers, self._unchecked = itertools.count(2), deque[Any]()

    def close(self) -> None:
        if self._queue:
            self._drain()
            self._hardware.idle.append(self._queue)
            self._queue, self._buffers = None, {}

    def abort(self, state: int | None) -> None:
        """Stop the kernels, and abandon their queue.

        The queue is not used again, since its state is no longer zero.
        """
        if queue := self._queue:
            abandoned = self._hardware.abandoned
            self.interrupt(_STATE)
            abandoned[end := self.mark()] = queue
            Device.open(self, _PATIENCE)
            with suppress(TimeoutError):
                self.wait(end)
            for ended in [event for event in list(abandoned) if event.command_execution_status <= 0]:
                abandoned.pop(ended, None)
            self._queue, self._buffers = None, {}

    def interrupt(self, flag: int) -> None:
        assert self._queue
        self._queue.words[Slot.STOP] = 1
        if not self._hardware.shares_memory:
            other = self._cl.CommandQueue(self._hardware.context)
            event = self._cl.enqueue_copy(other, self._queue.state, self._queue.words[:1], is_blocking=False)
            other.flush()
            self._queue.keeps += [other, event]  # dropping the event would wait for it

    def new_state(self) -> int:
        return _STATE

    def source(self, versions: Versions) -> str:
        return versions.opencl_c()

    def load(self, source: str) -> _Module:
        program = self._hardware.build(source)
        with warnings.catch_warnings(action="ignore"):
            return _Module(program, source)

    def allocate(self, name: str, size: int, itemsize: int, zeroed: bool) -> int:
        if size > (most := self.largest_buffer):
            raise DeviceError(f"`{name}` takes {size:,} bytes, and a buffer of {self.name} at most {most:,}")
        buffer = self._cl.Buffer(self._hardware.context, self._cl.mem_flags.READ_WRITE, size)
        self._buffers[number := next(self._numbers)] = buffer
        if zeroed:
            self._last = self._cl.enqueue_fill_buffer(self._commands, buffer, np.uint8(0), 0, size)
        return number << _OFFSET_BITS

    def release(self, address: int) -> None:
        """Drop a buffer, which the driver keeps until the commands that use it have ended."""
        del self._buffers[address >> _OFFSET_BITS]

    def _drain(self) -> None:
        if self._last:
            self.wait(self._last)
            self._last = None

    def copy_in(self, address: int, host: int, size: int) -> None:
        self._drain()
        number, offset = divmod(address, 1 << _OFFSET_BITS)
        self._cl.enqueue_copy(self._commands, self._buffers[number], _bytes_at(host, size), dst_offset=offset)

    def copy_out(self, host: int, address: int, size: int) -> None:
        self._drain()
        number, offset = divmod(address, 1 << _OFFSET_BITS)
        self._cl.enqueue_copy(self._commands, _bytes_at(host, size), self._buffers[number], src_offset=offset)

    def launch(self, module: _Module, name: str, grid: Dim3, block: Dim3, args: Sequence[np.generic]) -> None:
        values = [self._buffers[1]]
        for is_array, arg in zip(module.is_array, args[1:], strict=True):
            if is_array:
                number, offset = divmod(arg.item(), 1 << _OFFSET_BITS)
                values += self._buffers[number], np.int64(offset)
            else:
                values.append(arg)
        threads = grid[0] * block[0], grid[1] * block[1], grid[2] * block[2]
        with module.lock:
            module.kernel.set_args(*values)
            self._last = self._cl.enqueue_nd_range_kernel(self._commands, module.kernel, threads, block)
        self._unchecked.append(self._last)

    def mark(self) -> Any:
        self._last = self._cl.enqueue_marker(self._commands)
        self._commands.flush()
        return self._last

    def wait(self, mark: Any) -> None:
        self._commands.flush()
        # A status counts down to zero, and is negative after a failure, which waiting raises.
        self.wait_while(lambda: mark.command_execution_status > 0)
        mark.wait()
        # A kernel's failure need not spread to the commands after it.
        while self._unchecked and self._unchecked[0].command_execution_status <= 0:
            self._unchecked.popleft().wait()

    def seconds(self, start: Any, end: Any) -> float | None:
        """The time between two marks, or None if the driver keeps no times for markers."""
        with suppress(self._cl.Error):
            if (elapsed := end.profile.end - start.profile.end) > 0:
                return float(elapsed) / 1e9
        return None


def _bytes_at(address: int, size: int) -> Any:
    # ctypes would make, and keep, a new type for each size.
    return memoryview((ctypes.c_char * (1 << _OFFSET_BITS)).from_address(address))[:size]

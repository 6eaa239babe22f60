"""The simulator: a device with memory of its own, which runs the GPU's kernels with every access checked."""

from __future__ import annotations

import ctypes
import functools
import math
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polymagic.codegen import targets
from polymagic.codegen.abi import Slot
from polymagic.codegen.llvm import backend
from polymagic.errors import DeviceError
from polymagic.machine.gpu import SECTOR_BYTES
from polymagic.runtime.device.counters import Counters
from polymagic.runtime.device.interface import Device, Dim3
from polymagic.runtime.device.kernel_code import Versions
from polymagic.runtime.sim import layout
from polymagic.runtime.sim.instrument import IMPORTS, Kernel, instrument
from polymagic.runtime.sim.layout import COLUMN, MOST_THREADS, OFFSET_BITS, WARP, WORD, Fault
from polymagic.runtime.sim.ledger import Entry, Ledger

_GRID = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64, ctypes.c_int64)
_LLVM_TYPES = {"f2": "i16", "f4": "float", "f8": "double", "u8": "ptr"}
# Allocation 0 is where a null pointer points, and the next few are the running kernel's shared arrays.
_FIRST_GLOBAL = 256
# The log of a warp holds this many occurrences of each site, or fewer if its groups would be too many.
_DEPTH, _MOST_GROUPS = 1024, 1 << 17
_WORK = slice(WORD[layout.WORK[0].upper()], WORD[layout.WORK[-1].upper()] + 1)
_ACCESSES = slice(COLUMN[layout.ACCESSES[0].upper()], None)
# Once a check has failed, threads leave as they see the stop flag, and these follow from their absence.
_AFTERMATH = (Fault.DIVERGENT_BARRIER, Fault.DIVERGENT_SHUFFLE, Fault.UNWRITTEN)


@functools.cache
def _native() -> Any:
    files = (resources.files(__package__) / f"{name}.ll" for name in ("state", "checks", "warps", "grid"))
    template = string.Template("\n".join(file.read_text(encoding="utf-8") for file in files))
    return backend.load_text(template.substitute(layout.CONSTANTS), [*IMPORTS, "polymagic_grid"])


@dataclass(eq=False)
class _Module:
    kernels: dict[str, Kernel]
    library: Any


class _Allocation:
    """A block of simulated memory, with the marks that checks.ll and warps.ll keep beside it.

    They mark it in units of `unit` bytes.
    """

    def __init__(self, name: str, size: int, itemsize: int, unit: int) -> None:
        self.name, self.itemsize = name, itemsize
        self.memory = np.full(size, layout.GARBAGE, np.uint8)
        self.shadow = np.zeros((-(-size // itemsize), 2), np.int64)
        self._updaters = np.zeros(len(self.shadow), np.int64)
        self._marks = np.zeros((-(-size // unit), 2), np.int64)

    def row(self) -> list[int]:
        known = {
            "MEMORY": self.memory.ctypes.data,
            "BYTES": len(self.memory),
            "SHADOW": self.shadow.ctypes.data,
            "SHIFT": self.itemsize.bit_length() - 1,
            "UPDATERS": self._updaters.ctypes.data,
            "MARKS": self._marks.ctypes.data,
        }
        return [known.get(column, 0) for column in COLUMN]


class _Workspace:
    """What one kernel needs for its launches: its shared arrays, their rows, and its words of the state."""

    def __init__(self, kernel: Kernel) -> None:
        self.shared = {a.number: _Allocation(a.name, a.size, a.itemsize, 4) for a in kernel.shared}
        self.rows = np.array([a.row() for a in self.shared.values()], np.int64).reshape(-1, len(COLUMN))
        self._sites = np.array(kernel.sites, np.int64)
        self._occurrences = np.zeros((len(kernel.sites), WARP), np.int16)
        depth = max(1, min(_DEPTH, _MOST_GROUPS // max(1, len(kernel.sites))))
        self.log_words = depth * len(kernel.sites) * WARP
        self.words = {
            WORD["SITES"]: self._sites.ctypes.data,
            WORD["SITE_COUNT"]: len(kernel.sites),
            WORD["OCCURRENCES"]: self._occurrences.ctypes.data,
            WORD["DEPTH"]: depth,
        }


class Simulator(Device):
    target = identity = "sim"
    name, blocks = "the simulator", True

    def __init__(self) -> None:
        self._state = np.zeros(layout.WORDS, np.int64)
        self._table = np.zeros((2 * _FIRST_GLOBAL, len(COLUMN)), np.int64)
        self._log: NDArray[np.int64] = np.empty(0, np.int64)
        self._allocations: dict[int, _Allocation] = {}
        self._workspaces: dict[tuple[_Module, str], _Workspace] = {}
        self._ledger = Ledger()
        self._point()

    def _point(self) -> None:
        self._state[WORD["TABLE"]], self._state[WORD["LOG"]] = self._table.ctypes.data, self._log.ctypes.data
        self._state[WORD["ALLOCATIONS"]] = len(self._table)

    def counters(self) -> Counters:
        return self._ledger.total()

    def close(self) -> None:
        self._allocations.clear()
        self._workspaces.clear()
        self._log = np.empty(0, np.int64)

    def source(self, versions: Versions) -> str:
        return versions.llvm_ir(targets.DEFAULT_ARCH)

    def load(self, source: str) -> _Module:
        (text, kernels), host = instrument(source), targets.host()
        # At level 0 this only lowers the coroutines: the kernels stay as they were optimised for the GPU.
        module = backend.optimize(backend.parse(text, host), host, 0)
        imports = {name: _native()[name] for name in IMPORTS}
        return _Module(kernels, backend.load(module, [f"{name}.start" for name in kernels], imports, 0))

    def allocate(self, name: str, size: int, itemsize: int, zeroed: bool) -> int:
        number = next(k for k in range(_FIRST_GLOBAL, len(self._table) + 1) if k not in self._allocations)
        if number == len(self._table):
            self._table = np.concatenate([self._table, np.zeros_like(self._table)])
            self._point()
        self._allocations[number] = made = _Allocation(name, size, itemsize, SECTOR_BYTES)
        self._table[number] = made.row()
        if zeroed:
            made.memory[:], made.shadow[:, 0] = 0, 1
        return number << OFFSET_BITS

    def release(self, address: int) -> None:
        self._table[address >> OFFSET_BITS] = 0
        del self._allocations[address >> OFFSET_BITS]

    def _span(self, address: int, size: int) -> tuple[_Allocation, int]:
        number, start = divmod(address, 1 << OFFSET_BITS)
        if number not in self._allocations or start + size > len(self._allocations[number].memory):
            raise DeviceError(f"a copy of {size} bytes at {address:#x} leaves the device's memory")
        return self._allocations[number], start

    def copy_in(self, address: int, host: int, size: int) -> None:
        found, start = self._span(address, size)
        ctypes.memmove(found.memory.ctypes.data + start, host, size)
        found.shadow[start // found.itemsize : (start + size) // found.itemsize, 0] = 1

    def copy_out(self, host: int, address: int, size: int) -> None:
        found, start = self._span(address, size)
        ctypes.memmove(host, found.memory.ctypes.data + start, size)

    def interrupt(self, flag: int) -> None:
        self._state[WORD["FAULT"]] = Fault.INTERRUPTED

    def launch(self, module: _Module, name: str, grid: Dim3, block: Dim3, args: Sequence[np.generic]) -> None:
        kernel, state = module.kernels[name], self._state
        _check_launch(kernel, name, grid, block, args)
        shared = self._prepare(module, name)
        pointers = (arg for arg, type in zip(args, kernel.parameters, strict=True) if type == "ptr")
        exempt, *numbers = (arg.item() >> OFFSET_BITS for arg in pointers)
        state[WORD["GRID_X"] : WORD["SIZE_Z"] + 1] = *grid, *block
        state[WORD["EXEMPT"]], state[_WORK] = exempt, 0
        slots = b"".join(arg.tobytes().ljust(8, b"\0") for arg in args)
        run = _GRID(_native()["polymagic_grid"])
        run(state.ctypes.data, module.library[f"{name}.start"], slots, math.prod(grid), math.prod(block))
        arrays = {k: self._allocations[k] for k in numbers if k in self._allocations} | shared
        if fault := state[WORD["FAULT"]]:
            if fault in _AFTERMATH and self._allocations[exempt].memory.view(np.int64)[Slot.FAILURE]:
                return  # The fault stays set, so later launches write nothing. The host raises the failure.
            raise DeviceError(f"{name}: {self._describe(block, self._allocations | shared)}")
        rows = [self._table[number, _ACCESSES] for number in arrays]
        names = tuple(array.name for array in arrays.values())
        self._ledger.add(Entry(state[_WORK].tobytes(), names, b"".join(row.tobytes() for row in rows)))
        for row in rows:
            row.fill(0)

    def _prepare(self, module: _Module, name: str) -> dict[int, _Allocation]:
        """Put a kernel's workspace in place, and give its shared arrays."""
        if (workspace := self._workspaces.get((module, name))) is None:
            self._workspaces[module, name] = workspace = _Workspace(module.kernels[name])
            if workspace.log_words > len(self._log):
                self._log = np.empty(workspace.log_words, np.int64)
                self._point()
        self._table[1 : 1 + len(workspace.rows)] = workspace.rows
        for word, value in workspace.words.items():
            self._state[word] = value
        return workspace.shared

    def _describe(self, block: Dim3, allocations: Mapping[int, _Allocation]) -> str:
        state = {name: int(self._state[word]) for name, word in WORD.items()}

        def thread(number: int) -> str:
            z, y, x = np.unravel_index(number, block[::-1])
            return f"thread ({x}, {y}, {z})"

        who = f"{thread(state['FAULT_THREAD'])} of block {tuple(state[f'BLOCK_{d}'] for d in 'XYZ')}"
        # An address just before an allocation is nearer to that than to the one before.
        number = (state["FAULT_ADDRESS"] + (1 << OFFSET_BITS - 1)) >> OFFSET_BITS
        found, byte = allocations.get(number), state["FAULT_ADDRESS"] - (number << OFFSET_BITS)
        place = f"byte {byte} of `{found.name}`" if found else "memory that is not allocated"
        match Fault(state["FAULT"]):
            case Fault.RACE:
                first, second = divmod(state["FAULT_OTHER"] % layout.EPOCH, MOST_THREADS)
                if state["FAULT_OTHER"] < state["BLOCK_STAMP"]:
                    other = f"{thread(first)} of another block"
                else:
                    other = f"{thread(second if first == state['FAULT_THREAD'] else first)}, with no barrier"
                return f"race on {place}, between {who} and {other}"
            case Fault.UNWRITTEN:
                return f"{who} reads {place}, which was never written or copied in"
            case Fault.STRAY:
                return f"{who} makes a stray access, out of bounds or misaligned, at {place}"
            case Fault.DIVERGENT_BARRIER:
                return f"divergent barrier: {who} does not reach the barrier that the thread before it does"
            case Fault.DIVERGENT_SHUFFLE:
                return f"divergent shuffle: {who} and the thread before it do not reach the same shuffle"
        return "interrupted"


def _check_launch(kernel: Kernel, name: str, grid: Dim3, block: Dim3, args: Sequence[np.generic]) -> None:
    limits = targets.CUDA_LIMITS
    sides = zip((*grid, *block), (*limits.grid, *limits.block), strict=True)
    if not all(1 <= side <= most for side, most in sides) or math.prod(block) > limits.threads:
        raise DeviceError(f"{name}: a grid of {grid} blocks of {block} threads is past the hardware's limits")
    if (shared_bytes := sum(array.size for array in kernel.shared)) > limits.shared_bytes:
        raise DeviceError(f"{name}: {shared_bytes} bytes of shared memory are past the hardware's limit")
    given = [
        (f"i{8 * arg.itemsize}" if arg.dtype.kind != "f" else "", _LLVM_TYPES.get(arg.dtype.str[1:]))
        for arg in args
    ]
    wanted = kernel.parameters
    if len(given) != len(wanted) or not all(
        type in options for type, options in zip(wanted, given, strict=True)
    ):
        raise DeviceError(
            f"{name} takes {', '.join(wanted)}, but was given {', '.join(str(a.dtype) for a in args)}"
        )

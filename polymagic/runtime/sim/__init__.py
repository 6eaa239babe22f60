"""The simulator: a device with memory of its own, which runs the GPU's kernels with every access checked."""

from __future__ import annotations

import ctypes
import functools
import math
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polymagic.codegen import targets
from polymagic.codegen.abi import Slot
from polymagic.codegen.llvm import backend
from polymagic.errors import DeviceError
from polymagic.ir import nodes as ir
from polymagic.machine.gpu import SECTOR_BYTES
from polymagic.runtime.device.counters import Counters
from polymagic.runtime.device.interface import Device, Dim3, KernelCall
from polymagic.runtime.device.kernel_code import KernelCode, Versions
from polymagic.runtime.sim import layout, reports
from polymagic.runtime.sim.instrument import IMPORTS, Kernel, instrument
from polymagic.runtime.sim.layout import COLUMN, OFFSET_BITS, SITE, WARP, WORD, Fault
from polymagic.runtime.sim.ledger import Entry, Ledger
from polymagic.runtime.sim.origins import Origins
from polymagic.runtime.sim.tracing import Recorder, Trace, Watch

_GRID = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 3)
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
    """Some loaded kernels. A hand-written one has its `source`, and the `sites` of that."""

    kernels: dict[str, Kernel]
    library: Any
    source: ir.Launch | None = None
    sites: Sequence[ir.Node] = ()

    def origins(self, call: KernelCall) -> Origins | None:
        return Origins(self.source, self.sites, self.kernels[call.name], call.args) if self.source else None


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
        self.sites = np.zeros((len(kernel.sites), len(SITE)), np.int64)
        self.sites[:, : SITE["REQUESTS"]] = np.reshape([site[:2] for site in kernel.sites], (-1, 2))
        self._occurrences = np.zeros((len(kernel.sites), WARP), np.int16)
        depth = max(1, min(_DEPTH, _MOST_GROUPS // max(1, len(kernel.sites))))
        self.log_words = depth * len(kernel.sites) * WARP
        self.words = {
            WORD["SITES"]: self.sites.ctypes.data,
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
        self._ledger, self._is_interrupted = Ledger(), False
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
        return versions.llvm_ir(targets.DEFAULT_ARCH, literally=True)

    def module(self, kernels: KernelCode, launch: ir.Launch, switches: tuple[bool, ...]) -> _Module:
        module: _Module = super().module(kernels, launch, switches)
        if launch.by_hand:
            module.source, module.sites = launch, kernels.tables.sites
        return module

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
        self._is_interrupted = True
        self._state[WORD["FAULT"]] = Fault.INTERRUPTED

    def launch(self, module: _Module, name: str, grid: Dim3, block: Dim3, args: Sequence[np.generic]) -> None:
        self.launch_blocks(KernelCall(module, name, grid, block, args), range(math.prod(grid)))

    def launch_blocks(self, call: KernelCall, blocks: range) -> None:
        """Run some blocks of a launch, with the checks and the counters."""
        state, (module, name, grid, block, args) = self._state, call
        _check_launch(module.kernels[name], name, grid, block, args)
        workspace, origins = self._prepare(call), module.origins(call)
        exempt, *numbers = _allocations_of(call)
        rewind = self.snapshot(call) if origins else None
        self._run(call, blocks)
        arrays = {k: self._allocations[k] for k in numbers if k in self._allocations} | workspace.shared
        if fault := state[WORD["FAULT"]]:
            has_failed = self._allocations[exempt].memory.view(np.int64)[Slot.FAILURE]
            if has_failed and (fault in _AFTERMATH or (origins and fault != Fault.INTERRUPTED)):
                return  # The fault stays set, so later launches write nothing. The host raises the failure.
            incident, told = (
                reports.Incident({k: int(state[at]) for k, at in WORD.items()}, grid, block),
                None,
            )
            if origins and rewind:
                told = reports.in_the_source(incident, origins, lambda *some: self.trace(call, rewind, *some))
            names = {number: each.name for number, each in (self._allocations | arrays).items()}
            raise DeviceError(f"{name}: {told or reports.in_bytes(incident, names)}")
        rows = [self._table[number, _ACCESSES] for number in arrays]
        costs = tuple(origins.costs(workspace.sites)) if origins else ()
        accesses, named = (
            b"".join(row.tobytes() for row in rows),
            tuple(each.name for each in arrays.values()),
        )
        self._ledger.add(Entry(state[_WORK].tobytes(), named, accesses, costs))
        for row in (*rows, workspace.sites[:, SITE["REQUESTS"] :]):
            row.fill(0)

    def _run(self, call: KernelCall, blocks: range) -> None:
        state, slots = self._state, b"".join(arg.tobytes().ljust(8, b"\0") for arg in call.args)
        state[WORD["GRID_X"] : WORD["SIZE_Z"] + 1] = *call.grid, *call.block
        state[WORD["EXEMPT"]], state[_WORK] = _allocations_of(call)[0], 0
        run, start = _GRID(_native()["polymagic_grid"]), call.module.library[f"{call.name}.start"]
        run(state.ctypes.data, start, slots, blocks.start, blocks.stop, math.prod(call.block))

    def snapshot(self, call: KernelCall) -> Callable[[], None]:
        """Return a function that takes the memory of a launch, and the epoch, back to what they are now."""
        found = (self._allocations[k].memory for k in _allocations_of(call) if k in self._allocations)
        saved, epoch = [(memory, memory.copy()) for memory in found], self._state[WORD["STEP_STAMP"]]

        def rewind() -> None:
            for memory, copy in saved:
                memory[:] = copy
            self._state[[WORD["STEP_STAMP"], WORD["FAULT"]]] = epoch, 0
            if self._is_interrupted:
                raise DeviceError(f"{call.name}: interrupted")

        return rewind

    def trace(self, call: KernelCall, rewind: Callable[[], None], blocks: range, watch: Watch) -> Trace:
        """Go back to a `snapshot`, and run some blocks unchecked, with zeros in their shared memory."""
        rewind()
        for shared in (workspace := self._prepare(call)).shared.values():
            shared.memory.fill(0)
        recorder = Recorder(self._state, len(workspace.sites), watch)
        self._run(call, blocks)
        return recorder.finished()

    def _prepare(self, call: KernelCall) -> _Workspace:
        """Put a kernel's workspace in place."""
        module, name = call.module, call.name
        if (workspace := self._workspaces.get((module, name))) is None:
            self._workspaces[module, name] = workspace = _Workspace(module.kernels[name])
            if workspace.log_words > len(self._log):
                self._log = np.empty(workspace.log_words, np.int64)
                self._point()
        self._table[1 : 1 + len(workspace.rows)] = workspace.rows
        for word, value in workspace.words.items():
            self._state[word] = value
        return workspace


def _allocations_of(call: KernelCall) -> list[int]:
    """The numbers of the allocations that a launch is given, of which the first is its state."""
    types = call.module.kernels[call.name].parameters
    return [arg.item() >> OFFSET_BITS for arg, type in zip(call.args, types, strict=True) if type == "ptr"]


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

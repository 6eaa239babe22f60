"""Code for the CPU, compiled and loaded into this process."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from polymagic.codegen import targets
from polymagic.codegen.abi import ENTRY, KERNEL_SLOTS, Slot, Tables
from polymagic.codegen.llvm import backend, effort, user_passes
from polymagic.codegen.llvm.host import lower_host
from polymagic.ir import nodes as ir
from polymagic.ir.dry_run import dry_run
from polymagic.ir.liveness import captured, exposed
from polymagic.ir.traverse import statements
from polymagic.ir.types import U64, Number
from polymagic.options import NO_PASSES, Passes
from polymagic.runtime.host import foreign
from polymagic.runtime.host.results import reader
from polymagic.runtime.slots import layout, picker

# Called with the state and the slots, as arrays. Declaring their types would double the time of a call.
_SIGNATURE = ctypes.CFUNCTYPE(None)
_MOST_VERDICTS = 256
# Optimising a dry run of more loops takes longer than it could save, since it runs once for each size.
_MOST_DRY_LOOPS = 16


def host_module(
    function: ir.Function, fast_math: bool, tables: Tables, level: int = 3, passes: Passes = NO_PASSES
) -> Any:
    return _module(function.body, function.inputs, function.results, fast_math, tables, level, passes)[0]


def _object(
    function: ir.Function, fast_math: bool, tables: Tables, level: int = 3, passes: Passes = NO_PASSES
) -> bytes:
    parts = function.body, function.inputs, function.results
    return backend.native_object(*_module(*parts, fast_math, tables, level, passes))


def _module(
    body: ir.Block,
    inputs: Sequence[ir.Storage],
    results: Sequence[ir.Var],
    fast_math: bool,
    tables: Tables,
    level: int,
    passes: Passes,
) -> tuple[Any, int]:
    """Lower and optimise a body, and return the LLVM module and the level for its machine code."""
    target = targets.host()
    text, level, final = effort.rationed(lower_host(body, inputs, results, target, fast_math, tables), level)
    text = user_passes.applied(passes, text, target)
    return backend.optimize(backend.parse(text, target), target, level), final


@dataclass(frozen=True)
class Image:
    """The object code of a mapped function and of its source's dry run, which reads the `bounds` slots."""

    code: bytes
    tables: Tables
    dry_run: bytes
    bounds: tuple[int, ...]


def compile_host(
    source: ir.Function,
    mapped: ir.Function,
    fast_math: bool,
    listens: bool = False,
    passes: Passes = NO_PASSES,
) -> Image:
    code = _object(mapped, fast_math, tables := Tables(listens=listens), passes=passes)
    dry = dry_run(source)
    read = exposed(dry.body)
    bounds = tuple(k for k, storage in enumerate(dry.inputs) if storage in read)
    loops = sum(isinstance(stmt, ir.While) for stmt in statements(dry.body))
    return Image(code, tables, _object(dry, False, Tables(), 1 if loops <= _MOST_DRY_LOOPS else 0), bounds)


class HostCode:
    """A function as native code in this process, until this object dies. Its fallbacks join it when they
    are first needed."""

    def __init__(
        self, function: ir.Function, image: Image, fast_math: bool, passes: Passes = NO_PASSES
    ) -> None:
        self.inputs, self.results = function.inputs, function.results
        self.read = reader(function.outcome, {var: k for k, var in enumerate(self.results)})
        self._fast_math, self.tables, self._passes = fast_math, image.tables, passes
        self.fingerprint = hashlib.sha256(image.code).digest()
        calls = [stmt for stmt in statements(function.body) if isinstance(stmt, ir.Foreign)]
        self._imports = foreign.addresses(calls)
        # The arguments that it draws random numbers from.
        self.streams = {arg.array for call in calls for arg in call.args if isinstance(arg, ir.Address)}
        self._libraries = [
            backend.Library(image.code, [ENTRY], self._imports),
            backend.Library(image.dry_run, [ENTRY]),
        ]
        self.entry, self._dry_run = (_SIGNATURE(library[ENTRY]) for library in self._libraries)
        self._fallbacks: dict[ir.Fallback, Any] = {}
        # The integers that decide how much work a call is.
        self.bounds, self._bounds = {self.inputs[k] for k in image.bounds}, picker(image.bounds)
        self._verdicts: dict[tuple[int, ...], bool] = {}
        self.slots = ctypes.c_int64 * (len(self.inputs) + len(self.results) + 1)
        self.arguments = layout(U64 if isinstance(each, ir.Array) else each.type for each in self.inputs)
        self._results = layout(var.type for var in self.results)

    def pack(self, values: Sequence[Number]) -> Any:
        """The slots of a call, from the value or the address of each input."""
        self.arguments.pack_into(slots := self.slots(), 0, *values)
        return slots

    def unpack(self, slots: Any) -> tuple[Any, ...]:
        return self._results.unpack_from(slots, self.arguments.size)

    def is_small(self, slots: Any) -> bool:
        """Whether the work of a call is proved to be small."""
        if (small := self._verdicts.get(bounds := self._bounds(slots))) is None:
            state, own = (ctypes.c_int64 * KERNEL_SLOTS)(), self.slots.from_buffer_copy(slots)
            self._dry_run(state, own)
            if len(self._verdicts) >= _MOST_VERDICTS:
                self._verdicts.clear()
            small = self._verdicts[bounds] = bool(own[len(self.inputs)]) and not state[Slot.STOP]
        return small

    def fallback(self, stmt: ir.Fallback) -> int:
        if stmt not in self._fallbacks:
            inputs = captured(stmt.body, stmt.results)
            module, level = _module(
                stmt.body, inputs, stmt.results, self._fast_math, self.tables, 3, self._passes
            )
            self._fallbacks[stmt] = backend.load(module, [ENTRY], self._imports, level)
        return int(self._fallbacks[stmt][ENTRY])

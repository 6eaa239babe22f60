"""Code for the CPU, compiled and loaded into this process."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from polymagic.codegen import targets
from polymagic.codegen.abi import ENTRY, Tables
from polymagic.codegen.llvm import backend, effort, user_passes
from polymagic.codegen.llvm.host import lower_host
from polymagic.ir import nodes as ir
from polymagic.ir.liveness import captured
from polymagic.ir.traverse import statements
from polymagic.ir.types import U64, Number
from polymagic.options import NO_PASSES, Passes
from polymagic.runtime.host import foreign
from polymagic.runtime.host.results import reader
from polymagic.runtime.slots import layout


def host_module(
    function: ir.Function, fast_math: bool, tables: Tables, level: int = 3, passes: Passes = NO_PASSES
) -> Any:
    return _module(function.body, function.inputs, function.results, fast_math, tables, level, passes)[0]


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
    """The object code of a mapped function, and the C functions that it calls."""

    code: bytes
    tables: Tables
    foreign: tuple[ir.Foreign, ...]


def compile_host(
    mapped: ir.Function, fast_math: bool, tracks: bool = False, passes: Passes = NO_PASSES
) -> Image:
    tables = Tables(tracks=tracks)
    module, level = _module(mapped.body, mapped.inputs, mapped.results, fast_math, tables, 3, passes)
    calls = tuple(stmt for stmt in statements(mapped.body) if isinstance(stmt, ir.Foreign))
    return Image(backend.native_object(module, level), tables, calls)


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
        self._imports = foreign.addresses(image.foreign)
        # The arguments that it draws random numbers from.
        self.streams = {a.array for call in image.foreign for a in call.args if isinstance(a, ir.Address)}
        self._library = backend.Library(image.code, [ENTRY], self._imports)
        self.entry = self._library[ENTRY]
        self._fallbacks: dict[ir.Fallback, Any] = {}
        self.slots = ctypes.c_int64 * (len(self.inputs) + len(self.results) + 1)
        self.arguments = layout(U64 if isinstance(each, ir.Array) else each.type for each in self.inputs)
        self._results = layout(var.type for var in self.results)

    def pack(self, values: Sequence[Number]) -> Any:
        """The slots of a call, from the value or the address of each input."""
        self.arguments.pack_into(slots := self.slots(), 0, *values)
        return slots

    def unpack(self, slots: Any) -> tuple[Any, ...]:
        return self._results.unpack_from(slots, self.arguments.size)

    def fallback(self, stmt: ir.Fallback) -> int:
        if stmt not in self._fallbacks:
            inputs = captured(stmt.body, stmt.results)
            module, level = _module(
                stmt.body, inputs, stmt.results, self._fast_math, self.tables, 3, self._passes
            )
            self._fallbacks[stmt] = backend.load(module, [ENTRY], self._imports, level)
        return int(self._fallbacks[stmt][ENTRY])

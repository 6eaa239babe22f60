"""Calls of the elementary functions, on scalars and on vectors.

While a module is optimised they are only declared, so that a call costs LLVM as little as an instruction.
`library.py` then defines the variants that are still called.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from polymagic.codegen.elementary import Routine, routine
from polymagic.codegen.llvm.builder import FunctionBuilder, ModuleBuilder, Value, suffix, type_name
from polymagic.codegen.targets import Target
from polymagic.ir.types import BOOL, Type

PREFIX = "elementary."
# A global that refers to the variants, or LLVM would delete their declarations before it vectorises.
OFFERED = "variants.offered"
PURE = "nounwind willreturn memory(none)"
_CALL = re.compile(rf"call [^@\n]*@{re.escape(PREFIX)}(\w+)\.(?:v(\d+))?f(\d+)(\.masked)?\(")


class Variant(NamedTuple):
    """One function for scalars or for vectors of some `lanes`. A `masked` one also takes the active lanes."""

    name: str
    type: Type
    lanes: int = 0
    masked: bool = False

    @property
    def symbol(self) -> str:
        return f"{PREFIX}{self.name}.{suffix(self.type, self.lanes)}{'.masked' if self.masked else ''}"

    @property
    def routine(self) -> Routine:
        return routine(self.name, self.type)

    @property
    def parameters(self) -> list[Value]:
        own = [Value(f"%{each.name}", each.type, self.lanes) for each in self.routine.parameters]
        return [*own, Value("%mask", BOOL, self.lanes)] if self.masked else own

    @property
    def signature(self) -> str:
        return f"{type_name(self.type, self.lanes)} @{self.symbol}({', '.join(map(str, self.parameters))})"


def called(text: str) -> Iterator[Variant]:
    """The variant of each call in a module."""
    for name, lanes, bits, masked in _CALL.findall(text):
        yield Variant(name, Type("f", int(bits)), int(lanes or 0), bool(masked))


def call(out: FunctionBuilder, target: Target, name: str, args: Sequence[Value]) -> Value:
    """Emit a call. A vector of any length goes in pieces of one or two registers, so variants are few."""
    type, lanes = args[0].type, args[0].lanes
    if not lanes:
        _declare_scalar(out.module, target, scalar := Variant(name, type))
        # A function of constants is computed once, at the start, since LLVM cannot fold it.
        return _call(out, scalar, args, early=not any(arg.name.startswith("%") for arg in args))
    width = target.vector_bytes // type.size
    wide = Variant(name, type, width if lanes <= width else 2 * width)
    out.module.declarations[wide.symbol] = f"declare {wide.signature} {PURE}"
    result = Value("poison", type, lanes)
    for first in range(0, lanes, wide.lanes):
        own = [min(first + k, lanes - 1) for k in range(wide.lanes)]
        piece = _call(out, wide, [_shuffled(out, arg, arg, own) for arg in args])
        spread = _shuffled(out, piece, piece, [(k - first) % wide.lanes for k in range(lanes)])
        result = _shuffled(out, result, spread, [k if k < first else lanes + k for k in range(lanes)])
    return result


def _call(out: FunctionBuilder, variant: Variant, args: Sequence[Value], early: bool = False) -> Value:
    result = Value(f"%{out.fresh(variant.name)}", variant.type, variant.lanes)
    line = f"  {result.name} = call {result.type_name} @{variant.symbol}({', '.join(map(str, args))})"
    # Not in the prologue, where inlining would cut the later stack slots off from the first block.
    out.lines.insert(0 if early else len(out.lines), line)
    return result


def _shuffled(out: FunctionBuilder, first: Value, second: Value, places: Sequence[int]) -> Value:
    mask = f"<{len(places)} x i32> <{', '.join(f'i32 {k}' for k in places)}>"
    return Value(out.get(f"shufflevector {first}, {second}, {mask}"), first.type, len(places))


def _declare_scalar(module: ModuleBuilder, target: Target, scalar: Variant) -> None:
    """Declare a function, and on a CPU the variants by which LLVM's vectoriser may replace it."""
    if scalar.symbol in module.declarations:
        return
    module.declarations[scalar.symbol] = f"declare {scalar.signature} {PURE}"
    if target.kernel_convention:
        return
    # The widest type in a loop decides its lanes, and LLVM may prefer 32 bytes to the processor's 64.
    sizes = min(32, target.vector_bytes), target.vector_bytes
    counts = sorted({size // element for size in sizes for element in (scalar.type.size, 8)})
    names, kinds = [], "v" * len(scalar.parameters)
    for each in (scalar._replace(lanes=n, masked=masked) for n in counts for masked in (False, True)):
        module.declarations[each.symbol] = f"declare {each.signature} {PURE}"
        names.append(
            f"_ZGV_LLVM_{'M' if each.masked else 'N'}{each.lanes}{kinds}_{scalar.symbol}({each.symbol})"
        )
    module.declarations[scalar.symbol] += f' "vector-function-abi-variant"="{",".join(names)}"'
    offered = [f"ptr @{symbol}" for symbol in module.declarations if symbol.startswith(PREFIX)]
    module.declarations[OFFERED] = f"@{OFFERED} = constant [{len(offered)} x ptr] [{', '.join(offered)}]"

"""MLIR's types, and what its values are to the translation."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from polymagic.frontends.common.views import Index
from polymagic.frontends.common.writer import Refusal
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO
from polymagic.ir.types import BOOL, F16, F32, F64, I64, Type

# How MLIR writes `?` in a list of sizes, offsets or strides.
DYNAMIC = I64.lowest

_SCALARS = {"index": I64, "i1": BOOL, "f16": F16, "f32": F32, "f64": F64}
_SCALARS |= {f"{sign}i{bits}": Type("i", bits) for sign in ("", "s") for bits in (8, 16, 32, 64)}
_SCALARS |= {f"ui{bits}": Type("u", bits) for bits in (8, 16, 32, 64)}
_HINTS = {
    "tensor": "Bufferize first: mlir-opt --one-shot-bufferize=bufferize-function-boundaries",
    "vector": "Give the loops as they are before vectorisation.",
}


@dataclass(frozen=True, eq=False)
class Memref:
    """A memref, as a view of an array of the IR.

    `locate` turns its subscripts into those of `array`. A `whole` one is that array, as it is.
    """

    name: str
    array: ir.Array
    shape: tuple[ir.Expr, ...]
    locate: Callable[[Index], tuple[ir.Expr, ...]]
    whole: bool = False

    @staticmethod
    def of(array: ir.Array, rank: int) -> Memref:
        """The memref that is a whole array. One of rank 0 is an array of one element."""
        return Memref(array.name, array, array.shape[:rank], lambda index: tuple(index) or (ZERO,), True)


Value = ir.Expr | Memref


def is_memref(type: Any) -> bool:
    return str(type.__class__.__name__) == "MemRefType"


def is_signless(type: Any) -> bool:
    return bool(re.fullmatch(r"i(8|16|32|64)|index", str(type.element_type if is_memref(type) else type)))


def scalar_type(type: Any) -> Type:
    """The IR's type for an MLIR scalar type, or for a memref's elements."""
    if is_memref(type):
        type = type.element_type
    if (name := str(type)) not in _SCALARS:
        hint = "The types are i1, i8, i16, i32, i64, index, f16, f32, f64, and ranked memrefs of those."
        raise Refusal(f"the type `{name}` is not supported", _HINTS.get(name.partition("<")[0], hint))
    return _SCALARS[name]

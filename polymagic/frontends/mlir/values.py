"""MLIR's types, and what its values are to the translation."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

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

    @classmethod
    def of(cls, array: ir.Array, rank: int) -> Self:
        """The memref that is a whole array. One of rank 0 is an array of one element."""
        return cls(array.name, array, array.shape[:rank], lambda index: tuple(index) or (ZERO,), True)


class Tensor(Memref):
    """A tensor that is stored. Its elements do not change for as long as it is still to be used."""


@dataclass(frozen=True, eq=False)
class Formula:
    """A tensor that is not stored. `element` emits the code for one element, where that is needed.

    It `reads` some arrays, and if it `computes` it does more than that. `depth` counts the formulas in it.
    """

    shape: tuple[ir.Expr, ...]
    type: Type
    element: Callable[[Index], ir.Expr]
    reads: frozenset[ir.Array] = frozenset()
    computes: bool = False
    depth: int = 0


Value = ir.Expr | Memref | Formula


def is_memref(type: Any) -> bool:
    return str(type.__class__.__name__) == "MemRefType"


def is_tensor(type: Any) -> bool:
    return str(type.__class__.__name__) == "RankedTensorType"


def is_shaped(type: Any) -> bool:
    return is_memref(type) or is_tensor(type)


def is_signless(type: Any) -> bool:
    return bool(re.fullmatch(r"i(8|16|32|64)|index", str(type.element_type if is_shaped(type) else type)))


def scalar_type(type: Any) -> Type:
    """The IR's type for an MLIR scalar type, or for the elements of a memref or a tensor."""
    if is_shaped(type):
        type = type.element_type
    if (name := str(type)) not in _SCALARS:
        hint = "The types are i1 to i64, index, f16, f32, f64, and ranked memrefs and tensors of those."
        raise Refusal(f"the type `{name}` is not supported", _HINTS.get(name.partition("<")[0], hint))
    return _SCALARS[name]

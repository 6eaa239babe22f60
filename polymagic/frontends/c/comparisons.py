"""Comparisons and differences of pointers."""

from __future__ import annotations

import abc

from polymagic.frontends.c import types
from polymagic.frontends.c.pointers import Pointers, paths, start_of
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.values import (
    Pointer,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, ONE, ZERO, all_of, cast, const, op, product, select
from polymagic.ir.types import F64, I64, Type


class Comparisons(Pointers, abc.ABC):
    def compared(self, name: str, left: Pointer, right: Pointer, node: Node) -> ir.Expr:
        """Compare two pointers, or for the operation "sub" give their distance."""
        nulls = [op("eq", each.given, 0) for each in (left, right)]
        is_equality = name in ("eq", "ne")
        if left.type and right.type != left.type and isinstance(right.stored, Type):
            right = self.retyped(right, left.type, node)
        a: ir.Expr
        b: ir.Expr
        if left.block is None or right.block is None:
            if not is_equality:
                return op(name, left.given, right.given)
            (a, b), step = (ZERO, ONE), ONE
        elif left.form == right.form and left.outer == right.outer:
            a, b, step = left.offset, right.offset, left.step
        elif left.form == right.form:
            a, b, step = _position(left), _position(right), left.step
        elif self._may_meet(left, right):
            (first, a, step), (second, b, _) = self._address(left), self._address(right)
            # Addresses are floats, which are exact, since the model takes every integer to be small.
            if is_equality:
                a, b = op("add", first, cast(a, F64)), op("add", second, cast(b, F64))
            else:
                a = op("add", cast(op("sub", first, second), I64), a)
        elif is_equality and (left.block is not right.block or left.type == right.type):
            (a, b), step = (ZERO, ONE), ONE
        else:
            raise self.unit.error(node, "pointers into different arrays cannot be ordered or subtracted")
        if name == "sub":
            return op("div", op("sub", a, b), step, span=self.unit.span(node))
        if not is_equality or not (left.may_be_null or right.may_be_null):
            return op(name, a, b)
        if isinstance(same := op("eq", a, b), ir.Const) and same == FALSE:
            same = all_of(sorted(nulls, key=lambda test: not isinstance(test, ir.Const)))
        else:
            same = select(op("or", *nulls), op("and", *nulls), same)
        return same if name == "eq" else op("not", same)

    def _may_meet(self, left: Pointer, right: Pointer) -> bool:
        """Whether pointers into different blocks could be the same at run time."""
        blocks = [each.block for each in (left, right) if each.block and each.block.shape]
        if len(blocks) < 2 or any(each.type is None or types.holds_pointers(each.type) for each in blocks):
            return False
        kinds = {each.kind for each in blocks}
        return "view" in kinds or kinds == {"argument"}

    def _address(self, pointer: Pointer) -> tuple[ir.Expr, ir.Expr, ir.Expr]:
        """The address of a pointer's first cell, its offset in bytes, and the bytes in one step."""
        assert pointer.block
        array = self.cell(pointer.block, (*pointer.path, *next(paths(pointer.stored))))
        assert isinstance(array, ir.Array)
        base = self.addresses.setdefault(array, ir.Var(f"{array.name}_address", I64))
        inner = array.shape[len(pointer.block.extents(pointer.path)) :]
        size = const(pointer.grain) if pointer.is_punned else product([*inner, const(array.type.size)])
        start = op("mul", start_of(array, pointer.outer), array.type.size)
        return (
            cast(base, F64),
            op("add", start, op("mul", pointer.offset, size)),
            op("mul", pointer.step, size),
        )


def _position(pointer: Pointer) -> ir.Expr:
    """A pointer's offset from the start of its whole cell."""
    assert pointer.block and pointer.stored
    extents, position = pointer.block.extents(pointer.path), ZERO
    for subscript, extent in zip(pointer.outer, (*extents[1:], ONE), strict=False):
        position = op("mul", op("add", position, subscript), extent)
    return op("add", op("mul", position, pointer.stored.size // pointer.grain), pointer.offset)

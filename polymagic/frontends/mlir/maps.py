"""Affine maps and sets as expressions.

They are read from their printed form, since the bindings do not give a set's constraints. With other
spellings for three operators, that form is Python's grammar.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from polymagic.errors import Span
from polymagic.ir import nodes as ir
from polymagic.ir.operations import all_of, const, op, require

_SPELLINGS = {"floordiv": "//", "ceildiv": "/", "mod": "%"}
_NAMES: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "floordiv", ast.Mod: "floormod",
}  # fmt: skip


def apply(attribute: Any, operands: Iterator[ir.Expr], span: Span) -> list[ir.Expr]:
    """The results of a map, or the conditions of a set. It takes as many operands as it needs."""
    inputs, results = re.split(" -> | : ", str(attribute).partition("<")[2].removesuffix(">"))
    names = {name: next(operands) for name in re.findall(r"\w+", inputs)}
    text = re.sub("|".join(_SPELLINGS), lambda word: _SPELLINGS[word[0]], results)
    tree = ast.parse(f"[{text[1:-1]}]", mode="eval").body
    assert isinstance(tree, ast.List)
    return [_expression(item, names, span) for item in tree.elts]


def holds(attribute: Any, operands: Iterator[ir.Expr], span: Span) -> ir.Expr:
    return all_of(apply(attribute, operands, span))


def linearized(index: Sequence[ir.Expr], basis: Sequence[ir.Expr]) -> ir.Expr:
    """Combine subscripts into one flat index.

    The basis may leave out the outermost extent, which does not matter.
    """
    flat = index[0] if index else const(0)
    for at, extent in zip(index[1:], basis[len(basis) - len(index) + 1 :], strict=True):
        flat = op("add", op("mul", flat, extent), at)
    return flat


def delinearized(flat: ir.Expr, basis: Sequence[ir.Expr], rank: int, span: Span) -> list[ir.Expr]:
    index: list[ir.Expr] = []
    for extent in reversed(basis[len(basis) - rank + 1 :]):
        index.insert(0, op("floormod", flat, divisor := _divisor(extent, span)))
        flat = op("floordiv", flat, divisor)
    return [flat, *index]


def _divisor(value: ir.Expr, span: Span) -> ir.Expr:
    """Check that an affine divisor is positive.

    A kernel goes on after a failed check, so the divisor must be harmless even then.
    """
    message = "an affine divisor is not positive"
    return require(op("lt", 0, value), op("max", value, 1), ZeroDivisionError, message, span)


def _expression(node: ast.expr, names: Mapping[str, ir.Expr], span: Span) -> ir.Expr:
    match node:
        case ast.Name(name):
            return names[name]
        case ast.Constant(int(value)):
            return const(value)
        case ast.UnaryOp(_, operand):
            return op("neg", _expression(operand, names, span))
        case ast.Compare(left, [comparison]):
            return op("eq" if isinstance(comparison, ast.Eq) else "le", 0, _expression(left, names, span))
    assert isinstance(node, ast.BinOp)
    a, b = (_expression(side, names, span) for side in (node.left, node.right))
    if isinstance(node.op, ast.FloorDiv | ast.Div | ast.Mod):
        b = _divisor(b, span)
    if isinstance(node.op, ast.Div):
        return op("add", op("floordiv", op("sub", a, 1), b), 1)
    return op(_NAMES[type(node.op)], a, b)

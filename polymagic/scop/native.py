"""isl's sets and functions as expressions of the loop IR."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import all_of, any_of, cast, const, fold, op, select
from polymagic.ir.types import BOOL, I64
from polymagic.scop.budget import GaveUp

# isl computes with unbounded integers. The guard keeps every parameter below this, which lets
# `Native` prove that 64 bits are enough.
LARGEST_PARAMETER = 1 << 36

_ARITHMETIC = {
    "add": "add", "sub": "sub", "mul": "mul", "minus": "neg", "min": "min", "max": "max", "div": "floordiv",
    "fdiv_q": "floordiv", "pdiv_q": "floordiv", "pdiv_r": "floormod", "zdiv_r": "floormod",
}  # fmt: skip
_COMPARISONS = {"lt": "lt", "le": "le", "eq": "eq", "gt": "lt", "ge": "le"}


class Native:
    """Converts isl's expressions to the IR, given each name's value and a bound on its magnitude."""

    def __init__(self, names: Mapping[str, tuple[ir.Expr, int]]) -> None:
        self._names = names

    def __getitem__(self, name: str) -> ir.Expr:
        return self._names[name][0]

    def knowing(self, name: str, value: ir.Expr, magnitude: int) -> Native:
        return Native({**self._names, name: (value, magnitude)})

    def bounded(self, node: Any) -> tuple[ir.Expr, int]:
        """Convert an integer expression of isl's AST, and bound its magnitude."""
        expr, magnitude = self._convert(node)
        if magnitude >= 1 << 62:
            raise GaveUp("its bounds do not fit in 64 bits")
        return cast(expr, I64), magnitude

    def truth(self, node: Any) -> ir.Expr:
        expr = self._convert(node)[0]
        return expr if expr.type == BOOL else op("ne", expr, 0)

    def _convert(self, node: Any) -> tuple[ir.Expr, int]:
        if node.get_type() == isl.ast_expr_type.id:
            return self._names[node.get_id().get_name()]
        if node.get_type() == isl.ast_expr_type.int:
            value = node.get_val().to_python()
            return const(value), abs(value)
        name = node.get_op_type().name.rstrip("_")
        operands = [node.get_op_arg(k) for k in range(node.get_op_n_arg())]
        if name in ("and", "and_then", "or", "or_else"):
            return (all_of if name.startswith("and") else any_of)(map(self.truth, operands)), 1
        if name in ("cond", "select"):
            (a, x), (b, y) = map(self.bounded, operands[1:])
            return select(self.truth(operands[0]), a, b), max(x, y)
        args, sizes = zip(*map(self.bounded, operands), strict=True)
        if name in _COMPARISONS:
            return op(_COMPARISONS[name], *(args[::-1] if name[0] == "g" else args)), 1
        magnitude = (
            sizes[0] * sizes[1] if name == "mul" else sum(sizes) if name in ("add", "sub") else max(sizes)
        )
        if _ARITHMETIC.get(name) == "floordiv" and isinstance(args[1], ir.Const):
            magnitude = sizes[0] // sizes[1] + 1
        return op("neg", *args) if name == "minus" else fold(_ARITHMETIC[name], args), magnitude

    def holds(self, params: isl.Set) -> ir.Expr:
        """A test that the parameters lie in a set."""
        build = isl.AstBuild.from_context(isl.Set.universe(params.get_space()))
        pieces = params.compute_divs().coalesce().get_basic_sets()
        return any_of(self.truth(build.expr_from_set(piece.to_set())) for piece in pieces)

    def value(self, function: isl.Aff | isl.PwAff) -> tuple[ir.Expr, int]:
        """Convert an affine function of the parameters, and bound its magnitude."""
        build = isl.AstBuild.from_context(isl.Set.universe(function.get_domain_space()))
        return self.bounded(build.expr_from_pw_aff(function))

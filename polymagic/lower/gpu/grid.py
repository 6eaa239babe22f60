"""Grids: the loops by which blocks and threads cover a box of iterations, within the hardware's limits."""

from __future__ import annotations

from collections.abc import Sequence as Seq
from dataclasses import dataclass

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, ZERO, all_of, ceil_div, const, named, op, product
from polymagic.ir.types import I64
from polymagic.lower.spread import unravel
from polymagic.machine.gpu import Dim3, Limits

# Far more blocks than any GPU runs at once. Past this threads stride, and poll as they do.
MOST_BLOCKS = 1 << 22


@dataclass(frozen=True)
class Range:
    """The values of a variable from `first` up to `stop` in steps of `size`."""

    var: ir.Var
    first: ir.Expr
    stop: ir.Expr
    size: int = 1

    @property
    def count(self) -> ir.Expr:
        return ceil_div(op("sub", self.stop, self.first), self.size)


def place(name: str) -> ir.Expr:
    return ir.Op(name, (), I64)


def number_in(what: str, sides: Seq[ir.Expr | int]) -> ir.Expr:
    """The number of this "thread" in its block, or of this "block" in the grid, with x changing fastest."""
    number: ir.Expr = ZERO
    for name, side in reversed(list(zip("xyz", sides, strict=True))):
        if side not in (1, ONE):
            number = op("add", ZERO if number == ZERO else op("mul", number, side), place(f"{what}.{name}"))
    return number


class Grid:
    """The blocks of a launch.

    Each of x, y and z runs some ranges, the last one fastest, and a block takes `takes` of their steps.

    Once `setup` has run, `sides` are the numbers of blocks, and `covers` says that no thread has to stride.
    """

    def __init__(
        self, axes: Seq[Seq[Range]], takes: Dim3, limits: Limits, most: ir.Expr | None = None
    ) -> None:
        self._axes, self._takes, self.setup = axes, takes, list[ir.Stmt]()
        sides, tests = [ONE, ONE, ONE], []
        allowed = const(MOST_BLOCKS) if most is None else most
        for d, axis in enumerate(axes):
            blocks = ceil_div(product(each.count for each in axis), takes[d])
            sides[d] = named(
                f"grid_{'xyz'[d]}", op("min", blocks, op("min", allowed, limits.grid[d])), self.setup
            )
            allowed = op("floordiv", allowed, op("max", sides[d], 1))
            tests.append(op("eq", sides[d], blocks))
        self.sides, self.covers = tuple(sides), all_of(tests)

    def around(self, body: ir.Block) -> ir.Block:
        """Put a body in the loops that deal the ranges' steps to the blocks.

        Each takes the step at its place in the grid, and then strides by the grid's size.
        """
        for axis, name, takes in zip(self._axes, "xyz", self._takes, strict=False):
            at, step = (op("mul", place(f"{what}.{name}"), takes) for what in ("block", "grid"))
            at = op("add", at, place(f"thread.{name}")) if takes > 1 else at
            if len(axis) == 1:
                (only,) = axis
                start = op("add", only.first, op("mul", at, only.size))
                body = (ir.For(only.var, start, only.stop, body, op("mul", step, only.size)),)
            else:
                body = (flattened(axis, at, step, body),)
        return body


def flattened(ranges: Seq[Range], first: ir.Expr, step: ir.Expr, body: ir.Block) -> ir.For:
    """One loop over all the steps of some ranges."""
    index, counts = ir.Var("_".join(each.var.name for each in ranges), I64), [each.count for each in ranges]
    values = zip(ranges, unravel(index, counts), strict=True)
    setup = (ir.Assign(each.var, op("add", each.first, op("mul", k, each.size))) for each, k in values)
    return ir.For(index, first, product(counts), (*setup, *body), step)

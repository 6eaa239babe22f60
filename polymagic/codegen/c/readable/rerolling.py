"""Turns unrolled code back into loops, which are marked to be unrolled in full.

Statements are copies of each other if they differ only in their sums, and each of those grows by the same
step from one copy to the next.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Set

from polymagic.codegen.c.readable.sums import is_variable, with_sums
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, const
from polymagic.ir.polynomial import Poly
from polymagic.ir.traverse import blocks, mentioned, rebuild, walk
from polymagic.ir.types import I64

# The most statements in one copy.
_LONGEST = 12
_UNNAMED = "rerolled counter"


@functools.cache
def _hole(number: int) -> Poly:
    return Poly.of(ir.Var(f"hole{number}", I64))


@functools.cache
def _counter(height: int) -> ir.Var:
    """One counter serves all loops with so many others inside, so that equal loops are spelt alike."""
    return ir.Var(_UNNAMED, I64)


def is_rerolled(stmt: ir.Node) -> bool:
    return isinstance(stmt, ir.For) and stmt.var.name == _UNNAMED


def _height(block: ir.Block) -> int:
    return max((isinstance(s, ir.For) + _height(inner) for s in block for inner in blocks(s)), default=0)


def spelling(block: ir.Block) -> Hashable:
    """A value that is equal for blocks with the same statements, checks and lines of the source."""

    def parts(stmt: ir.Stmt) -> Hashable:
        fields = ((each.type, getattr(stmt, each.name)) for each in dataclasses.fields(stmt))
        return tuple(spelling(value) if kind == "Block" else value for kind, value in fields)

    checks = (node.checked for node in walk(block) if isinstance(node, ir.Load))
    return *((type(stmt), parts(stmt)) for stmt in block), *checks


def _with_holes(stmt: ir.Stmt, change: Callable[[Poly], Poly]) -> ir.Stmt:
    """Change what may differ among copies: the plain terms of each sum, but for the bounds of loops."""

    def plain_terms(poly: Poly) -> Poly:
        plain = Poly(term for term in poly.terms.items() if all(map(is_variable, term[0])))
        return poly - plain + change(plain)

    def expression(expr: ir.Expr) -> ir.Expr:
        is_fixed = isinstance(stmt, ir.For) or (isinstance(expr, ir.Op) and expr.name == "shuffle")
        return expr if is_fixed else with_sums(expr, plain_terms)

    return rebuild(stmt, expression, lambda inner: tuple(_with_holes(each, change) for each in inner))


class _Reroller:
    def __init__(self, arguments: Set[ir.Storage]) -> None:
        self._arguments, self._shapes = arguments, dict[Hashable, int]()
        self._split = functools.cache(self._shape_and_sums)

    def _shape_and_sums(self, stmt: ir.Stmt) -> tuple[int, list[Poly]]:
        sums: list[Poly] = []

        def hole(poly: Poly) -> Poly:
            sums.append(poly)
            return _hole(len(sums))

        return self._shapes.setdefault(spelling((_with_holes(stmt, hole),)), len(self._shapes)), sums

    def _steps(self, first: ir.Block, second: ir.Block) -> list[Poly] | None:
        """How much each sum grows from one copy to the next, or None if they are no copies."""
        if [self._split(stmt)[0] for stmt in first] != [self._split(stmt)[0] for stmt in second]:
            return None
        before, after = ([poly for stmt in copy for poly in self._split(stmt)[1]] for copy in (first, second))
        return list(map(operator.sub, after, before))

    def _loop(self, block: ir.Block, length: int) -> tuple[ir.For, int] | None:
        """The loop for the copies of this length at the start of a block, and their number."""
        copies = (block[start : start + length] for start in itertools.count(0, length))
        found = itertools.starmap(self._steps, itertools.pairwise(copies))
        steps = next(found)
        if not steps or not any(step.terms for step in steps):
            return None
        if not mentioned(tuple(atom for step in steps for atom in step.atoms())) <= self._arguments:
            return None
        count = 2 + sum(1 for _ in itertools.takewhile(lambda each: each == steps, found))
        var, each = _counter(_height(block[:length])), iter(steps)
        body = tuple(_with_holes(s, lambda poly: poly + next(each) * Poly.of(var)) for s in block[:length])
        return ir.For(var, ZERO, const(count), body, bounded=True, unroll=ir.IN_FULL), count

    def _pass(self, block: ir.Block, length: int) -> ir.Block:
        done: list[ir.Stmt] = []
        while block:
            loop, count = self._loop(block, length) or (None, 0)
            done.append(loop or block[0])
            block = block[count * length or 1 :]
        return tuple(done)

    def block(self, block: ir.Block) -> ir.Block:
        """Reroll the shortest copies first, so that the loops nest as they did."""
        # The source's own statements stay as they were written.
        block = tuple(s if isinstance(s, ir.Instance) else rebuild(s, block=self.block) for s in block)
        length = 1
        while length <= min(_LONGEST, len(block) // 2):
            shorter = self._pass(block, length)
            block, length = shorter, 1 if len(shorter) < len(block) else length + 1
        return block


def rerolled(body: ir.Block, arguments: Set[ir.Storage]) -> ir.Block:
    """Reroll a kernel's body. A step may be a multiple of its `arguments`, such as the length of a row."""
    return _Reroller(arguments).block(body)

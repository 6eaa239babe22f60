"""Names for a thread's place, for the counters of rerolled loops, and for the sums that code repeats.

In a tile that starts at `i0`, a thread counts its iterations with `i1`, and the iteration itself is `i`.
"""

from __future__ import annotations

import enum
import math
from collections import Counter
from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from typing import NamedTuple

from polymagic.codegen.c.readable.rerolling import is_rerolled
from polymagic.codegen.c.readable.sums import loop_of, sum_of, tidy, with_sums
from polymagic.ir import nodes as ir
from polymagic.ir.polynomial import Poly
from polymagic.ir.structure import strides_by_grid
from polymagic.ir.traverse import (
    assigned,
    blocks,
    mentioned,
    operands,
    rebuild,
    statements,
    substitute,
    walk,
)
from polymagic.ir.types import I64
from polymagic.lower.gpu.grid import place
from polymagic.machine.gpu import Dim3

# A sum of counters with factors up to this cannot overflow, wherever it is computed.
_LARGEST = 1 << 16


class _Role(enum.IntEnum):
    """Where a sum stands. The first gets its name first, since a later one may be a part of it."""

    SUBSCRIPT, SOURCE, DIVIDEND, TEST = range(4)


class _Use(NamedTuple):
    role: _Role
    value: Poly
    name: str


def with_named_indices(body: ir.Block, block: Dim3) -> ir.Block:
    body, definitions = _counters_named(body), list[ir.Assign]()
    sides = {ir.Var(f"t{side}", I64): Poly.of(place(f"thread.{side}")) for side in "xyz"}
    steps = (Poly.of(var) * math.prod(block[:d]) for d, var in enumerate(sides) if block[d] > 1)
    number = sum(steps, Poly())
    for var, value in (sides | ({ir.Var("thread", I64): number} if len(number.terms) > 1 else {})).items():
        if var in mentioned(named := _using(body, var, value)):
            body = named
            definitions.append(ir.Assign(var, tidy(value)))
    sums = _Sums({stmt.array for stmt in body if isinstance(stmt, ir.Declare)})
    return (*definitions, *sums.named(body, {each.var for each in definitions}))


def _sums_changed(block: ir.Block, change: Callable[[Poly], Poly]) -> ir.Block:
    return tuple(
        rebuild(
            stmt,
            None if isinstance(stmt, ir.For) and strides_by_grid(stmt) else lambda e: with_sums(e, change),
            lambda inner: _sums_changed(inner, change),
        )
        for stmt in block
    )


def _multiples(poly: Poly, value: Poly) -> Iterator[Poly]:
    """What the terms of a value that are not constant are multiplied by, where a sum has them all."""
    terms = [(monomial[0], factor) for monomial, factor in value.terms.items() if monomial]
    first, *others = (divmod(poly, Poly.of(atom) * factor)[0] for atom, factor in terms)
    for term in first.terms.items():
        if all(term in other.terms.items() for other in others):
            yield Poly([term])


def _using(block: ir.Block, var: ir.Var, value: Poly) -> ir.Block:
    """Write a variable for its value, which is a linear sum."""
    change, atoms = Poly.of(var) - value, set(value.atoms())

    def shortened(poly: Poly) -> Poly:
        return poly + change * sum(_multiples(poly, value), Poly()) if atoms <= set(poly.atoms()) else poly

    return _sums_changed(block, shortened)


def _counters_named(body: ir.Block) -> ir.Block:
    """Name each rerolled loop after the loop that it moves along, or that moves along the same dimension."""
    along: dict[object, str] = {}
    dimensions, counters = {}, assigned(body)
    for loop in filter(is_rerolled, statements(body)):
        assert isinstance(loop, ir.For)
        accesses = (node for node in walk(loop.body) if isinstance(node, ir.Load | ir.Store))
        moved = [(a.array, d, e) for a in accesses for d, e in enumerate(a.index) if loop.var in mentioned(e)]
        dimensions[loop] = [(array, d) for array, d, _ in moved]
        groups = (g for *_, index in moved for g in _groups(index, counters) if loop.var in g.atoms())
        for name in filter(None, (loop_of(atom) for group in groups for atom in group.atoms())):
            along[loop] = name
    for _ in range(2):  # a name may be learnt from a later loop
        for loop, keys in dimensions.items():
            for name in [along[key] for key in (loop, *keys) if key in along][:1]:
                along = dict.fromkeys([loop, *keys], name) | along

    def named(block: ir.Block, outer: Counter[str]) -> Iterator[ir.Stmt]:
        for stmt in block:
            if isinstance(stmt, ir.For) and stmt in dimensions:
                inside = outer + Counter([stem := along.get(stmt, "r")])
                var = ir.Var(f"{stem}{inside[stem]}", I64)
                yield replace(
                    stmt, var=var, body=substitute(tuple(named(stmt.body, inside)), {stmt.var: var})
                )
            else:
                yield rebuild(stmt, block=lambda inner: tuple(named(inner, outer)))

    return tuple(named(body, Counter()))


def _groups(index: ir.Expr, counters: Set[ir.Var]) -> list[Poly]:
    """The sums of counters in an index: one, or if it is flat, that for its row and that for its column."""
    return list((sum_of(index) or Poly()).collect(lambda atom: not mentioned(atom) <= counters).values())


class _Sums:
    """Names the sums of counters that code repeats. Subscripts of `registers` stay, as they are constants."""

    def __init__(self, registers: Set[ir.Array]) -> None:
        self._registers = registers

    def _uses(self, node: ir.Node, counters: Set[ir.Var], role: _Role, name: str = "index") -> Iterator[_Use]:
        inner: list[ir.Node] = [*operands(node), *(stmt for each in blocks(node) for stmt in each)]
        if isinstance(node, ir.Load | ir.Store) and not node.checked:
            names = ["column" if node.index[1:] else "cell", "row", *["plane"] * len(node.index)]
            for index, title in zip(
                () if node.array in self._registers else node.index[::-1], names, strict=False
            ):
                yield from self._uses(index, counters, _Role.SUBSCRIPT, title)
            inner = inner[len(node.index) :]
        elif isinstance(node, ir.Expr) and (poly := sum_of(node)) is not None:
            for group in _groups(node, counters):
                is_small = all(abs(factor) <= _LARGEST for factor in group.terms.values())
                if group.degree == 1 and len(group.atoms()) > 1 and is_small:
                    yield _Use(role, group, next(filter(None, map(loop_of, group.atoms())), name))
            inner = [each for atom in poly.atoms() for each in operands(atom)]
            role = role if role == _Role.SOURCE else _Role.DIVIDEND
        for each in inner:
            yield from self._uses(each, counters, _Role.SOURCE if isinstance(node, ir.Instance) else role)

    def named(self, block: ir.Block, counters: Set[ir.Var]) -> ir.Block:
        """Define the sums that a block's own statements repeat, each just before its first use.

        One in the source's own arithmetic could wrap for all that C knows, so a single use there will do.
        """
        counters = counters - assigned(block)
        found: dict[Poly, list[_Use]] = {}
        for stmt in block:
            for use in () if _has_loops(stmt) else self._uses(stmt, counters, _Role.TEST):
                found.setdefault(use.value - use.value.terms.get((), 0), []).append(use)
        chosen = [
            min(uses, key=lambda use: (use.role, abs(use.value.terms.get((), 0))))
            for uses in found.values()
            if len(uses) > 1 or uses[0].role == _Role.SOURCE
        ]
        chosen = [use for use in chosen if use.role != _Role.TEST]
        for _, value, name in sorted(chosen, key=lambda use: (use.role, use.name)):
            changed = _using(block, var := ir.Var(name, I64), value)
            for first in [k for k, stmt in enumerate(changed) if var in mentioned(stmt)][:1]:
                block = (*changed[:first], ir.Assign(var, tidy(value)), *changed[first:])

        def within(stmt: ir.Stmt) -> ir.Stmt:
            inside = counters | ({stmt.var} if isinstance(stmt, ir.For) else set())
            return rebuild(stmt, block=lambda inner: self.named(inner, inside)) if _has_loops(stmt) else stmt

        return tuple(map(within, block))


def _has_loops(stmt: ir.Stmt) -> bool:
    """Whether it has loops that are not the source's own."""
    inner = (each for block in blocks(stmt) for each in block)
    return isinstance(stmt, ir.For | ir.While) or (
        not isinstance(stmt, ir.Instance) and any(map(_has_loops, inner))
    )

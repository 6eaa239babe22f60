"""Makes straight code of the loops that are unrolled in full, and variables of their small arrays."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.operations import const, evaluate, offset, op
from polymagic.ir.polynomial import Poly, congruent
from polymagic.ir.relocation import relocated
from polymagic.ir.structure import without_dead_branches
from polymagic.ir.traverse import arrays_of, mentioned, rebuild, rewrite, substitute, walk
from polymagic.ir.types import I64


def unrolled(block: ir.Block) -> ir.Block:
    return tuple(new for stmt in block for new in _unrolled(stmt))


def _unrolled(stmt: ir.Stmt) -> ir.Block:
    if not (isinstance(stmt, ir.For) and (values := _values(stmt)) is not None):
        return (rebuild(stmt, block=unrolled),)
    copies = (substitute(stmt.body, {stmt.var: const(value)}) for value in values)
    return unrolled(without_dead_branches(sum(copies, ())))


def _values(loop: ir.For) -> range | None:
    """The values of the counter of a loop that is to be unrolled, if they are known."""
    ends = [evaluate(end, {}) for end in (loop.start, loop.stop, loop.step or const(1))]
    return range(*map(int, ends)) if loop.unroll == ir.IN_FULL and None not in ends else None  # type: ignore[arg-type]


def collapsed(block: ir.Block) -> ir.Block:
    return tuple(_collapsed(stmt) or rebuild(stmt, block=collapsed) for stmt in block)


def _collapsed(loop: ir.Stmt) -> ir.For | None:
    """One loop for a long one and a brief one that together walk along memory, as pixels and channels do."""
    match loop:
        case ir.For(outer, body=(ir.For() as inner,), step=None) if not (loop.jam and loop.jam.count):
            values = _values(inner)
        case _:
            return None
    if not values or values.step != 1 or loop.unroll == ir.IN_FULL:
        return None
    both = ir.Var(outer.name, I64)
    position = Poly.of(outer) * len(values) + Poly.of(inner.var)

    def rule(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.Load | ir.Store) or node.checked or node.array.layout != "dense":
            return node
        rest = congruent(offset(node.array, node.index), 64) - position
        if not mentioned(tuple(rest.atoms())).isdisjoint((outer, inner.var)):
            return node
        return replace(node, index=((rest + Poly.of(both)).expr(),))

    if not mentioned(body := rewrite(inner.body, rule)).isdisjoint((outer, inner.var)):
        return None
    start, stop = (op("add", op("mul", end, len(values)), values.start) for end in (loop.start, loop.stop))
    return replace(loop, var=both, start=start, stop=stop, body=body, parallel=False)


def in_variables(block: ir.Block, own: Mapping[ir.SourceLoop, Sequence[ir.Array]]) -> ir.Block:
    """Keep in variables the arrays that are each iteration's `own`, if their subscripts are constants."""

    def visit(block: ir.Block) -> ir.Block:
        rebuilt = (rebuild(stmt, block=visit) for stmt in block)
        return tuple(
            functools.reduce(_scalarised, own.get(stmt.source, ()), stmt)
            if isinstance(stmt, ir.For) and stmt.source
            else stmt
            for stmt in rebuilt
        )

    return visit(block) if own else block


def _scalarised(loop: ir.For, array: ir.Array) -> ir.For:
    positions = {}
    for use in (node for node in walk(loop.body) if array in arrays_of(node)):
        if not isinstance(use, ir.Load | ir.Store) or use.checked:
            return loop
        positions[use.index] = evaluate(offset(array, use.index), {})
    if not positions or None in positions.values():
        return loop
    homes = {position: ir.Var(array.name, array.type) for position in dict.fromkeys(positions.values())}
    body = relocated(
        loop.body,
        lambda p: homes[positions[p.index]] if isinstance(p, ir.Load) and p.array is array else None,
    )
    zeros = ir.Instance("", tuple(ir.Assign(var, const(0, var.type)) for var in homes.values()))
    return replace(loop, body=(zeros, *body))

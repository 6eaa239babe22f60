"""Delinearisation of a kernel's own arrays: a flat tile gets its rows back, with their padding."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from polymagic.codegen.c.readable.facts import Facts
from polymagic.codegen.c.readable.sums import sum_of, tidy
from polymagic.ir import nodes as ir
from polymagic.ir.operations import const, dense, evaluate
from polymagic.ir.polynomial import Poly
from polymagic.ir.traverse import arrays_of, rewrite, statements, walk

# For each flat subscript, one for each dimension.
Subscripts = dict[ir.Expr, list[Poly]]


def _row_and_column(offset: Poly, pitch: int, places: Sequence[Facts]) -> list[Poly] | None:
    """Split an offset so that its column is within the row, in all the places where it is used."""
    rows = Poly((m, k // pitch) for m, k in offset.terms.items() if not m or k % pitch == 0)
    for row in (rows, rows + 1):
        column = offset - row * pitch
        if all(facts.prove(column) and facts.prove(column * -1 + pitch - 1) for facts in places):
            return [row, column]
    return None


def _dimensions(size: int, places: dict[ir.Expr, list[Facts]]) -> tuple[list[int], Subscripts]:
    """The shape with the most dimensions that some subscripts allow. Their factors suggest the pitches."""
    shape, found = [size], {index: [sum_of(index) or Poly()] for index in places}
    factors = {abs(k) for (offset,) in found.values() for monomial, k in offset.terms.items() if monomial}
    for pitch in sorted(factors, reverse=True):
        if 1 < pitch < shape[-1] and shape[-1] % pitch == 0:
            split = {index: _row_and_column(each[-1], pitch, places[index]) for index, each in found.items()}
            if all(split.values()):
                shape[-1:] = shape[-1] // pitch, pitch
                found = {index: [*each[:-1], *(split[index] or ())] for index, each in found.items()}
    return shape, found


def shaped(body: ir.Block, shared: Collection[ir.Array]) -> set[ir.Array]:
    """A kernel's own arrays that C can declare with their shape: all their subscripts are proved."""
    own = {*shared, *(s.array for s in statements(body) if isinstance(s, ir.Declare))}
    for node in walk(body):
        if isinstance(node, ir.Load | ir.Store) and not node.checked:
            is_plain = len(node.index) == len(node.array.shape) and all(map(sum_of, node.index))
        else:
            is_plain = isinstance(node, ir.Declare) and not node.zeroed
        own.difference_update(() if is_plain else arrays_of(node))
    return {a for a in own if a.shape and all(isinstance(n, ir.Const) and n.value > 0 for n in a.shape)}


def delinearised(
    body: ir.Block, shared: Collection[ir.Array], accesses: Sequence[tuple[ir.Load, Facts]]
) -> tuple[ir.Block, dict[ir.Array, ir.Array]]:
    """Give dimensions to the flat arrays that are shared or declared, and return them with the new body.

    `accesses` has each of the body's proved accesses, with what is known there.
    """
    own = shaped(body, shared)
    places: dict[ir.Array, dict[ir.Expr, list[Facts]]] = {}
    for load, facts in accesses:
        if load.array in own and len(load.array.shape) == 1:
            places.setdefault(load.array, {}).setdefault(load.index[0], []).append(facts)
    arrays, subscripts = dict[ir.Array, ir.Array](), dict[ir.Array, Subscripts]()
    for array, used in places.items():
        shape, subscripts[array] = _dimensions(int(evaluate(array.shape[0], {}) or 0), used)
        arrays[array] = dense(array.name, array.type, list(map(const, shape)))

    def rule(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Load | ir.Store) and node.array in arrays:
            index = tuple(map(tidy, subscripts[node.array][node.index[0]]))
            return replace(node, array=arrays[node.array], index=index)
        return (
            replace(node, array=arrays.get(node.array, node.array)) if isinstance(node, ir.Declare) else node
        )

    return rewrite(body, rule), arrays

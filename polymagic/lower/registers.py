"""Keeps in a register the elements that an innermost loop updates over and over."""

from __future__ import annotations

import dataclasses
import itertools

from polymagic.ir import nodes as ir
from polymagic.ir.operations import offset, op, pieces_of
from polymagic.ir.polynomial import Poly, congruent
from polymagic.ir.relocation import Place, relocated
from polymagic.ir.traverse import (
    always_loaded,
    arrays_of,
    assigned,
    contains,
    mentioned,
    operands,
    rebuild,
    statements,
    stored,
    walk,
)
from polymagic.lower.promotion import Cell, copy_in, copy_out


def with_accumulators(block: ir.Block) -> ir.Block:
    return tuple(_promoted(rebuild(stmt, block=with_accumulators)) for stmt in block)


def _promoted(loop: ir.Stmt) -> ir.Stmt:
    if not isinstance(loop, ir.For) or contains(loop.body, ir.For, ir.While):
        return loop
    changing, homes = assigned((loop,)) | stored(loop.body), dict[object, Cell]()
    for instance in (stmt for stmt in loop.body if isinstance(stmt, ir.Instance)):
        for store in (stmt for stmt in statements(instance.body) if isinstance(stmt, ir.Store)):
            if store.checked or not mentioned(store.index).isdisjoint(changing):
                continue
            element = ir.Load(store.array, store.index, store.span, checked=False)
            if _key(element) not in homes and element in _surely_loaded(instance.body):
                others = tuple(stmt for stmt in loop.body if stmt is not instance)
                is_known = store.array in instance.accumulators and store.array not in mentioned(others)
                if is_known or (store in instance.body and _is_alone(element, loop)):
                    homes[_key(element)] = Cell(element, ir.Var("sum", store.array.type))
    if not homes:
        return loop
    cells, arrays = list(homes.values()), stored(loop.body)

    def home(place: Place) -> ir.Expr | None:
        cell = homes.get(_key(place)) if isinstance(place, ir.Load) and place.array in arrays else None
        return cell.home if cell else None

    code = (
        *copy_in(cells),
        dataclasses.replace(loop, body=relocated(loop.body, home)),
        *copy_out(cells),
    )
    return ir.If(op("lt", loop.start, loop.stop), code)


def _key(access: ir.Load | ir.Store) -> object:
    """What is equal for two accesses that surely are to one element, however their subscripts are written."""
    return access.array, congruent(offset(access.array, access.index), 64)


def _is_alone(element: ir.Load, loop: ir.For) -> bool:
    """Whether a loop's other accesses all miss an element, as `A[j]` for `j < i` misses `A[i]`."""
    uses = [node for node in walk(loop.body) if element.array in arrays_of(node)]
    if not all(isinstance(use, ir.Load | ir.Store) and not use.checked for use in uses):
        return False
    firsts = [congruent(each, 64) for each in pieces_of(loop.start, "max")]
    lasts = [congruent(each, 64) - 1 for each in pieces_of(loop.stop, "min")]

    def differ(own: ir.Expr, other: ir.Expr) -> bool:
        gap = congruent(other, 64) - congruent(own, 64)
        slope = gap.terms.get((loop.var,), 0)
        if loop.var in mentioned(tuple((gap - Poly.of(loop.var) * slope).atoms())):
            return False
        least, most = (
            [gap.replace({loop.var: end}).constant for end in ends]
            for ends in (firsts, lasts)[:: 1 if slope >= 0 else -1]
        )
        return any(each is not None and each > 0 for each in least) or any(
            each is not None and each < 0 for each in most
        )

    def is_apart(other: ir.Load | ir.Store) -> bool:
        pairs = zip(element.index, other.index, strict=True) if len(other.index) == len(element.index) else ()
        offsets = (offset(each.array, each.index) for each in (element, other))
        return any(differ(*pair) for pair in pairs) or differ(*offsets)

    return all(
        _key(use) == _key(element) or is_apart(use) for use in uses if isinstance(use, ir.Load | ir.Store)
    )


def _surely_loaded(block: ir.Block) -> list[ir.Load]:
    """The elements that every run of a block loads.

    Such an element is in bounds, and a conditional store to it may as well put its value back.
    """
    plain = itertools.takewhile(lambda stmt: isinstance(stmt, ir.Assign | ir.Store | ir.If), block)
    return [load for stmt in plain for expr in operands(stmt) for load in always_loaded(expr)]

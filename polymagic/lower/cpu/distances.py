"""Vectorises a loop whose conflicts are at a distance known at run time, in strips of that length."""

from __future__ import annotations

from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.lockstep import can_interleave
from polymagic.ir.operations import fold, named, offset, op, select
from polymagic.ir.polynomial import Poly, congruent
from polymagic.ir.traverse import assigned, may_fail, mentioned, rebuild, stored, substitute, walk
from polymagic.ir.types import I64

_SHORTEST, _LONGEST, _MOST_PAIRS = 16, 1 << 16, 8


def in_strips(block: ir.Block) -> ir.Block:
    return tuple(new for stmt in block for new in _statement(stmt))


def _statement(stmt: ir.Stmt) -> ir.Block:
    if isinstance(stmt, ir.Lanes):
        return (stmt,)
    if not (isinstance(stmt, ir.For) and (gaps := _gaps(stmt))):
        return (rebuild(stmt, block=in_strips),)
    code, first = list[ir.Stmt](), ir.Var("strip", I64)
    lengths = [select(op("eq", gap, 0), _LONGEST, op("max", gap, op("neg", gap))) for gap in gaps]
    length = named("distance", op("min", fold("min", lengths), _LONGEST), code)
    stop = op("min", op("add", first, length), stmt.stop)
    strip = replace(stmt, start=first, stop=stop, parallel=True, bounded=True)
    strips = ir.For(first, stmt.start, stmt.stop, (strip,), length)
    return (*code, ir.If(op("le", _SHORTEST, length), (strips,), (stmt,)))


def _gaps(loop: ir.For) -> list[ir.Expr]:
    """How far each store is from the other accesses to its array, if all move in step and none is near."""
    is_asked = loop.jam == ir.Jam(0, vector=True) and not loop.parallel
    if not is_asked or may_fail(loop.body) or not can_interleave(loop.body):
        return []
    changing, written = assigned(loop.body), stored(loop.body)
    accesses = [n for n in walk(loop.body) if isinstance(n, ir.Load | ir.Store) and n.array in written]
    places = [offset(each.array, each.index) for each in accesses]
    if changing & mentioned(tuple(places)) or any(isinstance(n, ir.Load) for n in walk(tuple(places))):
        return []
    gaps: dict[ir.Expr, None] = {}
    for store, here in zip(accesses, places, strict=True):
        if not isinstance(store, ir.Store):
            continue
        moving = congruent(here, 64).collect(lambda atom: loop.var in mentioned(atom))
        if moving.keys() - {()} != {(loop.var,)} or moving[loop.var,] not in (Poly.of(1), Poly.of(-1)):
            return []
        for there in (
            place for each, place in zip(accesses, places, strict=True) if each.array is store.array
        ):
            gap = congruent(op("sub", here, there), 64)
            if loop.var in mentioned(tuple(gap.atoms())) or (not gap.atoms() and gap.constant):
                return []
            if gap.atoms():
                gaps[substitute(op("sub", here, there), {loop.var: loop.start})] = None
    return list(gaps) if len(gaps) <= _MOST_PAIRS else []

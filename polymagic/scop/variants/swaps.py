"""A loop that swaps its buffers after each step becomes one whose steps take turns with fixed arrays."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import exposed
from polymagic.ir.operations import ZERO, op
from polymagic.ir.traverse import assigned, contains, mentioned, rename, size, substitute
from polymagic.ir.types import I64
from polymagic.scop.variants.variant import Variant

# The most buffers that go round, and the most nodes of IR in all the turns.
_LONGEST_PERIOD, _LARGEST = 3, 1500
Moves = Mapping[ir.Storage, ir.Storage]


def in_turns(loop: ir.While) -> Variant | None:
    """The swaps are made afterwards, as often as it takes to leave the buffers where they would be."""
    tail = tuple(itertools.takewhile(lambda s: isinstance(s, ir.Assign | ir.Rebind), reversed(loop.body)))[
        ::-1
    ]
    head = loop.body[: len(loop.body) - len(tail)]
    if not contains(tail, ir.Rebind) or contains(head, ir.Rebind, ir.Allocate):
        return None
    copied = {_target(stmt) for stmt in tail if _source(stmt)}
    swaps = tuple(stmt for stmt in tail if _target(stmt) in copied)
    steps = tuple(stmt for stmt in tail if stmt not in swaps)
    moves = _moves(swaps, copied & exposed((loop,)))
    others = mentioned((loop.cond, *steps)) | assigned(head)
    if not moves or contains(steps, ir.Rebind) or not others.isdisjoint(copied):
        return None
    turns = [head, rename(head, moves)]
    while (later := functools.reduce(_then, [moves] * len(turns))) != {each: each for each in moves}:
        if len(turns) == _LONGEST_PERIOD:
            return None
        turns.append(rename(head, later))
    if len(turns) * size(head) > _LARGEST:
        return None
    turn, period = ir.Var(ir.Coined("turn"), I64), len(turns)
    bodies = (ir.If(op("eq", op("floormod", turn, period), k), body) for k, body in enumerate(turns))
    last = op("floormod", op("sub", turn, 1), period)
    return Variant(
        (ir.Assign(turn, ZERO), replace(loop, body=(*bodies, *steps, ir.Assign(turn, op("add", turn, 1))))),
        (ir.If(op("lt", 0, turn), tuple(ir.If(op("le", k, last), swaps) for k in range(period))),),
        is_whole=True,
    )


def _target(stmt: ir.Stmt) -> ir.Storage:
    assert isinstance(stmt, ir.Assign | ir.Rebind)
    return stmt.var if isinstance(stmt, ir.Assign) else stmt.array


def _source(stmt: ir.Stmt) -> ir.Storage | None:
    """What a statement copies, if that is all that it does."""
    match stmt:
        case ir.Assign(_, ir.Var() as source) | ir.Rebind(_, source, ir.Const(0)):
            return source
    return None


def _moves(swaps: ir.Block, carried: set[ir.Storage]) -> Moves | None:
    """Whose value each of the `carried` variables and views gets, if they only change places."""
    origins: dict[ir.Storage, ir.Storage | None] = {}
    for stmt in swaps:
        if (source := _source(stmt)) is None and not isinstance(getattr(stmt, "value", None), ir.Const):
            return None
        origins[_target(stmt)] = source and origins.get(source, source)
    moves = {each: origin for each, origin in origins.items() if each in carried and origin}
    if set(moves.values()) != carried or not carried.issuperset(filter(None, origins.values())):
        return None
    variables = {a: b for a, b in moves.items() if isinstance(a, ir.Var) and isinstance(b, ir.Var)}
    for view, other in moves.items():
        if isinstance(view, ir.Array):
            assert isinstance(other, ir.Array)
            layout = substitute((*view.shape, *view.strides), variables), view.type, view.layout, view.wraps
            if layout != ((*other.shape, *other.strides), other.type, other.layout, other.wraps):
                return None
    return moves


def _then(first: Moves, second: Moves) -> Moves:
    return {each: first[origin] for each, origin in second.items()}

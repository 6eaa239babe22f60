"""A model of a call's work: its floating-point operations, and the fewest bytes that it must move."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from polymagic.compiled.pipeline import Pipeline
from polymagic.ir import nodes as ir
from polymagic.ir.operations import LIBRARY_MATH, evaluate
from polymagic.ir.traverse import assigned, blocks, contains, mentioned, operands, statements, walk
from polymagic.ir.types import Number
from polymagic.runtime.arguments.signature import Arguments

_WEIGHTS = {"fma": 2} | dict.fromkeys(("add", "sub", "mul", "div", "sqrt", "min", "max", *LIBRARY_MATH), 1)
# Iterations to look at, in a loop whose counter decides how much is done inside it, and in a whole nest.
_SAMPLES, _ROOM = 32, 2048

Operations = Counter[int]  # by the bits of their type


@dataclass(frozen=True)
class Work:
    operations: float
    bits: int
    traffic: int


class _DependsOnData(Exception):
    pass


def work(pipeline: Pipeline, arguments: Arguments) -> Work | None:
    """Count a call's operations and traffic, or return None if the data decide how long a loop runs.

    Each side of a branch on data counts half.
    """
    try:
        found = _count(pipeline.mapped("serial").function.body, dict(arguments.scalars), _ROOM)
    except _DependsOnData:
        return None
    read = {node.array for node in walk(pipeline.function.body) if isinstance(node, ir.Load)}
    views = {node.source for node in statements(pipeline.function.body) if isinstance(node, ir.Rebind)}
    traffic = sum(
        view.array.nbytes
        for used in (read | views, arguments.written)
        for array, view in arguments.arrays.items()
        if array in used
    )
    return Work(float(found.total()), max(found, key=found.__getitem__, default=64), traffic)


def _scaled(found: Operations, factor: float) -> Operations:
    return Counter({bits: round(count * factor) for bits, count in found.items()})


def _count(block: ir.Block, known: dict[ir.Var, Number], room: int) -> Operations:
    found = Operations()
    for stmt in block:
        for node in walk(tuple(operands(stmt))):
            if isinstance(node, ir.Op) and node.type.is_float:
                found[node.type.bits] += _WEIGHTS.get(node.name, 0)
        match stmt:
            case ir.Assign(var, value):
                number = evaluate(value, known)
                known.pop(var, None)
                known |= {} if number is None else {var: number}
            case ir.If(_, passed, (ir.Fallback(),)):
                found += _count(passed, known, room)
            case ir.If(cond, then, orelse) if (holds := evaluate(cond, known)) is not None:
                found += _count(then if holds else orelse, known, room)
            case ir.If(_, then, orelse):
                found += _scaled(_count(then, dict(known), room) + _count(orelse, dict(known), room), 0.5)
                _forget(known, (stmt,))
            case ir.For():
                found += _loop(stmt, known, room)
            case ir.While():
                found += _followed(stmt, known, room)
            case ir.Scope(_, body) if any(
                isinstance(loop, ir.For | ir.While) and contains(loop.body, ir.Leave) for loop in body
            ):
                raise _DependsOnData
            case _:
                found += sum((_count(inner, known, room) for inner in blocks(stmt)), Operations())
    return found


def _forget(known: dict[ir.Var, Number], block: ir.Block) -> None:
    for var in assigned(block):
        known.pop(var, None)


def _followed(loop: ir.While, known: dict[ir.Var, Number], room: int) -> Operations:
    """Count a loop outside the model by following its trips, such as time steps that swap buffers."""
    found, trips = Operations(), 0
    while (holds := (loop.once and not trips) or evaluate(loop.cond, known)) != 0:
        if holds is None or (trips := trips + 1) > room:
            raise _DependsOnData
        found += _count(loop.body, known, max(1, room // _SAMPLES))
    return found


def _loop(loop: ir.For, known: dict[ir.Var, Number], room: int) -> Operations:
    ends = [evaluate(end, known) for end in (loop.start, loop.stop, *filter(None, [loop.step]))]
    if None in ends:
        raise _DependsOnData
    values = range(*(int(end or 0) for end in ends))
    control = [s for s in statements(loop.body) if isinstance(s, ir.For | ir.If | ir.While)]
    deciding = mentioned(tuple(expr for stmt in control for expr in operands(stmt)))
    counters = {stmt.var for stmt in control if isinstance(stmt, ir.For)}
    varies = loop.var in deciding or not deciding.isdisjoint(assigned(loop.body) - counters)
    count = min(len(values), max(1, min(_SAMPLES, room)) if varies else 1)
    _forget(known, loop.body)
    found = Operations()
    for k in range(count):
        middle = values[len(values) * (2 * k + 1) // (2 * count)]
        found += _count(loop.body, known | {loop.var: middle}, room // count)
    return _scaled(found, len(values) / max(count, 1))

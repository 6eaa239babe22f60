"""Counts an innermost loop whose bounds come from data, such as one over a segment, as it is entered.

The model must leave such a loop as a `While`. Once it is counted, its checks can move out of it.
"""

from __future__ import annotations

from collections.abc import Callable

from polymagic.ir import nodes as ir
from polymagic.ir.forward import Values
from polymagic.ir.induction import Induction
from polymagic.ir.operations import COMPARISONS, all_of, const, op
from polymagic.ir.traverse import (
    always_loaded,
    assigned,
    by_age,
    contains,
    has_floats,
    mentioned,
    rebuild,
    replaced,
    stored,
    walk,
)

# A test that only adds and compares numbers below this gives bounds that cannot overflow.
_LARGEST = 1 << 40
_PLAIN = "add", "sub", "checked_add", "checked_sub", "neg", "cast", *COMPARISONS


def counted(loop: ir.While, improved: Callable[[ir.For], ir.Block | None]) -> ir.Block | None:
    """The loop with a version that counts, if that can then be `improved`."""
    if loop.once or contains(loop.body, ir.For, ir.While):
        return None
    written = stored(loop.body)
    fixed = (
        each
        for each in always_loaded(loop.cond)
        if mentioned(each).isdisjoint({*written, *assigned(loop.body)})
    )
    ends: dict[ir.Load, ir.Var] = {load: ir.Var(load.array.name, load.type) for load in fixed}
    (plain,) = replaced((loop,), ends)
    assert isinstance(plain, ir.While)
    if has_floats(plain.cond) or not all(map(_is_plain, walk(plain.cond))):
        return None
    induction = Induction(plain, written, cautious=True)
    variables = by_age(var for var in mentioned(plain.cond) if isinstance(var, ir.Var))
    steps = (induction.steps[var].constant for var in variables if var in induction.steps)
    if not all(step in (1, -1) for step in steps) or not (code := induction.counted()):
        return None
    place, loop_for = next((k, stmt) for k, stmt in enumerate(code) if isinstance(stmt, ir.For))
    if not (fast := improved(rebuild(loop_for, block=Values(written, {}).run))):
        return None
    tests = [op("lt", var, _LARGEST) for var in variables if var.type.highest > _LARGEST]
    tests += (op("lt", -_LARGEST, var) for var in variables if var.type.lowest < -_LARGEST)
    for each in (stmt for stmt in code if isinstance(stmt, ir.Assume)):
        low, high = (const(max(-(1 << 62), min(end, 1 << 62))) for end in (each.low, each.high))
        tests += op("le", low, each.value), op("le", each.value, high)
    return (
        *(ir.Assign(var, load) for load, var in ends.items()),
        *(stmt for stmt in code[:place] if not isinstance(stmt, ir.Assume)),
        ir.If(all_of(tests), (*fast, *code[place + 1 :]), (plain,)),
    )


def _is_plain(node: ir.Node) -> bool:
    if isinstance(node, ir.Const):
        return abs(node.value) < _LARGEST
    return isinstance(node, ir.Var) or (isinstance(node, ir.Op) and node.name in _PLAIN)

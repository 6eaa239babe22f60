"""Turns `goto` into scopes and loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from polymagic.ir import nodes as ir
from polymagic.ir.operations import TRUE, ZERO, const, op
from polymagic.ir.structure import scope
from polymagic.ir.traverse import contains, exits, rebuild
from polymagic.ir.types import I64

# The position of each label among the statements of a block, and the loop that a jump back to it makes.
Labels = Mapping[ir.Label, tuple[int, ir.SourceLoop]]


def structured(parts: Sequence[ir.Block], labels: Labels) -> ir.Block:
    """Join the statements of a block, in which a jump to one of its labels is written as a `Leave`.

    A jump forward leaves a scope that ends at the label. The statements that jumps back span are a loop.
    """
    code: ir.Block = ()
    done = 0
    for first, end in _loops(parts, labels):
        code = _forward(code, parts, range(done, first), labels)
        code, done = _loop(code, parts, range(first, end), labels), end
    return _forward(code, parts, range(done, len(parts)), labels)


def _loops(parts: Sequence[ir.Block], labels: Labels) -> list[tuple[int, int]]:
    """The stretches that jumps back span, with those that overlap joined."""
    left, found = [exits(part) for part in parts], list[tuple[int, int]]()
    for label, (first, _) in labels.items():
        if end := max((k + 1 for k in range(first, len(parts)) if label in left[k]), default=0):
            if any(contains(part, ir.Declare) for part in parts[first:end]):  # which is in scope further on
                end = len(parts)
            if found and first < found[-1][1]:
                first, end = found[-1][0], max(end, found.pop()[1])
            found.append((first, end))
    return found


def _forward(code: ir.Block, parts: Sequence[ir.Block], positions: range, labels: Labels) -> ir.Block:
    for position in positions:
        for label in (label for label, (at, _) in labels.items() if at == position):
            code = scope(label, code)
        code += parts[position]
    return code


def _loop(before: ir.Block, parts: Sequence[ir.Block], positions: range, labels: Labels) -> ir.Block:
    """The code so far, and a loop after it. If that has several entries, a variable says which to take."""
    own = {label: at - positions[0] for label, (at, _) in labels.items() if at in positions}
    source = labels[next(iter(own))][1]
    back = {label for k in positions for label in exits(parts[k]) if label in own and labels[label][0] <= k}
    entered = back | exits(before)
    later = [label for label, at in own.items() if at and label in entered]
    entry = ir.Var(ir.Coined("label"), I64)
    start, again, done = map(ir.Label, ("start", "again", "done"))

    def redirected(block: ir.Block, target: ir.Label) -> ir.Block:
        code: list[ir.Stmt] = []
        for stmt in block:
            if isinstance(stmt, ir.Leave) and stmt.label in own:
                code += [ir.Assign(entry, const(own[stmt.label]))] if later else []
                code.append(ir.Leave(target))
            elif isinstance(stmt, ir.Scope) and stmt.label in own:
                code.append(
                    ir.Scope(inner := ir.Label(stmt.label.name), _relabelled(stmt.body, stmt.label, inner))
                )
                code[-1] = rebuild(code[-1], block=lambda body: redirected(body, target))
            else:
                code.append(rebuild(stmt, block=lambda body: redirected(body, target)))
        return tuple(code)

    dispatch = tuple(ir.If(op("eq", entry, own[label]), (ir.Leave(label),)) for label in later)
    body = redirected(_forward(dispatch, parts, positions, labels), again)
    before = (*([ir.Assign(entry, ZERO)] if later else []), *scope(start, redirected(before, start)))
    match body:
        case (*rest, ir.If(cond, (ir.Leave(label),), ())) if label is again and again not in exits(
            tuple(rest)
        ):
            return (*before, ir.While(cond, tuple(rest), source, once=True))
    return (*before, ir.Scope(done, (ir.While(TRUE, scope(again, (*body, ir.Leave(done))), source),)))


def _relabelled(block: ir.Block, old: ir.Label, new: ir.Label) -> ir.Block:
    return tuple(
        ir.Leave(new)
        if isinstance(stmt, ir.Leave) and stmt.label is old
        else rebuild(stmt, block=lambda body: _relabelled(body, old, new))
        for stmt in block
    )

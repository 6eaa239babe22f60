"""Turns the branches around loops into conditions on flags, since the model sees through `If` alone.

A vectorised or unrolled loop is a row of loops, and a branch may skip from any of them to the row's end.
"""

from __future__ import annotations

from collections.abc import Set

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import exposed
from polymagic.ir.operations import FALSE, TRUE, const
from polymagic.ir.structure import scope
from polymagic.ir.traverse import assigned, by_age, contains, exits, mentioned

_MOST_BRANCHES = 24


def flagged_scope(label: ir.Label, body: ir.Block, phis: Set[ir.Var]) -> ir.Block:
    """Build a `Scope`, or if it has loops the same code with a flag that is cleared in place of a `Leave`.

    Each of the `phis` is set on every path to where it is read, so it may hold anything until then.
    """
    if contains(body, ir.Barrier):
        return scope(label, body)
    *head, last = scope(label, body) or (None,)
    if not (isinstance(last, ir.Scope) and last.label is label and contains(last.body, ir.While)):
        return scope(label, body)
    flag, unset = ir.Var("going", TRUE.type), (phis & assigned(last.body)) - exposed(last.body)
    if (code := _flagged(last.body, label, flag, unset, _MOST_BRANCHES)) is None:
        return scope(label, body)
    # Liveness cannot tell that the flag is clear wherever these are not set.
    unset = {*unset, *(assigned(code) & exposed(code) - exposed(last.body))} - {flag}
    zeros = (ir.Assign(var, const(0, var.type)) for var in by_age(unset))
    return (*filter(None, head), *zeros, ir.Assign(flag, TRUE), *code)


def _flagged(
    block: ir.Block, label: ir.Label, flag: ir.Var, unset: Set[ir.Var], room: int
) -> ir.Block | None:
    for position, stmt in enumerate(block):
        if label not in exits((stmt,)):
            continue
        head, rest = block[:position], block[position + 1 :]
        if isinstance(stmt, ir.Leave):
            return (*head, ir.Assign(flag, FALSE))
        if not isinstance(stmt, ir.If) or not room:
            return None
        early, *sides = _set_early(stmt, unset)
        then, orelse, after = (_flagged(each, label, flag, unset, room - 1) for each in (*sides, rest))
        if then is None or orelse is None or after is None:
            return None
        return (*head, *early, ir.If(stmt.cond, then, orelse), *([ir.If(flag, after)] if after else []))
    return block


def _set_early(stmt: ir.If, unset: Set[ir.Var]) -> tuple[ir.Block, ir.Block, ir.Block]:
    """Move before a branch the side that only sets phis, if the other leaves. Their values stay simpler."""
    for own, other in ((stmt.then, stmt.orelse), (stmt.orelse, stmt.then)):
        plain = all(isinstance(s, ir.Assign) and isinstance(s.value, ir.Var | ir.Const) for s in own)
        leaves = bool(other) and isinstance(other[-1], ir.Leave)
        if plain and leaves and assigned(own) <= unset - mentioned((stmt.cond, *other)):
            return (own, (), other) if own is stmt.then else (own, other, ())
    return (), stmt.then, stmt.orelse

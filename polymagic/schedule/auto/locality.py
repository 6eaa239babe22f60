"""How the accesses of a band's statements move through memory along each of its rows."""

from __future__ import annotations

from collections.abc import Container, Iterable
from collections.abc import Sequence as Seq
from dataclasses import dataclass

import numpy as np

from polymagic.ir import nodes as ir
from polymagic.ir.operations import const, evaluate, offset
from polymagic.ir.traverse import mentioned, rewrite
from polymagic.schedule.tree import Member
from polymagic.scop.model import IN, Access, Statement

_TYPICAL = 1000
_STEPS = 12
_NEAR = 2


@dataclass(frozen=True)
class Walk:
    """How a step along a loop moves through memory: the accesses that stay, go to a neighbour, or jump.

    Of those that move to a neighbour, so many are `stores`.
    """

    still: int = 0
    near: int = 0
    far: int = 0
    stores: int = 0

    @property
    def score(self) -> int:
        return self.near - self.far


def _coefficients(member: Member, statement: Statement) -> list[float]:
    affs = [aff for _, aff in member.of[statement].get_pieces()[:1]]
    values = (aff.get_coefficient_val(IN, d) for aff in affs for d in range(len(statement.loops)))
    return [value.get_num_si() / value.get_den_val().get_num_si() for value in values] or [0.0] * len(
        statement.loops
    )


def _stride(access: Access, statement: Statement, direction: Seq[float]) -> float:
    assert isinstance(access.storage, ir.Array)
    moves = {
        counter: round(_STEPS * step) for counter, step in zip(statement.counters, direction, strict=True)
    }

    def without_shifts(node: ir.Node) -> ir.Node:
        """Data that stays the same along the loop only shifts the address."""
        if isinstance(node, ir.Load) and not any(moves[each] for each in moves.keys() & mentioned(node)):
            return const(1, node.type)
        return node

    address = rewrite(offset(access.storage, access.index), without_shifts)
    here = {
        var: _TYPICAL // (4 if var in access.counters else 1)
        for var in mentioned(address)
        if isinstance(var, ir.Var)
    }
    there = {var: value + moves.get(var, 0) for var, value in here.items()}
    before, after = evaluate(address, here), evaluate(address, there)
    if before is None or after is None:
        return 0 if here == there else _TYPICAL
    return abs(after - before) / _STEPS


def _rank(access: Access) -> int:
    return min(2, len(mentioned(access.index) & set(access.counters)))


def walks(
    statements: Iterable[Statement],
    outer: Seq[Member],
    members: Seq[Member],
    ignored: Container[ir.Storage] = (),
) -> list[Walk]:
    """For each loop, a step along it while the others stand still. Only the deepest statements count."""
    statements = list(statements)
    deepest = max((len(a.counters) for s in statements for a in s.accesses), default=0)
    counts = np.zeros((len(members), 4), int)
    for s in statements:
        arrays = {
            (a.storage, a.index, a.write): a
            for a in s.accesses
            if a.index and len(a.counters) == deepest and a.storage not in ignored
        }
        largest = max(map(_rank, arrays.values()), default=0)
        directions = np.linalg.pinv(
            np.array([_coefficients(member, s) for member in (*outer, *members)]).reshape(-1, len(s.loops))
        )
        for k in range(len(members)):
            for access in arrays.values():
                stride = _stride(access, s, list(directions[:, len(outer) + k]))
                # An array of fewer dimensions is likely to be in the cache.
                if not stride or _rank(access) == largest:
                    counts[k, (stride > 0) + (stride > _NEAR)] += 1
                counts[k, 3] += access.write and 0 < stride <= _NEAR
    return [Walk(*map(int, member)) for member in counts]

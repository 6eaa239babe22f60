"""What a loop of a schedule counts, in the source's counters. The model's own always count up by one."""

from __future__ import annotations

import re
from dataclasses import dataclass
from fractions import Fraction

import islpy as isl
import numpy as np

from polymagic.schedule.tree import Member
from polymagic.scop.model import IN, Statement, loop_names
from polymagic.views.model.sample import Sample


@dataclass(frozen=True)
class Formula:
    """The `text` of a sum of counters, which is `scale` times the model's value, plus `offset`."""

    text: str
    scale: Fraction = Fraction(1)
    offset: Fraction = Fraction(0)

    def at(self, value: int) -> str:
        return str(self.scale * value + self.offset)


def _counters(sample: Sample, statement: Statement, point: list[int]) -> list[int]:
    place = dict(zip(statement.counters, point, strict=True))
    values = (sample.counter(loop, place) for loop in statement.loops)
    return [own if value is None else value for own, value in zip(point, values, strict=True)]


def formula(member: Member, statement: Statement, sample: Sample) -> Formula:
    """The formula of a loop for one statement, or only the loop's name if it is no sum of counters."""
    (_, aff), *others = member.of[statement].get_pieces()
    depth = len(statement.loops)
    own = [Fraction(str(aff.get_coefficient_val(IN, d))) for d in range(depth)]
    if others or aff.dim(isl.dim_type.div) or not any(own):
        return Formula(member.name)
    origin = _counters(sample, statement, [0] * depth)
    # Row d is how all counters move with one trip of loop d, which moves none of the loops around it.
    moves = np.subtract(
        [_counters(sample, statement, unit) for unit in np.eye(depth, dtype=int).tolist()], origin
    )
    factors = [Fraction(0)] * depth
    for d, move in reversed(list(enumerate(moves.tolist()))):
        factors[d] = (own[d] - sum(k * step for k, step in zip(factors, move, strict=True))) / (move[d] or 1)
    used = [d for d in range(depth) if factors[d]]
    # A loop of the source is shown as its own counter, whatever its step.
    scale = own[used[0]] / factors[used[0]] if len(used) == 1 and own[used[0]] else Fraction(1)
    start = int(sample.value(member.of[statement], [0] * depth))
    offset = sum(k * value for k, value in zip(factors, origin, strict=True)) - start
    terms = " + ".join(f"{scale * factors[d]} {loop_names(statement)[d]}" for d in used)
    text = re.sub(r"(?<![\w/])1 (?=[^\W\d])", "", terms).replace("+ -", "- ")
    named = text if member.source or text == member.name else f"{member.name} {text}"
    return Formula(named, scale, scale * offset)

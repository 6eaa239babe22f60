"""Sorts a stage's references into those to pack and those to keep in registers."""

from __future__ import annotations

from dataclasses import dataclass

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import may_fail, walk
from polymagic.lower.cpu.jam import can_interleave
from polymagic.lower.tiles.references import Element, Reference
from polymagic.lower.tiles.space import Untileable
from polymagic.lower.tiles.stages import Outline, Stage
from polymagic.schedule.tree import Row, members


@dataclass(frozen=True, eq=False)
class Operand:
    """The reads of one element, which moves with the stage's `rows` and with the parallel row `along`."""

    references: list[Reference]
    along: Row | None
    rows: list[Row]

    @property
    def array(self) -> ir.Array:
        return self.references[0].array


@dataclass(frozen=True)
class Uses:
    """Each of `held` has the references to one element, which stays put in the inner loops."""

    packed: list[Operand]
    held: list[list[Reference]]


def code_of(outline: Outline, stage: Stage) -> ir.Block:
    return tuple(stmt for s in members(stage.tree) for stmt in outline.bodies[s].body)


def uses_of(outline: Outline, stage: Stage, x: Row, y: Row) -> Uses:
    same: dict[Element, list[Reference]] = {}
    for reference in (r for s in members(stage.tree) for r in outline.references[s]):
        if not reference.regular:
            raise Untileable
        same.setdefault(reference.element, []).append(reference)
    steady = {member for group in (*outline.accumulators, *stage.steady) for member in group.members}
    uses = Uses([], [])
    for found in same.values():
        along, rows = (
            [row for row in each if found[0].follows([outline.space.counter(row)])]
            for each in ((x, y), stage.rows)
        )
        if len(along) < 2 and not outline.writes_any(found):
            uses.packed.append(Operand(found, next(iter(along), None), rows))
        elif steady.issuperset(found):
            uses.held.append(found)
        else:
            raise Untileable
    for s in members(stage.tree):
        body, _ = outline.template(s, outline.references[s])
        in_memory = any(isinstance(node, ir.Load | ir.Store) for node in walk(body))
        if in_memory or may_fail(body) or not can_interleave(body):
            raise Untileable
    return uses

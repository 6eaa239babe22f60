"""Sorts the references of a tile on a CPU into operands to pack and results to keep in registers."""

from __future__ import annotations

from dataclasses import dataclass

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import exposed
from polymagic.ir.lockstep import can_interleave
from polymagic.ir.traverse import by_age, may_fail, mentioned, walk
from polymagic.schedule.capabilities import private_arrays
from polymagic.schedule.footprints.box import Box
from polymagic.schedule.footprints.references import Element, Reference
from polymagic.schedule.footprints.space import Space, Untileable
from polymagic.schedule.footprints.stages import Outline, Stage
from polymagic.schedule.nodes import Node
from polymagic.schedule.tree import Member
from polymagic.scop.if_conversion import if_converted


@dataclass(frozen=True, eq=False)
class Operand:
    """The reads of one element, which moves with the stage's `members` and with the parallel loop `along`."""

    references: list[Reference]
    along: Member | None
    members: list[Member]

    @property
    def array(self) -> ir.Array:
        return self.references[0].array


@dataclass(frozen=True)
class Uses:
    """A stage's references. Each of `held` has those to one element, which stays put in the inner loops."""

    packed: list[Operand]
    held: list[list[Reference]]


def packable_outline(node: Node, box: Box) -> Outline:
    """The outline of what is inside a box's loops."""
    scop, statements = node.scop, node.statements
    if node.reductions:
        raise Untileable("its threads share a total")
    for array in private_arrays(scop, statements):
        raise Untileable(f"each iteration has its own `{array.name}`")
    for var in (var for var in scop.shared_scalars() if any(s.touches(var) for s in statements)):
        raise Untileable(f"the iterations share `{var.name}`")
    space, bodies = Space(box.domains, box.context, box.native), {s: if_converted(s) for s in statements}
    return Outline(space, box.members, node.below(len(box.members)).tree, bodies, set())


class Operands:
    """The `uses` of each stage that has strips, if vectors lie along `x` and rows of them along `y`.

    `main` is the deepest such stage. The `crossing` scalars carry a value from one stage to another.
    """

    def __init__(self, node: Node, outline: Outline, x: Member, y: Member) -> None:
        self.uses = {stage: _uses(outline, stage, x, y) for stage in outline.stages if stage.strips}
        if not self.uses:
            raise Untileable("there is no long loop inside the parallel ones")
        self.main = max(self.uses, key=lambda stage: len(stage.above) + len(stage.strips))
        if not all(
            any(each.along is m and each.members for each in self.uses[self.main].packed) for m in (x, y)
        ):
            raise Untileable("operands are not used again along two parallel loops")
        read = (var for stage in outline.stages for var in exposed(outline.code(stage.tree)))
        self.crossing = by_age({var for var in read if var in node.scop.private and isinstance(var, ir.Var)})
        self.results = len(mentioned(outline.code(self.main.tree)).intersection(self.crossing))
        self.results += len(self.uses[self.main].held)


def _uses(outline: Outline, stage: Stage, x: Member, y: Member) -> Uses:
    same: dict[Element, list[Reference]] = {}
    for reference in (r for s in stage.tree.statements for r in outline.references[s]):
        if not reference.regular:
            raise Untileable(
                f"a subscript of `{reference.array.name}` is not linear, or is checked as it runs"
            )
        same.setdefault(reference.element, []).append(reference)
    steady = {each for group in (*outline.accumulators, *stage.steady) for each in group.references}
    uses = Uses([], [])
    for found in same.values():
        along, members = (
            [member for member in each if found[0].follows([outline.space.counter(member)])]
            for each in ((x, y), stage.members)
        )
        if len(along) < 2 and not outline.writes_any(found):
            uses.packed.append(Operand(found, next(iter(along), None), members))
        elif steady.issuperset(found):
            uses.held.append(found)
        else:
            raise Untileable(
                f"`{found[0].array.name}` is neither read again nor one result for each iteration"
            )
    for s in stage.tree.statements:
        body, _ = outline.template(s, outline.references[s])
        if (
            any(isinstance(n, ir.Load | ir.Store) for n in walk(body))
            or may_fail(body)
            or not can_interleave(body)
        ):
            raise Untileable(f"{s.name} can raise, or has a loop of its own")
    return uses

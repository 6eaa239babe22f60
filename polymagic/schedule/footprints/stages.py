"""Cuts the loops that a kernel's threads run into stages, each of which has a bounded footprint."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Iterator, Mapping, Set
from collections.abc import Sequence as Seq
from dataclasses import dataclass, field, replace

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.relocation import relocated
from polymagic.ir.traverse import substitute
from polymagic.schedule.footprints.box import shear
from polymagic.schedule.footprints.references import Element, Group, Reference, groups, references
from polymagic.schedule.footprints.space import Space, joined
from polymagic.schedule.snapshots import stores_last
from polymagic.schedule.transformations import skewed
from polymagic.schedule.tree import (
    Directives,
    Leaf,
    Loop,
    Member,
    Private,
    Sequence,
    Tree,
    loops,
    parts,
    sequence,
)
from polymagic.scop.boxes import Side
from polymagic.scop.model import Statement

# A loop that is never longer than this is not cut into strips.
SHORT = 16


@dataclass(eq=False)
class Stage:
    """A part of a tile's work whose footprint is bounded.

    The tile runs `tree` for one strip of each of `strips` at a time, within one iteration of the loops
    `above`. The loops in `tree` are `short`. `groups` may be copied, and the elements that are `steady` kept
    in a register.
    """

    above: tuple[Member, ...]
    strips: tuple[Member, ...]
    short: dict[Member, int]
    tree: Tree
    groups: list[Group] = field(default_factory=list)
    steady: list[Group] = field(default_factory=list)

    @property
    def members(self) -> tuple[Member, ...]:
        return (*self.strips, *self.short)


@dataclass(eq=False)
class Repeat:
    """A loop whose iterations the threads of a block take together, one by one."""

    member: Member
    steps: list[Stage | Repeat]


def stages_of(steps: Seq[Stage | Repeat]) -> Iterator[Stage]:
    for step in steps:
        yield from (step,) if isinstance(step, Stage) else stages_of(step.steps)


class Outline:
    """The stages of the tree below some `members`. Unless the iterations of those are `independent`, they
    are a wavefront's. The `accumulators` stay in registers through all stages."""

    def __init__(
        self,
        space: Space,
        members: Seq[Member],
        tree: Tree,
        bodies: Mapping[Statement, ir.Block],
        private: Set[ir.Storage],
        independent: bool = True,
    ) -> None:
        self.space, self.members, self.bodies, self.independent = space, tuple(members), bodies, independent
        self.paths: dict[Statement, tuple[Member, ...]] = {}
        self.directives: dict[Member, Directives] = {}
        self._leaves: dict[Statement, Leaf] = {}
        self._lengths: dict[Member, int] = {}
        # For each short loop, its range in the whole launch and the condition that it is within that.
        self.sides: dict[Member, tuple[Side, isl.Set]] = {}
        for member in members:
            space.admit(
                space.side(joined(space.at(s, [member]).params() for s in tree.statements), member)[0]
            )
        self.steps = self._steps(self._prepared(tree, self.members), self.members)
        self.stages = list(stages_of(self.steps))
        self.counters = {s: space.source_counters(s, path) for s, path in self.paths.items()}
        self.references = {
            s: [
                reference
                for reference in references(
                    space, s, bodies[s], path, self.counters[s], self._leaves[s].snapshots
                )
                if reference.array not in private
            ]
            for s, path in self.paths.items()
        }
        self.domains = {s: space.at(s, path).params().coalesce() for s, path in self.paths.items()}
        inner = [space.counter(member) for path in self.paths.values() for member in path[len(members) :]]
        self.live = joined(space.exists(domain, inner) for domain in self.domains.values())
        looped = {
            r.element for s, path in self.paths.items() if path != self.members for r in self.references[s]
        }
        self.accumulators = [
            group
            for group in self._steady(self._all(), inner, self.members)
            if group.writes and next(iter(group.references)).element in looped
        ]
        for stage in self.stages:
            self._classify(stage)
        self.main = max(
            self.stages, key=lambda stage: (len(stage.above) + len(stage.strips), len(stage.short))
        )

    def promotion(self, found: Iterable[Reference]) -> str | None:
        """The step, if any, that has named one of these references. "unstage" overrules "stage"."""
        verbs = (self._leaves[r.statement].promotions.get(r.referent) for r in found)
        return max(filter(None, verbs), default=None)

    def code(self, tree: Tree | None = None) -> ir.Block:
        return tuple(stmt for s in (tree.statements if tree else self.paths) for stmt in self.bodies[s])

    def _all(self, tree: Tree | None = None) -> list[Reference]:
        return [r for s in (tree.statements if tree else self.paths) for r in self.references[s]]

    def _prepared(self, tree: Tree, path: tuple[Member, ...]) -> Tree:
        """Give each loop a member of its own, sheared where that lets neighbours share their ranges."""
        match tree:
            case Sequence(own):
                return sequence(self._prepared(part, path) for part in own)
            case Private(child):
                return self._prepared(child, path)
            case Loop(written, child, directives):
                domains = {s: self.space.domains[s] for s in tree.statements}
                member = replace(written)
                for by, factor in shear(domains, self.members, written, evenly=True).items():
                    member = skewed(member, by, factor)
                self.directives[member] = directives
                values = joined(self.space.at(s, [member]).params() for s in domains)
                side, shadow = self.space.side(values, member)
                self.space.admit(side)
                if side.most and side.most <= SHORT:
                    self._lengths[member], self.sides[member] = side.most, (side, shadow)
                return Loop(member, self._prepared(child, (*path, member)))
        assert isinstance(tree, Leaf)
        self.paths[tree.statement], self._leaves[tree.statement] = path, tree
        return tree

    def _is_short(self, tree: Tree) -> bool:
        return all(loop.member in self._lengths for loop in loops(tree))

    def _stage(self, above: Seq[Member], strips: Seq[Member], tree: Tree) -> Stage:
        short = {loop.member: self._lengths[loop.member] for loop in loops(tree)}
        return Stage(tuple(above), tuple(strips), short, tree)

    def _steps(self, tree: Tree, above: tuple[Member, ...]) -> list[Stage | Repeat]:
        steps: list[Stage | Repeat] = []
        for short, group in itertools.groupby(parts(tree), self._is_short):
            run = list(group)
            steps += [self._stage(above, (), sequence(run))] if short else [self._long(b, above) for b in run]
        return steps

    def _long(self, loop: Tree, above: tuple[Member, ...]) -> Stage | Repeat:
        assert isinstance(loop, Loop)
        if self._is_short(inner := loop.child):
            return self._stage(above, [loop.member], inner)
        if isinstance(inner, Loop) and self._is_short(inner.child):
            return self._stage(above, [loop.member, inner.member], inner.child)
        return Repeat(loop.member, self._steps(inner, (*above, loop.member)))

    def _is_apart(self, group: Group, others: Seq[Reference], depth: int) -> bool:
        # What one of several independent iterations writes, no other touches.
        depth = depth if self.independent else 0
        return not any(
            m.meets(other, depth)
            for other in others
            if other not in group.references
            for m in group.references
        )

    def _steady(self, found: Seq[Reference], inner: Seq[ir.Var], above: Seq[Member]) -> list[Group]:
        """A group for each element that no inner loop moves, and that has no other name."""
        same: dict[Element, list[Reference]] = {}
        for reference in found:
            if reference.regular and self.independent and not reference.follows(inner):
                same.setdefault(reference.element, []).append(reference)
        tiled = {self.space.counter(member) for member in self.members}
        alone = (groups(each, tiled) for each in same.values())
        return [
            each[0]
            for each in alone
            if len(each) == 1 and (self._reads_first(each[0]) or self._is_apart(each[0], found, len(above)))
        ]

    def _reads_first(self, group: Group) -> bool:
        """Whether an iteration is one statement, which reads all that it needs of an array before it writes.

        A register then has the right value even if its element has another name too.
        """
        (statement, path), *others = self.paths.items()
        return not others and path == self.members and stores_last(self.bodies[statement], group.array)

    def _classify(self, stage: Stage) -> None:
        found = [
            r for r in self._all(stage.tree) if all(r not in each.references for each in self.accumulators)
        ]
        inner = [self.space.counter(member) for member in stage.members]
        varying = [*map(self.space.counter, self.members), *inner]
        stage.steady = [
            group
            for group in self._steady(found, inner, stage.above)
            if stage.members or any(reference.certain for reference in group.references)
        ]
        stage.groups = [
            group
            for group in groups((r for r in found if r.regular), set(varying))
            if (not inner or any(map(group.follows, inner)))
            and self._is_apart(group, found, len(stage.above))
            if not group.writes or group.is_faithful(self.space, varying)
            if len(stage.strips) < 2 or not self.is_written(group)
        ]

    def is_written(self, group: Group) -> bool:
        """Whether the kernel may write any of its elements."""
        return group.writes or not self._is_apart(group, self._all(), len(self.members))

    def writes_any(self, found: Seq[Reference]) -> bool:
        """As `is_written`, for the references to one element."""
        return any(own.meets(other, len(self.members)) for own in found for other in self._all())

    def range(
        self, member: Member, statements: Iterable[Statement], fixed: Seq[Member], box: isl.Set
    ) -> tuple[Side, isl.Set, ir.Expr]:
        """A loop's range over a box, within one iteration of the `fixed` loops; the condition that it is
        within that; and whether the range means anything."""
        space = self.space
        values = joined(
            space.exists(
                self.domains[s].intersect(box),
                [space.counter(r) for r in self.paths[s] if r not in (member, *fixed)],
            )
            for s in statements
            if member in self.paths[s]
        )
        return *space.side(values, member), space.possible(values, [space.counter(member)])

    def template(
        self, statement: Statement, housed: Container[Reference]
    ) -> tuple[ir.Block, dict[ir.Var, Reference]]:
        """A statement's code in the loops' counters, with a variable for each reference that is `housed`."""
        found = [r for r in self.references[statement] if r in housed]
        places: dict[ir.Expr, ir.Var] = {
            ir.Load(r.array, r.index): ir.Var(r.array.name, r.array.type) for r in found
        }
        body = substitute(relocated(self.bodies[statement], places.get), self.counters[statement])
        return body, dict(zip(places.values(), found, strict=True))

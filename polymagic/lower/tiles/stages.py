"""Cuts the loops that a kernel's threads run into stages, each of which has a bounded footprint."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Iterator, Mapping, Set
from collections.abc import Sequence as Seq
from dataclasses import dataclass, field, replace

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import rewrite, substitute
from polymagic.lower.spread import straightened
from polymagic.lower.tiles.references import Element, Group, Reference, groups, references
from polymagic.lower.tiles.space import Space, admit, joined
from polymagic.schedule.tree import Band, Leaf, OneThread, Row, Sequence, Tree, bands, members, sequence
from polymagic.scop.boxes import Side
from polymagic.scop.model import Statement

# A loop that is never longer than this is not cut into strips.
SHORT = 16


@dataclass(eq=False)
class Stage:
    """A block runs `tree` for one strip of each of `strips` at a time, within one iteration of the rows
    `above`. The rows in `tree` are `short`.

    `groups` may be kept in shared memory, and the elements that are `steady` in a register.
    """

    above: tuple[Row, ...]
    strips: tuple[Row, ...]
    short: dict[Row, int]
    tree: Tree
    groups: list[Group] = field(default_factory=list)
    steady: list[Group] = field(default_factory=list)

    @property
    def rows(self) -> tuple[Row, ...]:
        return (*self.strips, *self.short)


@dataclass(eq=False)
class Loop:
    """A row whose iterations the threads of a block take together, one by one."""

    row: Row
    steps: list[Stage | Loop]


def stages_of(steps: Seq[Stage | Loop]) -> Iterator[Stage]:
    for step in steps:
        yield from (step,) if isinstance(step, Stage) else stages_of(step.steps)


class Outline:
    """The stages of the tree below some `rows`. Unless the iterations of those are `independent`, they
    are a wavefront's. The `accumulators` stay in registers through all stages."""

    def __init__(
        self,
        space: Space,
        rows: Seq[Row],
        tree: Tree,
        bodies: Mapping[Statement, ir.Instance],
        private: Set[ir.Storage],
        independent: bool = True,
    ) -> None:
        self.space, self.rows, self.bodies, self.independent = space, tuple(rows), bodies, independent
        self.paths: dict[Statement, tuple[Row, ...]] = {}
        self._lengths: dict[Row, int] = {}
        # For each short row, its range in the whole launch and the condition that it is within that.
        self.sides: dict[Row, tuple[Side, isl.Set]] = {}
        for row in rows:
            admit(space.side(joined(space.at(s, [row]).params() for s in members(tree)), row)[0])
        self.steps = self._steps(self._prepared(tree, self.rows), self.rows)
        self.stages = list(stages_of(self.steps))
        self.counters = {s: space.source_counters(s, path) for s, path in self.paths.items()}
        self.references = {
            s: [
                r
                for r in references(space, s, bodies[s].body, path, self.counters[s])
                if r.array not in private
            ]
            for s, path in self.paths.items()
        }
        self.domains = {s: space.at(s, path).params().coalesce() for s, path in self.paths.items()}
        inner = [space.counter(row) for path in self.paths.values() for row in path[len(rows) :]]
        self.live = joined(space.exists(domain, inner) for domain in self.domains.values())
        looped = {
            r.element for s, path in self.paths.items() if path != self.rows for r in self.references[s]
        }
        self.accumulators = [
            group
            for group in self._steady(self._all(), inner, self.rows)
            if group.writes and next(iter(group.members)).element in looped
        ]
        for stage in self.stages:
            self._classify(stage)

    def _all(self, tree: Tree | None = None) -> list[Reference]:
        return [r for s in (members(tree) if tree else self.paths) for r in self.references[s]]

    def _prepared(self, tree: Tree, path: tuple[Row, ...]) -> Tree:
        """With one row to a band, and sheared where that lets neighbouring threads share their ranges."""
        match tree:
            case Sequence(parts):
                return sequence(self._prepared(part, path) for part in parts)
            case OneThread(child) | Band((), child):
                return self._prepared(child, path)
            case Band((first, *others), child):
                domains = {s: self.space.domains[s] for s in members(tree)}
                row = replace(straightened(domains, self.rows, first, evenly=True))
                values = joined(self.space.at(s, [row]).params() for s in domains)
                side, shadow = self.space.side(values, row)
                admit(side)
                if side.most and side.most <= SHORT:
                    self._lengths[row], self.sides[row] = side.most, (side, shadow)
                return Band((row,), self._prepared(Band(tuple(others), child), (*path, row)))
        assert isinstance(tree, Leaf)
        self.paths[tree.statement] = path
        return tree

    def _is_short(self, tree: Tree) -> bool:
        return all(band.rows[0] in self._lengths for band in bands(tree))

    def _stage(self, above: Seq[Row], strips: Seq[Row], tree: Tree) -> Stage:
        short = {row: self._lengths[row] for band in bands(tree) for row in band.rows}
        return Stage(tuple(above), tuple(strips), short, tree)

    def _steps(self, tree: Tree, above: tuple[Row, ...]) -> list[Stage | Loop]:
        steps: list[Stage | Loop] = []
        parts = tree.parts if isinstance(tree, Sequence) else (tree,)
        for short, group in itertools.groupby(parts, self._is_short):
            run = list(group)
            steps += [self._stage(above, (), sequence(run))] if short else [self._long(b, above) for b in run]
        return steps

    def _long(self, band: Tree, above: tuple[Row, ...]) -> Stage | Loop:
        assert isinstance(band, Band)
        if self._is_short(inner := band.child):
            return self._stage(above, band.rows, inner)
        if isinstance(inner, Band) and self._is_short(inner.child):
            return self._stage(above, (*band.rows, *inner.rows), inner.child)
        return Loop(band.rows[0], self._steps(inner, (*above, *band.rows)))

    def _is_apart(self, group: Group, others: Seq[Reference], depth: int) -> bool:
        # What one of several independent iterations writes, no other touches.
        depth *= self.independent
        return not any(
            m.meets(other, depth) for other in others if other not in group.members for m in group.members
        )

    def _steady(self, found: Seq[Reference], inner: Seq[ir.Var], above: Seq[Row]) -> list[Group]:
        """A group for each element that no inner row moves, and that has no other name."""
        same: dict[Element, list[Reference]] = {}
        for reference in found:
            if reference.regular and self.independent and not reference.follows(inner):
                same.setdefault(reference.element, []).append(reference)
        tiled = {self.space.counter(row) for row in self.rows}
        alone = (groups(each, tiled) for each in same.values())
        return [each[0] for each in alone if len(each) == 1 and self._is_apart(each[0], found, len(above))]

    def _classify(self, stage: Stage) -> None:
        found = [r for r in self._all(stage.tree) if all(r not in each.members for each in self.accumulators)]
        inner = [self.space.counter(row) for row in stage.rows]
        varying = [*map(self.space.counter, self.rows), *inner]
        stage.steady = [
            group
            for group in self._steady(found, inner, stage.above)
            if stage.rows or any(member.certain for member in group.members)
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
        return group.writes or not self._is_apart(group, self._all(), len(self.rows))

    def writes_any(self, found: Seq[Reference]) -> bool:
        """As `is_written`, for the references to one element."""
        return any(own.meets(other, len(self.rows)) for own in found for other in self._all())

    def range(
        self, row: Row, statements: Iterable[Statement], fixed: Seq[Row], box: isl.Set
    ) -> tuple[Side, isl.Set, ir.Expr]:
        """A row's range over a box, within one iteration of the `fixed` rows; the condition that it is
        within that; and whether the range means anything."""
        space = self.space
        values = joined(
            space.exists(
                self.domains[s].intersect(box),
                [space.counter(r) for r in self.paths[s] if r not in (row, *fixed)],
            )
            for s in statements
            if row in self.paths[s]
        )
        return *space.side(values, row), space.possible(values, [space.counter(row)])

    def template(
        self, statement: Statement, housed: Container[Reference]
    ) -> tuple[ir.Block, dict[ir.Var, Reference]]:
        """Its code in terms of the rows' counters, with a variable for each reference that is `housed`."""
        found = [r for r in self.references[statement] if r in housed]
        places = {(r.array, r.index): ir.Var(r.array.name, r.array.type) for r in found}

        def rule(node: ir.Node) -> ir.Node:
            if isinstance(node, ir.Load | ir.Store) and (var := places.get((node.array, node.index))):
                return var if isinstance(node, ir.Load) else ir.Assign(var, node.value, node.span)
            return node

        body = substitute(rewrite(self.bodies[statement].body, rule), self.counters[statement])
        return body, dict(zip(places.values(), found, strict=True))


def placed(body: ir.Block, values: Mapping[ir.Var, ir.Expr]) -> ir.Block:
    """Replace variables, by others or by elements, where they are assigned too."""

    def rule(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Assign) and isinstance(place := values.get(node.var), ir.Var | ir.Load):
            if isinstance(place, ir.Load):
                return ir.Store(place.array, place.index, node.value, node.span, checked=False)
            return ir.Assign(place, node.value, node.span)
        return values.get(node, node) if isinstance(node, ir.Var) else node

    return rewrite(body, rule)

"""Places in a schedule tree, each with the dependences that the loops around it have not yet ordered."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from polymagic.ir import nodes as ir
from polymagic.schedule.brief import is_unrolled
from polymagic.schedule.tree import Loop, Member, Private, Tree, chain, children, promoted, restricted
from polymagic.scop.budget import memoised
from polymagic.scop.model import Dependence, Reduction, Scop, Statement
from polymagic.scop.reductions import shared_by


@memoised
def is_level(d: Dependence, member: Member) -> bool:
    """Whether both ends of a dependence are always in the same iteration of a loop."""
    if member.tiled and is_level(d, member.tiled):
        return True
    return bool(d.relation.is_subset(member.of[d.source].eq_map(member.of[d.sink])))


@memoised
def is_forward(d: Dependence, member: Member) -> bool:
    """Whether a dependence never runs backwards along a loop."""
    if (parts := (member.tiled,) if member.tiled else member.terms) and all(is_forward(d, m) for m in parts):
        return True
    return is_level(d, member) or bool(d.relation.is_disjoint(member.of[d.source].gt_map(member.of[d.sink])))


@memoised
def _within(d: Dependence, member: Member) -> Dependence | None:
    if member.terms and all(is_forward(d, term) for term in member.terms):
        return next(iter(within([d], member.terms)), None)
    if is_level(d, member):
        return d
    relation = d.relation.intersect(member.of[d.source].eq_map(member.of[d.sink]))
    return None if relation.is_empty() else replace(d, relation=relation)


def within(dependences: Iterable[Dependence], members: Iterable[Member]) -> tuple[Dependence, ...]:
    """What is left of some dependences within one iteration of these loops."""
    for member in members:
        dependences = [left for d in dependences if (left := _within(d, member))]
    return tuple(dependences)


def among(dependences: Iterable[Dependence], statements: Iterable[Statement]) -> tuple[Dependence, ...]:
    own = set(statements)
    return tuple(d for d in dependences if d.source in own and d.sink in own)


@dataclass(frozen=True, eq=False)
class Node:
    """A subtree within one iteration of the `outer` loops, with the dependences that stay within that."""

    scop: Scop
    tree: Tree
    dependences: tuple[Dependence, ...]
    outer: tuple[Member, ...] = ()

    @property
    def statements(self) -> tuple[Statement, ...]:
        return self.tree.statements

    @property
    def loop(self) -> Loop:
        assert isinstance(self.tree, Loop)
        return self.tree

    @functools.cached_property
    def children(self) -> list[Node]:
        if not isinstance(loop := self.tree, Loop):
            return [self.holding(child) for child in children(self.tree)]
        # Balanced tiles move with the sizes, so nothing inside may count on where they end.
        left = self.dependences if loop.directives.balance else within(self.dependences, [loop.member])
        return [Node(self.scop, loop.child, left, (*self.outer, loop.member))]

    def holding(self, tree: Tree) -> Node:
        """This place with another schedule of some of its statements."""
        return Node(self.scop, tree, among(self.dependences, tree.statements), self.outer)

    def only(self, statements: Collection[Statement]) -> Node:
        return self.holding(restricted(self.tree, statements))

    def below(self, depth: int) -> Node:
        """The place inside so many of its perfectly nested loops."""
        return self.children[0].below(depth - 1) if depth else self

    def descendants(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.descendants()

    def permits(self, member: Member) -> bool:
        """Whether a loop could be the outermost here."""
        return all(is_forward(d, member) for d in self.dependences)

    def is_parallel(self, member: Member) -> bool:
        """Whether no dependence joins two iterations of a loop, if that were the outermost here."""
        return all(is_level(d, member) for d in self.dependences)

    def is_free(self, member: Member) -> bool:
        """Whether threads can share a loop's iterations, each with its own part of the `reductions`."""
        return all(d.storage in self.reductions or is_level(d, member) for d in self.dependences)

    @functools.cached_property
    def shared(self) -> list[Loop]:
        """The loops from here on that are directed to be parallel."""
        return list(itertools.takewhile(lambda loop: loop.directives.parallel, chain(self.tree)))

    @functools.cached_property
    def reductions(self) -> dict[ir.Storage, Reduction]:
        """The totals that `reduce` has named, and that order the iterations of the `shared` loops."""
        named = {storage for _, (storage, _) in promoted(self.tree, "reduce")} if self.shared else set()
        members = [loop.member.tiled or loop.member for loop in self.shared]
        return {
            storage: reduction
            for storage, reduction in (
                shared_by(self.statements, self.scop.fast_math) if named else {}
            ).items()
            if storage in named and storage not in self.scop.private
            if any(d.storage is storage and not is_level(d, m) for d in self.dependences for m in members)
        }

    @functools.cached_property
    def band(self) -> Band:
        """The longest run of loops from here on that may be nested in any order."""
        if self.shared:
            return Band(self, len(self.shared))
        found = chain(self.tree)

        def belongs(loop: Loop) -> bool:
            alike = not loop.directives.parallel and loop.member.is_phase == found[0].member.is_phase
            return alike and not is_unrolled(loop) and self.permits(loop.member)

        return Band(self, len(found[:1]) + len(list(itertools.takewhile(belongs, found[1:]))))

    @functools.cached_property
    def has_parallelism(self) -> bool:
        """Whether some band here or below can be spread over threads, if only as a wavefront."""
        if is_unrolled(self.tree):
            return False
        if isinstance(self.tree, Loop):
            return bool(self.band.free) or self.band.width > 1 or self.band.inside.has_parallelism
        return not isinstance(self.tree, Private) and any(child.has_parallelism for child in self.children)


@dataclass(frozen=True, eq=False)
class Band:
    """The first `width` loops at a node, which are permutable."""

    node: Node
    width: int

    @property
    def members(self) -> list[Member]:
        return [loop.member for loop in chain(self.node.tree)[: self.width]]

    @property
    def statements(self) -> tuple[Statement, ...]:
        return self.node.statements

    @functools.cached_property
    def free(self) -> list[Member]:
        return list(filter(self.node.is_free, self.members))

    @property
    def sequential(self) -> list[Member]:
        return [member for member in self.members if member not in self.free]

    @property
    def inside(self) -> Node:
        return self.node.below(self.width)

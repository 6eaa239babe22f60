"""The schedule tree: loops, sequences and statements, with the directives that say how each loop runs.

Unlike isl's trees these are plain values, so a step can rearrange them freely.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from collections.abc import Sequence as Seq
from dataclasses import dataclass, field, replace

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.scop.affine import number
from polymagic.scop.model import IN, Scop, Statement, Unit, items

# A variable or an array, and the subscripts with which a statement refers to it.
Referent = tuple[ir.Storage, tuple[ir.Expr, ...]]


@dataclass(frozen=True, eq=False)
class Member:
    """A band member: a loop's counter, as a function `of` each statement's instances.

    `labels` has what steps call it around each statement, the most exact name first. It may count the tiles
    of some `size` of a `tiled` member, be the sum of a wavefront's `terms`, or count the phases of a split.
    """

    name: str
    of: Mapping[Statement, isl.PwAff]
    labels: Mapping[Statement, tuple[str, ...]] = field(default_factory=dict)
    source: ir.SourceLoop | None = None
    tiled: Member | None = None
    size: int = 1
    terms: tuple[Member, ...] = ()
    is_phase: bool = False

    def follows(self, statement: Statement, depth: int) -> bool:
        """Whether it changes with one of a statement's own counters."""
        return any(aff.involves_dims(IN, depth, 1) for _, aff in self.of[statement].get_pieces())

    def counters(self, statement: Statement) -> set[ir.Var]:
        """Those of a statement's own counters that it changes with."""
        return {counter for d, counter in enumerate(statement.counters) if self.follows(statement, d)}

    def length(self, statements: Iterable[Statement]) -> float:
        """The most values that it has for any one of these statements, whatever the parameters."""
        values = (isl.Map.from_pw_aff(self.of[s]).intersect_domain(s.domain).range() for s in statements)
        spans = (each.dim_max_val(0).sub(each.dim_min_val(0)) for each in values)
        return max(span.to_python() + 1 if span.is_int() else math.inf for span in spans)

    def counting(self, of: Mapping[Statement, isl.PwAff]) -> Member:
        """The same loop with another counter."""
        return Member(self.name, of, self.labels, self.source)

    def derived(self, suffix: str, of: Mapping[Statement, isl.PwAff]) -> Member:
        """A new loop that is named after this one."""
        labels = {s: tuple(f"{label}_{suffix}" for label in own) for s, own in self.labels.items()}
        return Member(f"{self.name}_{suffix}", of, labels, self.source)

    def tiles(self, size: int) -> Member:
        of = {s: f.scale_down_val(number(size)).floor() for s, f in self.of.items()}
        return replace(self.derived("tile", of), tiled=self, size=size)

    def is_like(self, other: Member | None, statements: Iterable[Statement]) -> bool:
        """Whether the two are one loop for these statements, which they stay when it is fused."""
        return other is not None and all(self.of[s] is other.of.get(s) for s in statements)


@dataclass(frozen=True)
class Directives:
    """How a loop runs. Each field is set by the step of its name, and `tile` by `blocks.absorbed`."""

    parallel: bool = False
    unroll: int | None = None
    tile: int = 0
    # On a CPU. A `vectorize` of 0 leaves the number of lanes to LLVM.
    balance: int = 0
    grain: int = 0
    vectorize: int | None = None
    unroll_jam: int = 0
    ahead: int = 0
    panel: int = 0
    time_tile: int = 0
    # On a GPU.
    bind: str = ""
    block: int = 0
    per_thread: int = 0
    adjacent: int = 0
    copiers: int = 0
    double_buffer: bool = False
    occupy: int = 0
    shrink: int = 0
    spread: int = 0
    teams: int = 0
    slices: int = 0
    persist: int = 0
    at_least: int = 0
    at_most: int = 0

    @property
    def jam(self) -> ir.Jam | None:
        if self.vectorize is not None:
            return ir.Jam(self.vectorize, vector=True)
        return ir.Jam(self.unroll_jam, vector=False) if self.unroll_jam else None


class _Parent:
    @functools.cached_property
    def statements(self) -> tuple[Statement, ...]:
        assert isinstance(self, Loop | Sequence | Private)
        return tuple(s for child in children(self) for s in child.statements)


@dataclass(frozen=True, eq=False)
class Loop(_Parent):
    """One loop around a subtree. The last two fields are facts that the lowering passes on to its `For`."""

    member: Member
    child: Tree
    directives: Directives = Directives()
    independent: bool = False
    bounded: bool = False

    @property
    def label(self) -> str:
        return self.member.labels[self.statements[0]][0]

    @functools.cached_property
    def length(self) -> float:
        """The most iterations that it has, whatever the parameters."""
        return self.member.length(self.statements)


@dataclass(frozen=True, eq=False)
class Sequence(_Parent):
    parts: tuple[Tree, ...]


@dataclass(frozen=True, eq=False)
class Private(_Parent):
    """Statements that share private storage. They stay in one thread, and no loop moves in or out."""

    child: Tree
    unit: Unit


@dataclass(frozen=True, eq=False)
class Leaf:
    """A statement. `promotions` has the step, such as "stage", that gives some referents other storage.

    `snapshots` has the copy that some others read.
    """

    statement: Statement
    promotions: Mapping[Referent, str] = field(default_factory=dict)
    snapshots: Mapping[Referent, ir.Array] = field(default_factory=dict)

    @property
    def statements(self) -> tuple[Statement, ...]:
        return (self.statement,)


Tree = Loop | Sequence | Private | Leaf


def children(tree: Tree) -> tuple[Tree, ...]:
    if isinstance(tree, Sequence):
        return tree.parts
    return () if isinstance(tree, Leaf) else (tree.child,)


def with_children(tree: Tree, new: Iterable[Tree]) -> Tree:
    if isinstance(tree, Leaf):
        return tree
    joined = sequence(new)
    if isinstance(tree, Sequence):
        return joined
    return tree if joined is tree.child else replace(tree, child=joined)


def parts(tree: Tree) -> tuple[Tree, ...]:
    return tree.parts if isinstance(tree, Sequence) else (tree,)


def sequence(trees: Iterable[Tree]) -> Tree:
    flat = tuple(part for tree in trees for part in parts(tree))
    return flat[0] if len(flat) == 1 else Sequence(flat)


def nested(around: Seq[Loop], child: Tree) -> Tree:
    for loop in reversed(around):
        child = replace(loop, child=child)
    return child


def chain(tree: Tree) -> list[Loop]:
    """The perfectly nested loops at the top of a tree."""
    return [tree, *chain(tree.child)] if isinstance(tree, Loop) else []


def subtrees(tree: Tree) -> Iterator[Tree]:
    yield tree
    for child in children(tree):
        yield from subtrees(child)


def weight(tree: Tree, cost: Callable[[Statement], float], trips: Callable[[Loop], float]) -> float:
    """The sum of each statement's cost times the trips of the loops around it."""
    if isinstance(tree, Leaf):
        return cost(tree.statement)
    inside = sum(weight(child, cost, trips) for child in children(tree))
    # Asking isl for a loop's length is slow.
    return max(1, inside) * trips(tree) if isinstance(tree, Loop) and inside < math.inf else inside


def loops(tree: Tree) -> list[Loop]:
    return [each for each in subtrees(tree) if isinstance(each, Loop)]


def promoted(tree: Tree, verb: str) -> list[tuple[Statement, Referent]]:
    """The references that a step of this kind has named."""
    leaves = (each for each in subtrees(tree) if isinstance(each, Leaf))
    return [(leaf.statement, key) for leaf in leaves for key, own in leaf.promotions.items() if own == verb]


def restricted(tree: Tree, statements: Collection[Statement]) -> Tree:
    """The schedule of some of a tree's statements."""
    kept = (child for child in children(tree) if any(s in statements for s in child.statements))
    return with_children(tree, (restricted(child, statements) for child in kept))


def spelling(name: str) -> str:
    """A name of the source's as a step can hold it."""
    return re.sub(r"[\s,;()={}#:]", "_", name) or "_"


def as_written(scop: Scop, labels: Mapping[ir.SourceLoop, str]) -> Tree:
    """The source's own loops. One that a front end made has no label, and is named by its depth."""

    def body(statements: Seq[Statement], depth: int) -> Tree:
        def unit_of(item: Seq[Statement]) -> Unit | None:
            ending = (unit for unit in scop.units if unit.loop.depth == depth - 1)
            return next((unit for unit in ending if item[0] in unit.statements), None)

        found: list[Tree] = []
        for unit, group in itertools.groupby(items(statements, depth), unit_of):
            own = sequence(loop_or_leaf(item, depth) for item in group)
            found.append(Private(own, unit) if unit else own)
        return sequence(found)

    def loop_or_leaf(statements: Seq[Statement], depth: int) -> Tree:
        if len(statements[0].loops) == depth:
            return Leaf(statements[0])
        counter, source = statements[0].loops[depth].counter, statements[0].loops[depth].source
        if source and source in labels:
            names: tuple[str, ...] = labels[source], spelling(source.name)
        else:
            names = (f"_{spelling(counter.name)}{depth}",)
        of = {s: s.dimension(depth) for s in statements}
        return Loop(Member(counter.name, of, dict.fromkeys(of, names), source), body(statements, depth + 1))

    return body(scop.statements, 0)

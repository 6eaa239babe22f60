"""Schedule trees. Unlike isl's they are plain values, so a band's rows can be reordered."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.scop.affine import number
from polymagic.scop.model import IN, Dependence, Statement
from polymagic.scop.native import Native
from polymagic.scop.reductions import Reduction


@dataclass(frozen=True)
class Wish:
    """What the user asks of a loop: its `tile`, a block's `threads` along it, their `points`, and its `axis`.

    Loops that are `in_order` take the axes from the innermost outwards. A size of 0 is left open.
    """

    tile: int = 0
    threads: int = 0
    points: int = 0
    axis: int | None = None
    in_order: bool = False


@dataclass(frozen=True, eq=False)
class Row:
    """One loop: its counter as a function of each statement's instances.

    It is `parallel` if no dependence that enters its band joins two of its iterations, and it
    `reduces` if only those through the band's reductions do. The later fields pass on to the `For` that
    is generated, and an `atomic` row gives just one such loop. It `is_tile` if the user made it so.
    """

    name: str
    of: Mapping[Statement, isl.PwAff]
    source: ir.SourceLoop | None = None
    parallel: bool = False
    bounded: bool = False
    jam: ir.Jam | None = None
    atomic: bool = False
    reduces: bool = False
    unroll: int | None = None
    wish: Wish = Wish()
    is_tile: bool = False

    @property
    def is_free(self) -> bool:
        """Whether threads can share its iterations."""
        return self.parallel or self.reduces

    def follows(self, statement: Statement, depth: int) -> bool:
        """Whether it changes with one of a statement's own counters."""
        return any(aff.involves_dims(IN, depth, 1) for _, aff in self.of[statement].get_pieces())

    def length(self, statements: Iterable[Statement]) -> float:
        """The most values that it has for any one of them, whatever the parameters."""
        values = (isl.Map.from_pw_aff(self.of[s]).intersect_domain(s.domain).range() for s in statements)
        spans = (each.dim_max_val(0).sub(each.dim_min_val(0)) for each in values)
        return max(span.to_python() + 1 if span.is_int() else math.inf for span in spans)

    def tiles(self, size: int) -> Row:
        of = {s: f.scale_down_val(number(size)).floor() for s, f in self.of.items()}
        return Row(f"{self.name}_tile", of, self.source, self.parallel, atomic=True)


@dataclass(frozen=True, eq=False)
class Band:
    """Rows that may be nested in any order, and the dependences that no outer row has ordered.

    Where rows are shared among threads, each needs its own part of the `reductions`.
    """

    rows: tuple[Row, ...]
    child: Tree
    dependences: tuple[Dependence, ...] = ()
    reductions: Mapping[ir.Storage, Reduction] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Sequence:
    parts: tuple[Tree, ...]


@dataclass(frozen=True, eq=False)
class OneThread:
    """Statements that share private storage: no loop below here may be spread over threads."""

    child: Tree


@dataclass(frozen=True, eq=False)
class Leaf:
    statement: Statement


@dataclass(frozen=True, eq=False)
class Handoff:
    """Statements whose code a mapping writes itself, once for each iteration of the rows above.

    `write` gets a `Native` that knows those iterations' counters by their `names`.
    """

    domain: isl.Set
    names: tuple[str, ...]
    write: Callable[[Native], ir.Block]


Tree = Band | Sequence | OneThread | Leaf | Handoff


def sequence(parts: Iterable[Tree]) -> Tree:
    flat = [inner for part in parts for inner in (part.parts if isinstance(part, Sequence) else (part,))]
    return flat[0] if len(flat) == 1 else Sequence(tuple(flat))


def children(tree: Tree) -> tuple[Tree, ...]:
    return (
        tree.parts
        if isinstance(tree, Sequence)
        else (tree.child,)
        if isinstance(tree, Band | OneThread)
        else ()
    )


def members(tree: Tree) -> list[Statement]:
    return (
        [tree.statement]
        if isinstance(tree, Leaf)
        else [s for child in children(tree) for s in members(child)]
    )


def bands(tree: Tree) -> list[Band]:
    below = [band for child in children(tree) for band in bands(child)]
    return [tree, *below] if isinstance(tree, Band) else below


def has_long_loops(tree: Tree) -> bool:
    """Whether it has more than a few iterations that are known beforehand, and will be unrolled."""

    def most(tree: Tree) -> float:
        own = (row.length(members(tree)) for row in tree.rows) if isinstance(tree, Band) else ()
        return math.prod(own) * max(map(most, children(tree)), default=1)

    return most(tree) > ir.BRIEF


def among(dependences: Iterable[Dependence], statements: Collection[Statement]) -> tuple[Dependence, ...]:
    return tuple(d for d in dependences if d.source in statements and d.sink in statements)


def restrict(tree: Tree, statements: Collection[Statement]) -> Tree:
    """The schedule of some of a tree's statements."""
    match tree:
        case Band():
            return Band(tree.rows, restrict(tree.child, statements), among(tree.dependences, statements))
        case OneThread(child):
            return OneThread(restrict(child, statements))
        case Sequence(parts):
            return sequence(
                restrict(p, statements) for p in parts if any(s in statements for s in members(p))
            )
    return tree


def glued(tree: Tree) -> list[list[Statement]]:
    """The groups of statements that must not be distributed by the loops above this tree."""
    return (
        [members(tree)]
        if isinstance(tree, OneThread)
        else [g for child in children(tree) for g in glued(child)]
    )


def with_rows(rows: Iterable[Row], dependences: Iterable[Dependence]) -> tuple[Row, ...]:
    """The rows, with `parallel` worked out for these dependences."""
    return tuple(replace(row, parallel=all(map(_level(row), dependences))) for row in rows)


def _level(row: Row) -> Callable[[Dependence], bool]:
    return lambda d: bool(d.relation.is_subset(row.of[d.source].eq_map(row.of[d.sink])))


def respects(row: Row, dependences: Iterable[Dependence]) -> bool:
    """Whether no dependence runs backwards along a row."""
    return all(d.relation.is_disjoint(row.of[d.source].gt_map(row.of[d.sink])) for d in dependences)


def remaining(dependences: Iterable[Dependence], rows: Iterable[Row]) -> tuple[Dependence, ...]:
    """The dependences that stay within one iteration of these rows."""
    left = []
    for d in dependences:
        relation = d.relation
        for row in rows:
            if not row.parallel:
                relation = relation.intersect(row.of[d.source].eq_map(row.of[d.sink]))
        if not relation.is_empty():
            left.append(replace(d, relation=relation))
    return tuple(left)


def describe(tree: Tree) -> str:
    if isinstance(tree, Band):
        lines = [
            f"{'parallel' if row.parallel else 'reduce' if row.reduces else 'for'} {row.name}: "
            + "; ".join(str(row.of[s]).partition("{ ")[2].removesuffix(" }") for s in members(tree))
            for row in tree.rows
        ]
        head = "\n".join(f"| {line}" for line in lines) if len(lines) > 1 else lines[0]
    elif isinstance(tree, OneThread):
        head = "in one thread"
    else:
        return tree.statement.name if isinstance(tree, Leaf) else "\n".join(map(describe, children(tree)))
    return f"{head}\n{textwrap.indent(describe(tree.child), '    ')}"

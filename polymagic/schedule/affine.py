"""The step `affine`: any order of a nest's instances, given as an isl map from each to its time."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from collections.abc import Sequence as Seq
from dataclasses import replace

import islpy as isl

from polymagic.schedule.strip_mining import tiled_by
from polymagic.schedule.transformations import Argument, Entangled, Inapplicable
from polymagic.schedule.tree import (
    Directives,
    Loop,
    Member,
    Private,
    Sequence,
    Tree,
    chain,
    loops,
    parts,
    restricted,
    sequence,
    subtrees,
)
from polymagic.scop.dependences import maps
from polymagic.scop.model import IN, OUT, PARAM, Statement, iterations, tuple_of, union

# For each statement, the coordinates of an instance's time, the most significant first.
Times = Mapping[Statement, Seq[isl.PwAff]]


def written(times: Times) -> str:
    """The text that the step takes."""
    pieces = (tuple_of(isl.Set.universe(s.domain.get_space()), own) for s, own in times.items())
    return "{ " + "; ".join(str(piece).partition("{ ")[2].removesuffix(" }") for piece in pieces) + " }"


def affine(tree: Tree, arguments: Seq[Argument]) -> Tree:
    """The statements that have times run in that order, in the place of the first of them."""
    times = _read(arguments[0].value, tree.statements)
    timed = [part for part in parts(tree) if any(s in times for s in part.statements)]
    old = sequence(timed)
    if not times or len(old.statements) > len(times):
        raise Inapplicable("a time for every statement of the loops that it replaces")
    for private in (each for each in subtrees(old) if isinstance(each, Private)):
        depth = private.unit.loop.depth + 1
        own = (
            iterations(s, depth).reverse().apply_range(tuple_of(s.domain, times[s]))
            for s in private.statements
        )
        if not union(own).is_single_valued():
            raise Entangled(private.unit)
    kept = (part for part in parts(tree) if part not in timed[1:])
    return sequence(_ordered(old, times, 0) if part is timed[0] else part for part in kept)


def _read(text: str, statements: Seq[Statement]) -> Times:
    named, times = {s.name: s for s in statements}, {}
    sets = (each for s in statements for each in (s.domain, *(access.relation for access in s.accesses)))
    parameters = dict.fromkeys(name for each in sets for name in each.get_var_names(PARAM))
    try:
        found = maps(isl.UnionMap(f"[{', '.join(parameters)}] -> {text}"))
    except isl.Error:
        raise Inapplicable('a map in isl\'s notation, as `code("schedule")` shows them') from None
    for each in found:
        s = named.get(each.get_tuple_name(IN))
        if s is None or s in times or each.dim(IN) != len(s.loops):
            raise Inapplicable(f"one time for each statement of {', '.join(named)}, from all its counters")
        if not (each.is_single_valued() and s.domain.is_subset(each.domain())):
            raise Inapplicable(f"exactly one time for each instance of {s.name}")
        function = isl.PwMultiAff.from_map(each)
        times[s] = [function.get_pw_aff(d) for d in range(each.dim(OUT))]
    return times


def _constant(function: isl.PwAff) -> int | None:
    (_, first), *others = function.get_pieces()
    return None if others or not first.is_cst() else int(first.get_constant_val().to_python())


def _ordered(old: Tree, times: Times, level: int) -> Tree:
    """Build the tree that runs statements in the order of their times, from a level on.

    A coordinate that is constant for each statement is a sequence, and any other is a loop.
    """
    statements = old.statements
    if len(lengths := {len(times[s]) > level for s in statements}) > 1:
        raise Inapplicable("times of the same length for statements that no constant tells apart")
    if not lengths.pop():
        return _still_needed(old, times)
    places = {s: _constant(times[s][level]) for s in statements}
    if None not in places.values():
        groups = itertools.groupby(sorted(statements, key=lambda s: places[s] or 0), places.__getitem__)
        return sequence(_ordered(restricted(old, set(group)), times, level + 1) for _, group in groups)
    if tiled := _as_tiles(old, times, level):
        return tiled
    member = Member(
        "step", {s: times[s][level] for s in statements}, dict.fromkeys(statements, (f"c{level}",))
    )
    directives = Directives()
    # It takes its name, and what the user asked of that, from the innermost loop that it follows.
    deepest = max(statements, key=lambda s: len(s.loops))
    followed = [each.source for each in deepest.loops if member.follows(deepest, each.depth)]
    for loop in loops(restricted(old, [deepest])):
        if followed and loop.member.source is followed[-1]:
            labels = dict.fromkeys(statements, (f"c{level}", *loop.member.labels[deepest]))
            member = replace(member, name=loop.member.name, labels=labels, source=loop.member.source)
            directives = replace(loop.directives, parallel=False)
    return Loop(member, _ordered(old, times, level + 1), directives)


def _as_tiles(old: Tree, times: Times, level: int) -> Tree | None:
    """The tree from a level on, if that coordinate counts the tiles of a loop that is directly inside."""
    length = min(len(times[s]) for s in old.statements)
    tiles, *later = ({s: times[s][d] for s in old.statements} for d in range(level, length))
    if not (found := tiled_by(tiles, later)):
        return None
    position, size, whole = found
    position += level + 1
    inside = _ordered(
        old, {s: [*times[s][:position], f, *times[s][position + 1 :]] for s, f in whole.items()}, level + 1
    )
    for loop in (each for each in chain(inside) if f"c{position}" in each.member.labels[old.statements[0]]):
        member = loop.member.tiles(size)
        return Loop(
            replace(member, labels={s: (f"c{level}", *own) for s, own in member.labels.items()}), inside
        )
    return Loop(Member("step", tiles, dict.fromkeys(tiles, (f"c{level}",))), inside)


def _still_needed(old: Tree, times: Times) -> Tree:
    """The old loops, less those that have one iteration for each time."""
    if isinstance(old, Sequence):
        return sequence(_still_needed(part, times) for part in old.parts)
    if not isinstance(old, Loop):
        return old
    counter = old.member.of
    values = (
        tuple_of(s.domain, times[s]).reverse().apply_range(tuple_of(s.domain, [counter[s]]))
        for s in old.statements
    )
    if union(values).is_single_valued():
        return _still_needed(old.child, times)
    return replace(old, child=_still_needed(old.child, {s: [*times[s], counter[s]] for s in old.statements}))

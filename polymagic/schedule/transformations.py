"""What each step does to a schedule tree.

No function here looks at the dependences. `legality` checks the whole order afterwards, so a new step needs
no proof of its own.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Set
from collections.abc import Sequence as Seq
from dataclasses import dataclass, replace
from typing import Any

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import dense
from polymagic.schedule.tree import (
    Directives,
    Leaf,
    Loop,
    Member,
    Private,
    Referent,
    Tree,
    chain,
    children,
    loops,
    nested,
    parts,
    restricted,
    sequence,
    subtrees,
    with_children,
)
from polymagic.scop.affine import number
from polymagic.scop.model import Statement, Unit


@dataclass(frozen=True)
class Argument:
    """One name of a step with its `value`, and the `loops` or the `references` that it means in a tree.

    `scope` has the statements after the step's `in`.
    """

    value: Any = None
    loops: Set[Loop] = frozenset()
    references: Set[tuple[Statement, Referent]] = frozenset()
    scope: Set[Statement] = frozenset()


class Inapplicable(Exception):
    """The loops do not stand as a step needs. Its text completes "the step needs"."""


class Entangled(Exception):
    """A step would move a loop into or out of the statements that share private storage."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit


def at_each(tree: Tree, arguments: Seq[Argument], change: Callable[[Loop, Any], Tree]) -> Tree:
    """Change every loop that is named, innermost first. `change` gets the loop and its name's value."""
    new = with_children(tree, (at_each(child, arguments, change) for child in children(tree)))
    for argument in arguments:
        if tree in argument.loops and isinstance(new, Loop):
            new = change(new, argument.value)
    return new


def _at_outermost(tree: Tree, named: Collection[Loop], change: Callable[[Loop], Tree]) -> Tree:
    if isinstance(tree, Loop) and tree in named:
        return change(tree)
    return with_children(tree, (_at_outermost(child, named, change) for child in children(tree)))


def _named(arguments: Seq[Argument]) -> set[Loop]:
    return {loop for argument in arguments for loop in argument.loops}


def _around(loop: Loop, candidates: Collection[Loop]) -> Loop | None:
    return next((outer for outer in candidates if loop in loops(outer.child)), None)


def _perfect_nests(loop: Loop, named: Collection[Loop]) -> Iterator[tuple[list[Loop], Tree]]:
    """Distribute a loop until the named ones inside are perfectly nested. Gives each nest and its body."""

    def leads_there(tree: Tree) -> bool:
        return isinstance(tree, Loop) and (tree in named or any(map(leads_there, parts(tree.child))))

    for leads, group in itertools.groupby(parts(loop.child), leads_there):
        if not leads:
            yield [loop], sequence(group)
            continue
        for inner in group:
            assert isinstance(inner, Loop)
            yield from (([loop, *rest], body) for rest, body in _perfect_nests(inner, named))


def _distinct(member: Member, tree: Tree, statements: Seq[Statement]) -> Member:
    """Number a new loop if one around the same statement has its name: `i_tile2` for `i_tile`."""
    taken = {(s, name) for loop in loops(tree) for s in loop.statements for name in loop.member.labels[s]}
    for suffix in ("", *map(str, range(2, len(taken) + 3))):
        labels = {s: tuple(name + suffix for name in member.labels[s]) for s in statements}
        if not any((s, own[0]) in taken for s, own in labels.items()):
            break
    return replace(member, labels=labels)


def direct(verb: str, default: Any = True) -> Callable[[Tree, Seq[Argument]], Tree]:
    """The step that sets the directive of this name, to `default` if no value is given."""

    def change(loop: Loop, value: Any) -> Loop:
        return replace(
            loop, directives=replace(loop.directives, **{verb: default if value is None else value})
        )

    return lambda tree, arguments: at_each(tree, arguments, change)


def promote(verb: str) -> Callable[[Tree, Seq[Argument]], Tree]:
    """The step that marks the named references for this kind of promotion."""

    def marked(tree: Tree, arguments: Seq[Argument]) -> Tree:
        if not isinstance(tree, Leaf):
            return with_children(tree, (marked(child, arguments) for child in children(tree)))
        own = {key: verb for each in arguments for s, key in each.references if s is tree.statement}
        return replace(tree, promotions={**tree.promotions, **own}) if own else tree

    return marked


def snapshot(tree: Tree, arguments: Seq[Argument]) -> Tree:
    """Give each named array one copy, for those of its named references that only read."""
    leaves = [each for each in subtrees(tree) if isinstance(each, Leaf)]
    copies = {array: copy for leaf in leaves for (array, _), copy in leaf.snapshots.items()}

    def marked(tree: Tree) -> Tree:
        if not isinstance(tree, Leaf):
            return with_children(tree, map(marked, children(tree)))
        own, written = (
            dict(tree.snapshots),
            {(a.storage, a.index) for a in tree.statement.accesses if a.write},
        )
        for array, index in ((a.storage, a.index) for a in tree.statement.accesses):
            is_named = any((tree.statement, (array, index)) in each.references for each in arguments)
            if is_named and (array, index) not in written and isinstance(array, ir.Array):
                own[array, index] = copies.setdefault(array, dense(array.name, array.type, array.shape))
        return replace(tree, snapshots=own)

    result = marked(tree)
    if not all(any(array in copies for _, (array, _) in each.references) for each in arguments):
        raise Inapplicable("references that are read and not written")
    return result


def interchange(tree: Tree, arguments: Seq[Argument]) -> Tree:
    first, second = (argument.loops for argument in arguments)

    def partners(loop: Loop) -> set[Loop]:
        return set(loops(loop.child)) & (second if loop in first else first)

    def swapped(loop: Loop) -> Tree:
        others, found = partners(loop), []
        for around, body in _perfect_nests(loop, others):
            for inner in subtrees(body):
                if isinstance(inner, Private) and not others.isdisjoint(loops(inner)):
                    raise Entangled(inner.unit)
            around[0], around[-1] = around[-1], around[0]
            found.append(nested(around, body))
        return sequence(found)

    if not (outer := set(filter(partners, first | second))):
        raise Inapplicable("two loops of which one is inside the other")
    return _at_outermost(tree, outer, swapped)


def skewed(member: Member, by: Member, factor: int) -> Member:
    shifts = {s: by.of[s].scale_val(number(factor)) for s in member.of if s in by.of}
    return member.counting({s: member.of[s].add(shift) for s, shift in shifts.items()})


def skew(tree: Tree, arguments: Seq[Argument]) -> Tree:
    inner, outer = arguments
    pairs = [Argument(by, {loop}) for loop in inner.loops if (by := _around(loop, outer.loops))]
    if not pairs:
        raise Inapplicable("the second loop to be around the first")
    factor = 1 if outer.value is None else outer.value
    return at_each(tree, pairs, lambda loop, by: replace(loop, member=skewed(loop.member, by.member, factor)))


def reverse(tree: Tree, arguments: Seq[Argument]) -> Tree:
    def negated(loop: Loop, _: None) -> Loop:
        return replace(loop, member=loop.member.counting({s: f.neg() for s, f in loop.member.of.items()}))

    return at_each(tree, arguments, negated)


def _with_outer_loops(tree: Tree, arguments: Seq[Argument], make: Callable[[Loop, Any], Member]) -> Tree:
    """Give each named loop a new one, outside the outermost of them but not outside a `Private`.

    The new loop takes over being parallel.
    """
    values = {loop: argument.value for argument in arguments for loop in argument.loops}

    def cut(loop: Loop) -> Tree:
        found = []
        for around, body in _perfect_nests(loop, values):
            added = []
            for k, each in enumerate(around):
                if each in values:
                    own, new = each.directives, _distinct(make(each, values[each]), tree, each.statements)
                    added.append(Loop(new, body, Directives(parallel=own.parallel)))
                    around[k] = replace(each, directives=replace(own, parallel=False))
            found.append(nested([*added, *around], _at_outermost(body, values, cut)))
        return sequence(found)

    return _at_outermost(tree, values, cut)


def tile(tree: Tree, arguments: Seq[Argument]) -> Tree:
    return _with_outer_loops(tree, arguments, lambda loop, size: loop.member.tiles(size))


def phases(member: Member, pivot: Member) -> Member:
    """0, 1 or 2, as a member's counter is below, at or above the pivot's."""
    of = {}
    for s in (s for s in member.of if s in pivot.of):
        own, point = member.of[s], pivot.of[s]
        of[s] = own.ge_set(point).indicator_function().add(own.gt_set(point).indicator_function()).coalesce()
    return replace(member.derived("phase", of), is_phase=True)


def split(tree: Tree, arguments: Seq[Argument]) -> Tree:
    def at_pivot(loop: Loop, pivots: Set[Loop]) -> Member:
        if not (pivot := _around(loop, pivots - _named(arguments))):
            raise Inapplicable("each pivot to be a loop around the one that is split")
        return phases(loop.member, pivot.member)

    return _with_outer_loops(tree, arguments, at_pivot)


def wave(terms: Seq[Member], statements: Seq[Statement]) -> Member:
    """The sum of some members. If they are permutable, it orders all that any of them does."""
    of = {s: functools.reduce(isl.PwAff.add, (term.of[s] for term in terms)) for s in statements}
    return replace(terms[0].derived("wave", of), name="wave", source=None, terms=tuple(terms))


def wavefront(tree: Tree, arguments: Seq[Argument]) -> Tree:
    def diagonals(first: Loop) -> Tree:
        own = chain(first)[: len(arguments)]
        if len(own) < len(arguments) or any(x not in a.loops for x, a in zip(own, arguments, strict=True)):
            raise Inapplicable("loops that stand directly inside one another, in this order")
        front = wave([loop.member for loop in own], first.statements)
        return Loop(_distinct(front, tree, first.statements), first.child)

    return _at_outermost(tree, arguments[0].loops, diagonals)


def distribute(tree: Tree, arguments: Seq[Argument]) -> Tree:
    """Split loops between the parts of their bodies, or between the scope and the rest.

    Without a scope, a loop that holds only another loop is split where that one can be.
    """
    scope = arguments[0].scope

    def at_every_part(loop: Loop) -> Tree:
        inner = loop.child
        if isinstance(inner, Private) and len(parts(inner.child)) > 1:
            raise Entangled(inner.unit)
        inner = at_every_part(inner) if isinstance(inner, Loop) else inner
        return sequence(replace(loop, child=part) for part in parts(inner))

    def after_the_scope(loop: Loop) -> Tree:
        for inner in subtrees(loop):
            if isinstance(inner, Private) and len({s in scope for s in inner.statements}) > 1:
                raise Entangled(inner.unit)
        rest = set(loop.statements) - scope
        return sequence(restricted(loop, side) for side in (scope, rest)) if rest else loop

    return at_each(tree, arguments, lambda loop, _: after_the_scope(loop) if scope else at_every_part(loop))


def merged(first: Member, before: Seq[Statement], second: Member, after: Seq[Statement]) -> Member:
    """The member that is the first for some statements, and the second for the others."""
    if first is second:
        return first
    owners = dict.fromkeys(before, first) | dict.fromkeys(after, second)
    both = Member(
        first.name,
        {s: owner.of[s] for s, owner in owners.items()},
        {s: owner.labels[s] for s, owner in owners.items()},
        first.source,
    )
    if first.tiled and second.tiled and first.size == second.size:
        return replace(both, tiled=merged(first.tiled, before, second.tiled, after), size=first.size)
    return both


def fuse(tree: Tree, arguments: Seq[Argument]) -> Tree:
    """Named loops that stand side by side become one, in the place of the first."""
    named = _named(arguments)

    def joined(first: Loop, second: Loop) -> Loop:
        member = merged(first.member, first.statements, second.member, second.statements)
        directives = replace(
            first.directives, parallel=first.directives.parallel or second.directives.parallel
        )
        return Loop(member, sequence([first.child, second.child]), directives)

    def fused(tree: Tree) -> Tree:
        found = [child for child in children(tree) if isinstance(child, Loop) and child in named]
        if len(found) < 2:
            return with_children(tree, map(fused, children(tree)))
        both, kept = functools.reduce(joined, found), (each for each in parts(tree) if each not in found[1:])
        return sequence(both if each is found[0] else fused(each) for each in kept)

    if len(loops(result := fused(tree))) == len(loops(tree)):
        raise Inapplicable(
            "loops that stand side by side, with no other loop, call or store between two nests"
        )
    return result

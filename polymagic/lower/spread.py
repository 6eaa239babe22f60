"""Spreading rows over threads: the box of their iterations, and the code for one part of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from collections.abc import Sequence as Seq
from dataclasses import replace

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import TRUE, all_of, named, op
from polymagic.ir.traverse import walk
from polymagic.ir.types import I64
from polymagic.schedule.generate import generate
from polymagic.schedule.images import Domains, holds_for, image, parameter, within
from polymagic.schedule.tree import Handoff, Row, Tree
from polymagic.scop import boxes
from polymagic.scop.model import SET, Statement
from polymagic.scop.native import LARGEST_PARAMETER, Native

# The first iteration of a row, and the one after the last or None for just one.
Part = tuple[ir.Expr, ir.Expr | None]
_SHORT = 6


def _whole(statements: Iterable[Statement]) -> Domains:
    return {s: s.domain for s in statements}


def _slopes(bound: isl.Constraint, count: int) -> list[str]:
    own = bound.get_coefficient_val(SET, count)
    return [str(bound.get_coefficient_val(SET, d).div(own)) for d in range(count)]


def straightened(domains: Domains, rows: Seq[Row], row: Row, evenly: bool = False) -> Row:
    """Shear a row whose both ends move with the earlier ones, or a narrow strip gets a huge box.

    With `evenly`, only if they move alike.
    """
    count = len(rows)
    pieces = image(domains, [*rows, row]).get_basic_sets() if count else []
    for piece in pieces:
        moving = [c for c in piece.get_constraints() if c.involves_dims(SET, 0, count)]
        lower = [c for c in moving if c.is_lower_bound(SET, count) or c.is_equality()]
        lower = [c for c in lower if c.get_coefficient_val(SET, count).abs().is_one()]
        upper = [c for c in moving if c.is_upper_bound(SET, count) or c.is_equality()]
        if lower and any(not evenly or _slopes(c, count) == _slopes(lower[0], count) for c in upper):
            break
    else:
        return row
    of = {}
    for s in domains:
        of[s], sign = row.of[s], lower[0].get_coefficient_val(SET, count)
        for d, earlier in enumerate(rows):
            of[s] = of[s].add(earlier.of[s].scale_val(lower[0].get_coefficient_val(SET, d).mul(sign)))
    return replace(row, of=of)


class Spread:
    """Some rows, within the iteration of the `outer` rows whose `counters` these are.

    `sides` has the box around them, once `setup` has run and if `nonempty` then holds. `domains` are the
    instances, and `context` is what holds of the parameters if there are any.
    """

    def __init__(
        self,
        statements: Seq[Statement],
        outer: Seq[Row],
        rows: Seq[Row],
        known: isl.Set,
        native: Native,
        shear: bool,
    ) -> None:
        self.outer, self.native = tuple(outer), native
        self._names = [f"h{level}" for level in range(len(outer))]
        self.counters = [native[name] for name in self._names]
        self.domains = within(_whole(statements), outer, self._names)
        self.rows: list[Row] = []
        for row in rows:
            self.rows.append(straightened(self.domains, self.rows, row) if shear else row)
        points = image(self.domains, self.rows)
        present = boxes.nonempty(points)
        self.context = present.intersect(known)
        self.setup: list[ir.Stmt] = []
        self.sides = {row: self._short(row, boxes.side(points, d, native)) for d, row in enumerate(self.rows)}
        tests = (op("lt", side.first, side.stop) for side in self.sides.values())
        self.nonempty = all_of([native.holds(present.gist(known)), *tests])

    def _short(self, row: Row, side: boxes.Side) -> boxes.Side:
        """Ends that take some computing are computed once, and not by every thread."""
        first, stop = (
            named(f"{row.name}_{name}", end, self.setup) if len(list(walk(end))) > _SHORT else end
            for name, end in (("first", side.first), ("end", side.stop))
        )
        return replace(side, first=first, stop=stop)

    @classmethod
    def trial(cls, statements: Seq[Statement], outer: Seq[Row], native: Native) -> Spread:
        """With no rows, and for no iteration in particular."""
        for level, row in enumerate(outer):
            native = native.knowing(f"h{level}", ir.Var(row.name, I64), LARGEST_PARAMETER)
        return cls(statements, outer, (), isl.Set("{ : }"), native, shear=False)

    def domains_within(self, depth: int) -> Domains:
        """The instances in this iteration of only the first few outer rows."""
        return within(_whole(self.domains), self.outer[:depth], self._names)

    def code(
        self, tree: Tree, bodies: Mapping[Statement, ir.Instance], parts: Mapping[Row, Part]
    ) -> ir.Block:
        """Run a tree for a part of each side."""
        return self._code(tree, bodies, parts, self.domains, self.context)

    def tile(
        self, tree: Tree, bodies: Mapping[Statement, ir.Instance], parts: Mapping[Row, Part]
    ) -> ir.Block:
        """Run a tree for parts of other rows, which by themselves decide the last of the outer ones."""
        return self._code(tree, bodies, parts, self.domains_within(len(self.outer) - 1), isl.Set("{ : }"))

    def _code(
        self,
        tree: Tree,
        bodies: Mapping[Statement, ir.Instance],
        parts: Mapping[Row, Part],
        domains: Mapping[Statement, isl.Set],
        context: isl.Set,
    ) -> ir.Block:
        native, domains = self.native, dict(domains)
        for d, (row, (start, stop)) in enumerate(parts.items()):
            ends = {f"first{d}": start} | ({} if stop is None else {f"last{d}": op("sub", stop, 1)})
            side = self.sides.get(row) or boxes.side(image(_whole(domains), [row]), 0, native)
            for name, value in ends.items():
                native = native.knowing(name, value, 2 * side.reach + (1 << 20))
                context = context.intersect(holds_for(side.shadow, [name])) if row in self.sides else context
            first, last = min(ends), max(ends)
            context = context.intersect(isl.Set(f"[{', '.join(ends)}] -> {{ : {first} <= {last} }}"))
            for s, domain in domains.items():
                a, b = parameter(first, s.domain), parameter(last, s.domain)
                domains[s] = domain.intersect(a.le_set(row.of[s])).intersect(row.of[s].le_set(b))
        return generate(tree, bodies, native, domains, context.coalesce())


def hand_off(
    statements: Seq[Statement],
    outer: Seq[Row],
    rows: Seq[Row],
    write: Callable[[Spread], ir.Block],
    shear: bool = True,
) -> Handoff:
    """A leaf that stands for these statements below the `outer` rows, whose code `write` gives."""
    domain = image(_whole(statements), outer)

    names = [f"h{level}" for level in range(len(outer))]

    def guarded(native: Native) -> ir.Block:
        known = holds_for(domain, names)
        spread = Spread(statements, outer, rows, known, native, shear)
        code = write(spread)
        return (*spread.setup, *(code if spread.nonempty == TRUE else (ir.If(spread.nonempty, code),)))

    return Handoff(domain, tuple(names), guarded)


def unravel(index: ir.Expr, counts: Seq[ir.Expr]) -> list[ir.Expr]:
    """The coordinates of a position in a box that is numbered in C order."""
    coordinates = []
    for count in reversed(counts[1:]):
        coordinates.append(op("floormod", index, count))
        index = op("floordiv", index, count)
    return [index, *reversed(coordinates)]

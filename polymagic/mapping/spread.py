"""Spreading rows over threads: the box of their iterations, and the code for one part of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from collections.abc import Sequence as Seq
from dataclasses import replace

import islpy as isl

from polymagic.loops import ir
from polymagic.loops.operations import TRUE, all_of, named, op
from polymagic.loops.traverse import walk
from polymagic.model import boxes
from polymagic.model.native import Native
from polymagic.model.nest import PARAM, SET, Statement, tuple_of
from polymagic.schedule.generate import generate
from polymagic.schedule.tree import Handoff, Row, Tree

# The first iteration of a row, and the one after the last or None for just one.
Part = tuple[ir.Expr, ir.Expr | None]
_SHORT = 6


def _parameter(name: str, domain: isl.Set) -> isl.PwAff:
    count = domain.dim(PARAM)
    if (position := domain.find_dim_by_name(PARAM, name)) < 0:
        domain, position = domain.add_dims(PARAM, 1).set_dim_name(PARAM, count, name), count
    return isl.PwAff.var_on_domain(isl.LocalSpace.from_space(domain.get_space()), PARAM, position)


def _image(domains: Mapping[Statement, isl.Set], rows: Seq[Row]) -> isl.Set:
    """The iterations of some rows that have instances, and perhaps a few more."""
    images = []
    for s, domain in domains.items():
        pairs = tuple_of(domain, [row.of[s] for row in rows]).wrap().flatten()
        images.append(pairs.remove_divs().remove_dims(SET, 0, len(s.loops)))
    return boxes.relaxed(functools.reduce(isl.Set.union, images))


def _holds_for(points: isl.Set, names: Iterable[str]) -> isl.Set:
    """That the parameters of these names are one of the points."""
    for d, name in enumerate(names):
        counter = isl.PwAff.var_on_domain(isl.LocalSpace.from_space(points.get_space()), SET, d)
        points = points.intersect(counter.eq_set(_parameter(name, points)))
    return points.params()


def _within(statements: Iterable[Statement], outer: Seq[Row]) -> dict[Statement, isl.Set]:
    """The instances in the iteration `h0`, `h1`, ... of the outer rows."""
    domains = {s: s.domain for s in statements}
    for s in domains:
        for level, row in enumerate(outer):
            domains[s] = domains[s].intersect(row.of[s].eq_set(_parameter(f"h{level}", s.domain)))
    return domains


class Spread:
    """Some rows, within the iteration of the `outer` rows whose `counters` these are.

    `sides` has the box around them, once `setup` has run and if `nonempty` then holds.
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
        self.outer, self._native = tuple(outer), native
        self.counters = [native[f"h{level}"] for level in range(len(outer))]
        self._domains = _within(statements, outer)
        self.rows: list[Row] = []
        for row in rows:
            self.rows.append(self._straightened(row) if shear else row)
        points = _image(self._domains, self.rows)
        present = boxes.nonempty(points)
        self._context = present.intersect(known)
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

    def _straightened(self, row: Row) -> Row:
        """Shear a row whose both ends move with the earlier ones, or a narrow strip gets a huge box."""
        count = len(self.rows)
        pieces = _image(self._domains, [*self.rows, row]).get_basic_sets() if count else []
        moving = [c for piece in pieces for c in piece.get_constraints() if c.involves_dims(SET, 0, count)]
        lower = [c for c in moving if c.is_lower_bound(SET, count) or c.is_equality()]
        lower = [c for c in lower if c.get_coefficient_val(SET, count).abs().is_one()]
        if not (lower and any(c.is_upper_bound(SET, count) or c.is_equality() for c in moving)):
            return row
        of = {}
        for s in self._domains:
            of[s], sign = row.of[s], lower[0].get_coefficient_val(SET, count)
            for d, earlier in enumerate(self.rows):
                of[s] = of[s].add(earlier.of[s].scale_val(lower[0].get_coefficient_val(SET, d).mul(sign)))
        return replace(row, of=of)

    def code(
        self, tree: Tree, bodies: Mapping[Statement, ir.Instance], parts: Mapping[Row, Part]
    ) -> ir.Block:
        """Run a tree for a part of each side."""
        return self._code(tree, bodies, parts, self._domains, self._context)

    def tile(
        self, tree: Tree, bodies: Mapping[Statement, ir.Instance], parts: Mapping[Row, Part]
    ) -> ir.Block:
        """Run a tree for parts of other rows, which by themselves decide the last of the outer ones."""
        return self._code(tree, bodies, parts, _within(self._domains, self.outer[:-1]), isl.Set("{ : }"))

    def _code(
        self,
        tree: Tree,
        bodies: Mapping[Statement, ir.Instance],
        parts: Mapping[Row, Part],
        domains: Mapping[Statement, isl.Set],
        context: isl.Set,
    ) -> ir.Block:
        native, domains = self._native, dict(domains)
        for d, (row, (start, stop)) in enumerate(parts.items()):
            ends = {f"first{d}": start} | ({} if stop is None else {f"last{d}": op("sub", stop, 1)})
            side = self.sides.get(row) or boxes.side(_image(_within(domains, ()), [row]), 0, native)
            for name, value in ends.items():
                native = native.knowing(name, value, 2 * side.reach + (1 << 20))
                context = context.intersect(_holds_for(side.shadow, [name])) if row in self.sides else context
            first, last = min(ends), max(ends)
            context = context.intersect(isl.Set(f"[{', '.join(ends)}] -> {{ : {first} <= {last} }}"))
            for s, domain in domains.items():
                a, b = _parameter(first, s.domain), _parameter(last, s.domain)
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
    domain = _image(_within(statements, ()), outer)

    def guarded(native: Native) -> ir.Block:
        known = _holds_for(domain, (f"h{level}" for level in range(len(outer))))
        spread = Spread(statements, outer, rows, known, native, shear)
        code = write(spread)
        return (*spread.setup, *(code if spread.nonempty == TRUE else (ir.If(spread.nonempty, code),)))

    return Handoff(domain, guarded)


def unravel(index: ir.Expr, counts: Seq[ir.Expr]) -> list[ir.Expr]:
    """The coordinates of a position in a box that is numbered in C order."""
    coordinates = []
    for count in reversed(counts[1:]):
        coordinates.append(op("floormod", index, count))
        index = op("floordiv", index, count)
    return [index, *reversed(coordinates)]

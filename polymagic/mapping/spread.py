"""Spreading parallel rows over threads: the box of their iterations, and the code for a part of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from collections.abc import Sequence as Seq
from dataclasses import dataclass, replace

import islpy as isl

from polymagic.loops import ir
from polymagic.loops.operations import TRUE, op
from polymagic.model.native import Native
from polymagic.model.nest import IN, OUT, PARAM, SET, Statement, tuple_of
from polymagic.schedule.generate import generate
from polymagic.schedule.tree import Handoff, Row, Tree


def _parameter(name: str, domain: isl.Set) -> isl.PwAff:
    local = isl.LocalSpace.from_space(
        domain.get_space().add_dims(PARAM, 1).set_dim_name(PARAM, domain.dim(PARAM), name)
    )
    return isl.PwAff.var_on_domain(local, PARAM, domain.dim(PARAM))


def _image(domains: Mapping[Statement, isl.Set], rows: Seq[Row]) -> isl.Set:
    """The iterations of some rows that have instances, and perhaps a few more."""
    images = (
        tuple_of(domain, [row.of[s] for row in rows]).range().remove_divs() for s, domain in domains.items()
    )
    return functools.reduce(isl.Set.union, images).coalesce()


def _as_parameters(points: isl.Set, prefix: str) -> isl.Set:
    for d in range(points.dim(SET)):
        counter = isl.PwAff.var_on_domain(isl.LocalSpace.from_space(points.get_space()), SET, d)
        points = points.intersect(counter.eq_set(_parameter(f"{prefix}{d}", points)))
    return points.params()


@dataclass(frozen=True)
class Axis:
    """One side of the box. `most` is the greatest extent that it can have, if there is one."""

    row: Row
    first: ir.Expr
    stop: ir.Expr
    most: int | None
    reach: int

    @property
    def extent(self) -> ir.Expr:
        return op("sub", self.stop, self.first)


class Spread:
    """Some rows, within one iteration of the `outer` rows. The axes are valid only if `nonempty`."""

    def __init__(
        self, statements: Iterable[Statement], outer: Seq[Row], rows: Seq[Row], known: isl.Set, native: Native
    ) -> None:
        self.outer, self._native = tuple(outer), native
        self.domains = {s: s.domain for s in statements}
        for s, domain in self.domains.items():
            for level, row in enumerate(outer):
                domain = domain.intersect(row.of[s].eq_set(_parameter(f"h{level}", domain)))
            self.domains[s] = domain
        straight: list[Row] = []
        for row in rows:
            straight.append(self._straightened(row, straight))
        self._points = points = _image(self.domains, straight)
        self.nonempty = native.holds(points.params().gist(known))
        self._context = points.params().intersect(known)
        self._ends = [(points.dim_min(d), points.dim_max(d)) for d in range(len(rows))]
        self.axes = []
        for row, (low, high) in zip(straight, self._ends, strict=True):
            (first, reach), (last, other_reach) = (
                native.value(low, self._context),
                native.value(high, self._context),
            )
            widest = high.sub(low).max_val()
            most = int(widest.to_python()) + 1 if widest.is_int() else None
            self.axes.append(Axis(row, first, op("add", last, 1), most, max(reach, other_reach) + 1))

    def _straightened(self, row: Row, earlier: Seq[Row]) -> Row:
        """Shear a row whose both ends move with the earlier ones, or a narrow strip would get a huge box."""
        if not earlier:
            return row
        count = len(earlier)
        along = isl.Map.from_range(_image(self.domains, [*earlier, row])).move_dims(IN, 0, OUT, 0, count)
        ends = [
            [aff for _, aff in end.get_pieces() if aff.involves_dims(IN, 0, count)]
            for end in (along.dim_min(0), along.dim_max(0))
        ]
        if not all(ends):
            return row
        low = isl.PwAff.from_aff(ends[0][0].floor())
        of = {}
        for s in self.domains:
            before = tuple_of(isl.Set.universe(s.domain.get_space()), [other.of[s] for other in earlier])
            of[s] = row.of[s].sub(low.pullback_pw_multi_aff(isl.PwMultiAff.from_map(before)))
        return replace(row, of=of)

    def code(
        self, tree: Tree, bodies: Mapping[Statement, ir.Instance], parts: Seq[tuple[ir.Expr, ir.Expr | None]]
    ) -> ir.Block:
        """Run a tree for one part of each axis: a single iteration, or those from a start to a stop."""
        native, context, domains = self._native, self._context, dict(self.domains)
        for d, (axis, (low, high), (start, stop)) in enumerate(
            zip(self.axes, self._ends, parts, strict=True)
        ):
            first, last = f"first{d}", f"first{d}" if stop is None else f"last{d}"
            native = native.knowing(first, start, axis.reach)
            if stop is not None:
                native = native.knowing(last, op("sub", stop, 1), axis.reach)
            a, b = (isl.PwAff(f"[{name}] -> {{ [({name})] }}") for name in (first, last))
            context = context.intersect(low.le_set(a)).intersect(a.le_set(b)).intersect(b.le_set(high))
            for s, domain in domains.items():
                counter = axis.row.of[s]
                a, b = _parameter(first, s.domain), _parameter(last, s.domain)
                domains[s] = domain.intersect(a.le_set(counter)).intersect(counter.le_set(b))
        return generate(tree, bodies, native, domains, context.coalesce())


def hand_off(
    statements: Seq[Statement], outer: Seq[Row], rows: Seq[Row], write: Callable[[Spread], ir.Block]
) -> Handoff:
    """A leaf that stands for these statements below the `outer` rows, whose code `write` gives."""
    domain = _image({s: s.domain for s in statements}, outer)

    def guarded(native: Native) -> ir.Block:
        spread = Spread(statements, outer, rows, _as_parameters(domain, "h"), native)
        return (ir.If(spread.nonempty, write(spread)),) if spread.nonempty != TRUE else write(spread)

    return Handoff(domain, guarded)


def unravel(index: ir.Expr, counts: Seq[ir.Expr]) -> list[ir.Expr]:
    """The coordinates of a position in a box that is numbered in C order."""
    coordinates = []
    for count in reversed(counts[1:]):
        coordinates.append(op("floormod", index, count))
        index = op("floordiv", index, count)
    return [index, *reversed(coordinates)]

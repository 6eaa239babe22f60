"""Finds the array accesses in a statement, and drops the checks that the guard makes needless."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import islpy as isl

from polymagic.errors import Span
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, extents, select
from polymagic.ir.polynomial import Poly, exact
from polymagic.ir.traverse import may_fail, mentioned, rebuild
from polymagic.scop import prices, ranges
from polymagic.scop.affine import Affine, NotAffine
from polymagic.scop.budget import GaveUp, raise_price
from polymagic.scop.model import SET, Access, Range, Scop

T = TypeVar("T")
Memory = TypeVar("Memory", ir.Load, ir.Store)


@dataclass(frozen=True)
class Place:
    """The points at which some code may run, and whether it runs at all of them.

    `tangled` adds up the bounds and conditions around it, and `linked` counts the loops around it whose
    bounds use other counters.
    """

    domain: isl.Set
    counters: tuple[ir.Var, ...]
    certain: bool = True
    tangled: float = 0
    linked: int = 0


class Reader:
    """Reads conditions, bounds and subscripts into a nest's claims.

    `uncounted` gathers the loops whose bounds or assumptions turn out not to be affine.
    """

    def __init__(self, scop: Scop, conditions: bool) -> None:
        self.scop, self.parameters, self._conditions = scop, scop.parameters, conditions
        self.uncounted: set[ir.SourceLoop] = set()
        # Whether a condition always holds at a place, and if it may be assumed to, as far as that was asked.
        self.outcomes: dict[tuple[ir.Expr, int, bool, str], tuple[bool | None, isl.Set]] = {}
        self.interval = self.parameters.interval
        self._refused = isl.Set("{ : false }")
        # Of the place of the latest attempt that succeeded, together with what it converted.
        self._tangled = 0.0

    def _claims(self, affine: Affine, place: Place, span: Span | None, wary: bool) -> list[Range]:
        """The claims behind what was converted, less those that cannot fail.

        Being `wary`, refuse one that fails for ordinary sizes: that code wraps on purpose.
        """
        claims, seen = [], set()
        for fit in affine.fits:  # converting one may add more
            if fit in seen:
                continue
            seen.add(fit)
            ranges.indices(affine, fit.value)
            low, high = fit.value.interval(self.interval)
            if not fit.type.lowest <= low <= high <= fit.type.highest:
                claims.append(ranges.of_fit(fit, place.domain, place.counters, span))
                if wary and self._always_fails(claims[-1]):
                    raise NotAffine
        return claims

    def _never_fails(self, claim: Range) -> bool:
        return bool(ranges.violations(claim, self.parameters).is_empty())

    def _always_fails(self, claim: Range) -> bool:
        if claim.value.degree > 1 or all(map(self.parameters.invariant, claim.value.atoms())):
            return False
        failing = ranges.violations(claim, self.parameters).params()
        samples = (self.parameters.sample(64, 1), self.parameters.sample(96, -1))
        return not any(failing.is_disjoint(self.parameters.fixed(sample)) for sample in samples)

    def attempt(
        self, place: Place, span: Span | None, convert: Callable[[Affine], T], wary: bool = True
    ) -> tuple[T, list[Range]] | None:
        """Try a conversion to isl. Return its result and the claims behind it, or None if not affine.

        What is not `wary` makes a loop count, and keeps its quotients even without conditions.
        """
        room = prices.MOST_TANGLED - place.tangled if self._conditions or not wary else 0
        affine, before = Affine(self.parameters, place.counters, [], room), self.parameters.checkpoint()
        try:
            self.parameters.named.clear()
            result = convert(affine), self._claims(affine, place, span, wary)
        except NotAffine:
            self.parameters.restore(before)
            return None
        self._tangled = place.tangled + affine.tangled
        price = prices.price(len(place.counters), len(self.parameters.names), self._tangled)
        self.scop.price = max(self.scop.price, price)
        raise_price(price)
        for atom in filter(may_fail, self.parameters.named):
            self.scop.uses.setdefault(atom, []).append(place.domain.params())
        return result

    def split(self, cond: ir.Expr, place: Place, span: Span | None) -> tuple[Place, Place]:
        """Split a place into the part where a condition holds, and the part where it does not."""
        if self._conditions and (found := self.attempt(place, span, lambda affine: affine.where(cond))):
            holds, claims = found
            self.scop.control += claims
            yes, no = place.domain.intersect(holds), place.domain.subtract(holds)
            place = replace(place, tangled=self._tangled)
            return replace(place, domain=yes.coalesce()), replace(place, domain=no.coalesce())
        unknown = replace(place, certain=False)
        match cond:
            case ir.Op("select", (first, second, orelse)) if orelse == FALSE:
                return self.split(second, self.split(first, place, span)[0], span)[0], unknown
            case ir.Op("select", (first, then, second)) if then == TRUE:
                return unknown, self.split(second, self.split(first, place, span)[1], span)[1]
            case ir.Op("not", (opposite,)):
                return self.split(opposite, place, span)[::-1]
        return unknown, unknown

    def enter(self, loop: ir.For, place: Place) -> Place | None:
        """The place inside a loop, if its bounds are affine."""
        span = loop.source.span if loop.source else None
        found = self.attempt(
            place, span, lambda affine: (affine.of(loop.start), affine.of(loop.stop)), wary=False
        )
        if found is None:
            if not loop.source:
                raise GaveUp("the size of an array that it makes is not affine")
            self.uncounted.add(loop.source)
            return None
        linked = place.linked + (not mentioned((loop.start, loop.stop)).isdisjoint(place.counters))
        if linked > prices.MOST_LINKED:
            raise GaveUp(f"the bounds of more than {prices.MOST_LINKED} loops in it depend on outer loops")
        (start, stop), claims = found
        self.scop.control += claims
        lowest, highest = (
            exact(loop.start, []).interval(self.interval),
            exact(loop.stop, []).interval(self.interval),
        )
        self.parameters.counters[loop.var] = lowest[0], max(lowest[0], highest[1] - 1)
        counters = (*place.counters, loop.var)
        counter = Affine(self.parameters, counters, []).of_poly(Poly.of(loop.var))
        start, stop = start.add_dims(isl.dim_type.in_, 1), stop.add_dims(isl.dim_type.in_, 1)
        domain = (
            place.domain.add_dims(SET, 1).intersect(counter.ge_set(start)).intersect(counter.lt_set(stop))
        )
        return Place(domain.coalesce(), counters, place.certain, self._tangled, linked)

    def polynomial(self, expr: ir.Expr, place: Place, span: Span | None) -> tuple[Poly, list[Range]] | None:
        """Convert an expression to a polynomial whose range the guard can test, with the claims behind it."""

        def convert(affine: Affine) -> Poly:
            ranges.indices(affine, value := exact(expr, affine.fits))
            return value

        return self.attempt(place, span, convert, wary=False)

    def assume(self, stmt: ir.Assume, place: Place) -> None:
        if (found := self.polynomial(stmt.value, place, stmt.source.span)) is None:
            self.uncounted.add(stmt.source)
            return
        value, claims = found
        self.scop.control += claims
        low, high = value.interval(self.interval)
        if not stmt.low <= low <= high <= stmt.high:
            limits = Poly.of(stmt.low), Poly.of(stmt.high)
            claim = Range(place.domain, place.counters, value, *limits, stmt.source.span, stmt.final)
            self.scop.control.append(claim)
            if stmt.hopeful and not (value.degree < 2 and self._never_fails(claim)):
                self.uncounted.add(stmt.source)

    def expression(self, expr: ir.Expr, place: Place, found: list[Access]) -> ir.Expr:
        """Add an expression's loads to `found`, and return it as it runs under the guard."""
        match expr:
            case ir.Load():
                return self.access(expr, place, found)
            case ir.Op("select", (cond, then, orelse)) if _loads(then) or _loads(orelse):
                test = self.expression(cond, place, found)
                yes, no = self.split(cond, place, None)
                return select(test, self.expression(then, yes, found), self.expression(orelse, no, found))
            case ir.Op():
                return rebuild(expr, lambda e: self.expression(e, place, found))
        return expr

    def access(self, node: Memory, place: Place, found: list[Access]) -> Memory:
        """Add a load or a store to `found`, and return it unchecked if the guard covers its subscripts."""
        access = Access(
            node.array, isinstance(node, ir.Store), place.certain, node.span, place.domain, place.counters
        )
        proved = True
        for index, extent in zip(node.index, extents(node.array, node.index), strict=True):
            if converted := self.attempt(place, node.span, functools.partial(_subscript, index, extent)):
                (value, size), fits = converted
                place = replace(place, tangled=self._tangled)  # its subscripts share one relation
                access.fits += fits
                access.bounds.append(Range(place.domain, place.counters, value, Poly(), size - 1, node.span))
                access.subscripts += (value,)
                access.index += (self.parameters.inside(value),)
                proved &= self._covered(access, found)
            else:
                access.subscripts += (None,)
                access.index += (self.expression(index, place, found),)
                proved = False
        found.append(access)
        self.scop.guarded.append(access)
        return replace(node, index=access.index, checked=node.checked and not proved)

    def _covered(self, access: Access, earlier: list[Access]) -> bool:
        """Whether the access's latest subscript is in bounds whenever the guard lets the nest run."""
        claim = access.bounds[-1]
        if not ranges.is_affine(claim, self.parameters):
            return access.certain or any(
                other.certain and other.counters == claim.counters and claim.domain.is_subset(other.domain)
                for other in earlier
                for twin in other.bounds
                if (twin.value, twin.high) == (claim.value, claim.high)
            )
        failing = ranges.violations(claim, self.parameters).params()
        if access.certain:
            self._refused = self._refused.union(failing) if not failing.is_empty() else self._refused
            return True
        return bool(failing.intersect(self.parameters.context()).is_subset(self._refused))


def _subscript(index: ir.Expr, extent: ir.Expr, affine: Affine) -> tuple[Poly, Poly]:
    value, size = exact(index, affine.fits), exact(extent, affine.fits)
    ranges.indices(affine, value)
    affine.of_poly(size)
    return value, size


def _loads(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Load) or (isinstance(expr, ir.Op) and any(map(_loads, expr.args)))

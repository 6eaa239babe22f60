"""Where a claim about a value's range fails, as a set for isl or as a test for the guard."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import islpy as isl

from polymagic.errors import Span
from polymagic.ir import nodes as ir
from polymagic.ir.operations import cast, const, fold, op, select, total
from polymagic.ir.polynomial import Fit, Poly, type_range
from polymagic.ir.types import F64, I64
from polymagic.scop import boxes, delinearisation
from polymagic.scop.affine import Affine, NotAffine
from polymagic.scop.model import Range, first_point, tuple_of
from polymagic.scop.parameters import Parameters


def of_fit(fit: Fit, domain: isl.Set, counters: tuple[ir.Var, ...], span: Span | None) -> Range:
    return Range(domain, counters, fit.value, Poly.of(fit.type.lowest), Poly.of(fit.type.highest), span)


def violations(claim: Range, parameters: Parameters, values: Mapping[ir.Expr, int] | None = None) -> isl.Set:
    """The points of its domain at which a claim fails. Without `values` the claim must be affine."""
    affine, domain, value = Affine(parameters, claim.counters, []), claim.domain, claim.value
    if values is not None:
        value = value.replace({atom: Poly.of(number) for atom, number in values.items()})
    function = affine.of_poly(value)
    outside = function.lt_set(affine.of_poly(claim.low)).union(function.gt_set(affine.of_poly(claim.high)))
    found = domain.intersect(outside)
    return found if values is None else found.intersect_params(parameters.fixed(values))


def value_at(
    value: Poly, point: Mapping[ir.Var, int], parameters: Parameters, values: Mapping[ir.Expr, int]
) -> int:
    """Evaluate a polynomial at one point of its counters and parameters."""
    numbers = {atom: Poly.of(number) for atom, number in values.items()}
    function = Affine(parameters, tuple(point), []).of_poly(value.replace(numbers))
    where = isl.Set(f"{{ {list(point.values())} }}").intersect_params(parameters.fixed(values))
    return first_point(tuple_of(where, [function]).range())[0]


def indices(affine: Affine, value: Poly) -> list[tuple[Poly, isl.PwAff]]:
    """Split a polynomial into affine indices times invariant strides."""
    lengths, (found,) = delinearisation.recover([value], lambda atom: not affine.parameters.invariant(atom))
    strides = delinearisation.strides(lengths)
    for stride in strides:
        for monomial in filter(None, stride.terms):
            affine.parameters.name(monomial)
    return list(zip(strides, map(affine.of_poly, found), strict=True))


def is_affine(claim: Range, parameters: Parameters) -> bool:
    try:
        Affine(parameters, claim.counters, []).of_poly(claim.value)
    except NotAffine:
        return False
    return True


def extremes(
    points: isl.Set, strides: Sequence[Poly], parameters: Parameters
) -> tuple[ir.Expr, ir.Expr, ir.Expr]:
    """The least and greatest offset in the box around relaxed points, and whether 64 bits held them.

    They mean nothing where there are no points.
    """
    native, lows, highs, sizes = parameters.native(), [], [], []
    for d, stride in enumerate(strides):
        step = parameters.inside(stride)
        side = boxes.side(points, d, native)
        ends = [side.first, op("sub", side.stop, 1)]
        low, high = (op("mul", end, step) for end in ends)
        lows.append(low if (stride.constant or 0) > 0 else op("min", low, high))
        highs.append(high if (stride.constant or 0) > 0 else op("max", low, high))
        sizes += [op("abs", op("mul", cast(end, F64), cast(step, F64))) for end in ends]
    return total(lows), total(highs), op("lt", fold("add", sizes), 1 << 62)


def may_fail(claim: Range, parameters: Parameters) -> ir.Expr:
    """A run-time test that a claim which is not affine may fail. It errs only towards failure."""
    strides, functions = zip(*indices(Affine(parameters, claim.counters, []), claim.value), strict=True)
    points = boxes.relaxed(tuple_of(claim.domain, functions).range())
    low, high, fitted = extremes(points, strides, parameters)
    # What is fitted is below the top of an unsigned 64-bit type, which a signed one cannot hold.
    beyond = min(claim.high.interval(type_range)) > I64.highest
    top = const(I64.highest) if beyond else parameters.inside(claim.high)
    inside = op("and", op("le", parameters.inside(claim.low), low), op("le", high, top))
    return select(parameters.native().holds(boxes.nonempty(points)), op("not", op("and", fitted, inside)), 0)

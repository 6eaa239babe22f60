"""Expressions of the loop IR as isl's piecewise quasi-affine functions and sets."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.polynomial import Fit, Poly, exact
from polymagic.ir.traverse import may_fail, walk
from polymagic.ir.types import BOOL, I64, Type
from polymagic.scop.budget import memoised
from polymagic.scop.parameters import Parameters
from polymagic.scop.prices import tangle

_MOST_PIECES = 8
_LARGEST_DIVISOR = 1 << 20


class NotAffine(Exception):
    pass


@memoised
def _parsed(params: tuple[str, ...], depth: int, formula: str) -> isl.PwAff:
    counters = ", ".join(f"i{d}" for d in range(depth))
    return isl.PwAff(f"[{', '.join(params)}] -> {{ [{counters}] -> [({formula})] }}")


def number(value: int) -> isl.Val:
    return isl.Val(str(value))


@dataclass
class Affine:
    """Converts expressions to isl's functions and sets, in the space of some loop counters.

    A result is right where the claims that it adds to `fits` hold. `tangled` is the worst tangle among the
    results.
    """

    parameters: Parameters
    counters: tuple[ir.Var, ...]
    fits: list[Fit]
    most_tangled: float = math.inf
    tangled: float = 0

    def of(self, expr: ir.Expr) -> isl.PwAff:
        return self.of_poly(exact(expr, self.fits))

    def constant(self, value: int) -> isl.PwAff:
        return _parsed((), len(self.counters), str(value))

    def of_poly(self, poly: Poly) -> isl.PwAff:
        terms, names, pieces = ["0"], [], []
        for monomial, factor in poly.terms.items():
            if not monomial:
                terms.append(str(factor))
            elif len(monomial) == 1 and monomial[0] in self.counters:
                terms.append(f"{factor}*i{self.counters.index(monomial[0])}")
            elif len(monomial) == 1 and (piece := self._quasi_affine(monomial[0])) is not None:
                pieces.append(piece.scale_val(number(factor)))
            elif all(map(self.parameters.invariant, monomial)):
                names.append(self.parameters.name(monomial))
                terms.append(f"{factor}*{names[-1]}")
            else:
                raise NotAffine
        result = functools.reduce(
            isl.PwAff.add, pieces, _parsed(tuple(names), len(self.counters), " + ".join(terms))
        )
        if result.n_piece() > _MOST_PIECES:
            raise NotAffine
        if pieces:
            if (tangled := tangle(result)) > self.most_tangled:
                raise NotAffine
            self.tangled = max(self.tangled, tangled)
        return result

    def _quasi_affine(self, atom: ir.Expr) -> isl.PwAff | None:
        """Convert a quotient, a remainder, a minimum or the like, of affine operands."""
        while (
            isinstance(atom, ir.Op)
            and atom.name == "cast"
            and atom.type == I64
            and not atom.args[0].type.is_float
        ):
            atom = atom.args[0]
        if not isinstance(atom, ir.Op):
            return None
        if self.parameters.invariant(atom) and not _is_plain(atom):
            return None
        claims, before = len(self.fits), self.parameters.checkpoint()
        try:
            return self._operation(atom)
        except NotAffine:
            del self.fits[claims:]
            self.parameters.restore(before)
            return None

    def _operation(self, expr: ir.Op) -> isl.PwAff:
        if expr.type == BOOL:
            return self.where(expr).indicator_function()
        match expr.name, expr.args:
            case "min" | "max" as name, (a, b):
                return self.of(a).min(self.of(b)) if name == "min" else self.of(a).max(self.of(b))
            case "abs", (a,):
                self.fits.append(Fit(exact(a, self.fits) * -1, expr.type))
                return self.of(a).max(self.of(a).neg())
            case "select", (cond, a, b):
                chosen = self.where(cond)
                return (
                    self.of(a)
                    .intersect_domain(chosen)
                    .union_add(self.of(b).subtract_domain(chosen))
                    .coalesce()
                )
            case "shr", (a, ir.Const(int(count))) if 1 << count % expr.type.bits <= _LARGEST_DIVISOR:
                return self.of(a).scale_down_val(number(1 << count % expr.type.bits)).floor()
            case "and", (a, ir.Const(int(mask))) if (
                mask and (beyond := mask + (unit := mask & -mask)) & (beyond - 1) == 0
            ):
                # The mask is one run of ones, from `unit` up to `beyond`, or to the top if that is 0.
                value = self.of(a)
                if beyond > _LARGEST_DIVISOR:
                    self.fits.append(Fit(exact(a, self.fits), Type("u", beyond.bit_length() - 1)))
                if unit <= _LARGEST_DIVISOR:
                    upper = value.mod_val(number(beyond)) if 0 < beyond <= _LARGEST_DIVISOR else value
                    return upper.sub(value.mod_val(number(unit)))
            case name, (a, ir.Const(int(divisor))) if 0 < divisor <= _LARGEST_DIVISOR:
                is_natural = expr.type.kind == "u" or exact(a, []).interval(self.parameters.interval)[0] >= 0
                if name == "floordiv" or (name == "div" and is_natural):
                    return self.of(a).scale_down_val(number(divisor)).floor()
                if name == "floormod" or (name == "rem" and is_natural):
                    return self.of(a).mod_val(number(divisor))
                if name in ("div", "rem"):
                    divide = isl.PwAff.tdiv_q if name == "div" else isl.PwAff.tdiv_r
                    return divide(self.of(a), self.constant(divisor))
        raise NotAffine

    def where(self, cond: ir.Expr) -> isl.Set:
        """The points at which a condition holds."""
        if isinstance(cond, ir.Var) or (self.parameters.invariant(cond) and not _is_plain(cond)):
            return self.of_poly(Poly.of(cond)).pos_set()
        match cond:
            case ir.Const(value):
                return self.constant(int(value)).non_zero_set()
            case ir.Op("not", (a,)):
                result = self.where(a).complement()
            case ir.Op("select", (a, b, c)) if not may_fail((b, c)):  # or `a` may be what makes them safe
                chosen = self.where(a)
                result = chosen.intersect(self.where(b)).union(self.where(c).subtract(chosen))
            case ir.Op("and" | "or" as name, (a, b)):
                result = (isl.Set.intersect if name == "and" else isl.Set.union)(self.where(a), self.where(b))
            case ir.Op("lt" | "le" | "eq" | "ne" as name, (a, b)) if not a.type.is_float:
                result = getattr(self.of(a), f"{name}_set")(self.of(b))
            case _:
                raise NotAffine
        if (result := result.coalesce()).n_basic_set() > _MOST_PIECES:
            raise NotAffine
        return result


def _is_plain(expr: ir.Expr) -> bool:
    """Whether an invariant is better known by its operands than as one opaque parameter."""
    return not any(isinstance(node, ir.Load) or getattr(node, "type", I64).is_float for node in walk(expr))

"""Index expressions as sums, and sums written as a person would."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, const, op, product
from polymagic.ir.polynomial import Monomial, Poly, congruent
from polymagic.ir.traverse import may_fail, rebuild, walk
from polymagic.ir.types import I64


def is_pure(expr: ir.Expr) -> bool:
    """Whether it may be moved, repeated or dropped: it needs no memory, no other thread and no check."""
    effects = (isinstance(n, ir.Load) or (isinstance(n, ir.Op) and n.name == "shuffle") for n in walk(expr))
    return not (any(effects) or may_fail(expr))


@functools.lru_cache(maxsize=1024)
def sum_of(expr: ir.Expr) -> Poly | None:
    """The polynomial of an index expression, or None for any other."""
    return congruent(expr, 64) if expr.type == I64 and is_pure(expr) else None


def with_sums(expr: ir.Expr, change: Callable[[Poly], Poly]) -> ir.Expr:
    """Change each sum in an expression, the inner ones first. Those that stay the same keep their form."""
    if (before := sum_of(expr)) is None:
        return rebuild(expr, lambda each: with_sums(each, change))
    after = change(with_atoms(before, lambda atom: rebuild(atom, lambda each: with_sums(each, change))))
    return expr if after == before else tidy(after)


def with_atoms(poly: Poly, change: Callable[[ir.Expr], ir.Expr]) -> Poly:
    """Change the atoms of a sum that are more than a variable."""
    found = ((atom, congruent(change(atom), 64)) for atom in poly.atoms() if not is_variable(atom))
    changed = {atom: new for atom, new in found if new.terms != {(atom,): 1}}
    return poly.replace(changed) if changed else poly


def is_variable(atom: ir.Expr) -> bool:
    """Whether it is a variable, perhaps widened, or the place of a thread."""
    match atom:
        case ir.Var() | ir.Op(_, ()) | ir.Op("cast", (ir.Var(),)):
            return True
    return False


def loop_of(atom: ir.Expr) -> str | None:
    """The name of the loop whose tile starts at this variable, as `i` for `i0`."""
    return atom.name[:-1] if isinstance(atom, ir.Var) and atom.name[1:].endswith("0") else None


@functools.lru_cache(maxsize=1024)
def tidy(poly: Poly) -> ir.Expr:
    """Write a sum with a row's length taken out of it, then its tile's origin, then the longest strides."""
    shared = Counter(atom for monomial in poly.terms for atom in dict.fromkeys(monomial))
    factors = sorted((atom for monomial in poly.terms if len(monomial) > 1 for atom in monomial), key=repr)
    result: ir.Expr = ZERO
    if factors and shared[common := max(factors, key=shared.__getitem__)] > 1:
        rows, poly = divmod(poly, Poly.of(common))
        result = op("mul", tidy(rows), common)

    def rank(term: tuple[Monomial, int]) -> tuple[bool, int, bool, int, str]:
        monomial, factor = term
        return factor < 0, -len(monomial), not any(map(loop_of, monomial)), -abs(factor), repr(monomial)

    for monomial, factor in sorted(poly.terms.items(), key=rank):
        if result == ZERO and (factor < -1 or not monomial):
            result = product([const(factor), *monomial])
        else:
            term = product([const(abs(factor)), *monomial])
            is_first = result == ZERO and factor < 0
            result = op("neg", term) if is_first else op("add" if factor > 0 else "sub", result, term)
    return result


def at_least_zero(slack: Poly) -> ir.Expr:
    """Write the test that a sum is not negative, with no minus on either side."""
    spare = slack.terms.get((), 0)
    more = Poly((monomial, factor) for monomial, factor in slack.terms.items() if monomial and factor > 0)
    less = more + spare - slack
    if not more.terms:
        return op("lt", tidy(less), spare + 1)
    if spare >= 0:
        return op("le", tidy(less), tidy(more + spare))
    return op("lt", tidy(less - spare - 1), tidy(more)) if less.terms else op("le", -spare, tidy(more))

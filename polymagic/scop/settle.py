"""Removes the choices and checks in an expression whose outcome the model knows, or can assume."""

from __future__ import annotations

import operator
from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.operations import CHECKED, FALSE, TRUE, ZERO, dense, fold, op, select
from polymagic.ir.polynomial import Fit, Poly, exact, type_range
from polymagic.ir.traverse import rebuild, walk
from polymagic.ir.types import I64
from polymagic.scop import ranges
from polymagic.scop.accesses import Place, Reader
from polymagic.scop.model import Assumption, Range


def _is_open(node: ir.Node) -> bool:
    if not isinstance(node, ir.Op):
        return False
    periodic = node.name in ("rem", "floormod") and not isinstance(node.args[1], ir.Const)
    return periodic or node.name in ("usually", "apart", "require", "within", *CHECKED)


def settled(stmt: ir.Stmt, place: Place, reader: Reader) -> ir.Block:
    """Simplify a statement by whatever the model can decide in the statement's own expressions."""
    own = replace(place, certain=False) if isinstance(stmt, ir.While) else place
    match stmt := rebuild(stmt, lambda expr: settle(expr, own, reader)):
        case ir.If(ir.Const(holds), then, orelse):
            return tuple(
                new for inner in (then if holds else orelse) for new in settled(inner, place, reader)
            )
        case ir.Check(ir.Const(1)):
            return ()
    return (stmt,)


def settle(expr: ir.Expr, place: Place, reader: Reader) -> ir.Expr:
    if not any(map(_is_open, walk(expr))):
        return expr
    if isinstance(expr, ir.Op) and expr.name == "select":
        cond = settle(expr.args[0], place, reader)
        if (known := _outcome(cond, place, reader)) is not None:
            return settle(expr.args[2 - known], place, reader)
        yes, no = reader.split(cond, place, None)
        return select(cond, settle(expr.args[1], yes, reader), settle(expr.args[2], no, reader))
    if isinstance(expr, ir.Op) and expr.name == "apart":
        return TRUE  # the guard has seen to it
    expr = rebuild(expr, lambda operand: settle(operand, place, reader))
    match expr:
        case ir.Op("usually", (ir.Op("le", (ir.Const(0), ir.Op("floormod"))),)):
            return TRUE
        case ir.Op("usually", (cond,), failure=(_, reason)):
            known = _outcome(cond, place, reader, assume=reason)
            if known is None:
                return TRUE if _assumed_of_polynomial(cond, place, reader) else cond
            return TRUE if known else FALSE
        case ir.Op("require", (cond, value), failure=(_, what)) if _outcome(
            cond, place, reader, f"of a check: {what}"
        ):
            return value
        case ir.Op("within", (index, extent), failure=(_, name)):
            # A slice is checked as an array of its own would be.
            element = ir.Load(dense(name, I64, [extent], wraps=True), (index,), expr.span)
            if not reader.access(element, place, []).checked:
                return index
        case ir.Op(name, args) if name in CHECKED:
            combine = getattr(operator, CHECKED[name])
            ends = [combine(a, b) for a in _interval(args[0], reader) for b in _interval(args[1], reader)]
            if I64.lowest <= min(ends) and max(ends) <= I64.highest:
                return op(CHECKED[name], *args)
        case ir.Op("rem" | "floormod" as name, (x, n)) if not isinstance(n, ir.Const):
            # As in `(i + 1) % n`: at most one period is added or taken away.
            least = op("neg", n) if name == "floormod" else 0
            tests = op("lt", 0, n), op("le", least, x), op("lt", op("sub", x, n), n)
            if _outcome(fold("and", tests), place, reader):
                below, inside = (_known(op("lt", x, end), place, reader) for end in (0, n))
                return select(below, op("add", x, n), select(inside, x, op("sub", x, n)))
    return expr


def _interval(expr: ir.Expr, reader: Reader) -> tuple[int, int]:
    """The least and the greatest value, whether or not anything in the expression wraps."""
    poly = exact(expr, fits := list[Fit]())
    for fit in fits:
        low, high = fit.value.interval(reader.interval)
        if low < fit.type.lowest or fit.type.highest < high:
            return type_range(expr)
    return poly.interval(reader.interval)


def _assumed_of_polynomial(cond: ir.Expr, place: Place, reader: Reader) -> bool:
    """Have the guard test a condition such as `0 <= i * m + j`, which isl cannot. Return whether it will."""
    if not (isinstance(cond, ir.Op) and cond.name == "le" and cond.args[0] == ZERO):
        return False
    parameters, before = reader.parameters, reader.parameters.checkpoint()
    if found := reader.polynomial(cond.args[1], place, None):
        claim = Range(place.domain, place.counters, found[0], Poly(), Poly.of(I64.highest), None)
        if found[0].degree > 1 and ranges.violations(claim, parameters, parameters.sample(64)).is_empty():
            reader.scop.control += [*found[1], claim]
            return True
    parameters.restore(before)
    return False


def _known(cond: ir.Expr, place: Place, reader: Reader) -> ir.Expr:
    known = _outcome(cond, place, reader)
    return cond if known is None else TRUE if known else FALSE


def _outcome(cond: ir.Expr, place: Place, reader: Reader, assume: str = "") -> bool | None:
    """Whether a condition always or never holds. Given a reason to fall back for, it is assumed to
    hold if it does for ordinary sizes."""
    if isinstance(cond, ir.Const):
        return bool(cond.value)
    if (key := (cond, id(place.domain), place.certain, assume)) not in reader.outcomes:
        reader.outcomes[key] = _proved(cond, place, reader, assume), place.domain  # which keeps its id
    return reader.outcomes[key][0]


def _proved(cond: ir.Expr, place: Place, reader: Reader, assume: str) -> bool | None:
    parameters = reader.parameters
    before = parameters.checkpoint()
    if found := reader.attempt(place, None, lambda affine: affine.where(cond)):
        holds, claims = found
        domain = place.domain.intersect_params(parameters.context())
        outcome = True if domain.is_subset(holds) else False if domain.is_disjoint(holds) else None
        if outcome is None and assume:
            failing, running = place.domain.subtract(holds).params().coalesce(), place.domain.params()
            samples = (parameters.fixed(parameters.sample(*sizes)) for sizes in ((64, 0), (64, 1), (96, -1)))
            if any(failing.is_disjoint(sample) and not running.is_disjoint(sample) for sample in samples):
                reader.scop.premises.append(Assumption(failing, assume))
                outcome = True
        if outcome is not None:
            reader.scop.control += claims
            return outcome
    parameters.restore(before)
    return None

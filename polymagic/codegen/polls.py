"""Which loops look at the stop flag, and how often."""

from __future__ import annotations

import math

from polymagic.ir import nodes as ir
from polymagic.ir.operations import evaluate, op
from polymagic.ir.traverse import contains

# An innermost loop looks only after so many iterations, which leaves it free to be vectorised.
STRIP = 1 << 16
# A look from a kernel goes to device memory, so a thread lets this many chances pass.
POLL_EVERY = 256
_SHORT = 256


def _limit(expr: ir.Expr, kind: str) -> float:
    """A constant that a "min" cannot be above, or a "max" below."""
    if isinstance(expr, ir.Const):
        return expr.value
    if isinstance(expr, ir.Op) and expr.name == kind:
        return {"min": min, "max": max}[kind](_limit(arg, kind) for arg in expr.args)
    return math.inf if kind == "min" else -math.inf


def is_nested(loop: ir.For) -> bool:
    return contains(loop.body, ir.For, ir.While, ir.Tasks, ir.Launch)


def is_short(loop: ir.For) -> bool:
    """Whether a loop has too few iterations to need a poll."""
    if loop.bounded or loop.unroll == ir.IN_FULL:
        return True
    trips = evaluate(op("sub", loop.stop, loop.start), {})
    most = _limit(loop.stop, "min") - _limit(loop.start, "max") if trips is None else trips
    return most <= _SHORT and not is_nested(loop)

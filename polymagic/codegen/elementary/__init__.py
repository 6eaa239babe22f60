"""The elementary functions, written once as loop IR, so that every target gives the same bits.

They use only operations that IEEE 754 defines to the bit, in the type of their argument, and no tables.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass

from polymagic.codegen.elementary import (
    angles,
    exact,
    exponentials,
    logarithms,
    powers,
    special,
    trigonometric,
)
from polymagic.codegen.elementary.tracing import Term, Trace
from polymagic.ir import nodes as ir
from polymagic.ir.types import I32, Type

_FORMULAS: dict[str, Callable[..., Term]] = {
    "exp": exponentials.exp, "exp2": exponentials.exp2, "expm1": exponentials.expm1,
    "sinh": exponentials.sinh, "cosh": exponentials.cosh, "tanh": exponentials.tanh,
    "log": logarithms.log, "log2": logarithms.log2, "log10": logarithms.log10, "log1p": logarithms.log1p,
    "asinh": logarithms.asinh, "acosh": logarithms.acosh, "atanh": logarithms.atanh,
    "pow": powers.power, "cbrt": powers.cbrt, "hypot": powers.hypot,
    "sin": trigonometric.sin, "cos": trigonometric.cos, "tan": trigonometric.tan,
    "asin": angles.asin, "acos": angles.acos, "atan": angles.atan, "atan2": angles.atan2,
    "erf": special.erf, "erfc": special.erfc, "tgamma": special.tgamma, "lgamma": special.lgamma,
    "round": exact.round_away, "fdim": exact.fdim, "logb": exact.logb, "ldexp": exact.ldexp,
    "nextafter": exact.nextafter, "fmod": exact.fmod, "remainder": exact.remainder,
}  # fmt: skip


@dataclass(frozen=True)
class Routine:
    """A function of numbers, whose body has only `Assign`, `While` and `If` with no `orelse`.

    A variable that is set in a branch or a loop is either local to it, or was first set just before it.
    """

    parameters: tuple[ir.Var, ...]
    body: ir.Block
    result: ir.Expr


def routine(name: str, type: Type) -> Routine:
    """One of `LIBRARY_MATH`, for `float` or `double`."""
    return _traced(_FORMULAS[name], type)


def simple_powers(type: Type) -> dict[float, Routine]:
    """For some exponents, a few operations on the base that give the same bits as `pow`."""
    return {exponent: _traced(formula, type) for exponent, formula in powers.SIMPLE_POWERS.items()}


@functools.cache
def _traced(formula: Callable[..., Term], type: Type) -> Routine:
    trace, names = Trace(type), inspect.signature(formula).parameters
    parameters = tuple(ir.Var(name, I32 if name == "n" else type) for name in names)
    result = formula(*(Term(each, trace) for each in parameters))
    return Routine(parameters, tuple(trace.code), result.expr)

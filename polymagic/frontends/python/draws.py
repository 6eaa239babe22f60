"""Random numbers from NumPy's generators, drawn in NumPy's order by NumPy's own C functions."""

from __future__ import annotations

import functools
import inspect
import math
import platform
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from polymagic.frontends import streams
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import parameters, shapes
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import as_index, forced
from polymagic.frontends.python.elements import by_value, converted, fill, load, new_array, store
from polymagic.frontends.python.values import (
    NONE,
    PY_FLOAT,
    PY_INT,
    Dtype,
    Fixed,
    Method,
    Number,
    Record,
    Scalar,
    Value,
    View,
    describe,
    integer,
    literal,
)
from polymagic.frontends.records import Form
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, ZERO, all_of, any_of, cast, const, op, product
from polymagic.ir.types import F32, F64, I32, I64, U64, Type

_REQUIRED: Any = inspect.Parameter.empty
_ZERO, _ONE, _FALSE = literal(0.0), literal(1.0), literal(False)
_LARGEST_MEAN = I64.highest - math.sqrt(I64.highest) * 10
# What a parameter must satisfy, and the words for one that does not. NaN passes where NumPy lets it.
_RULES: dict[str, Callable[[ir.Expr], ir.Expr]] = {
    "": lambda x: TRUE,
    "< 0": lambda x: any_of([op("ne", x, x), op("le", 0, op("bitcast", x, type=I64))]),
    "<= 0": lambda x: op("not", op("le", x, 0)),
    "is negative, NaN or too large": lambda x: all_of(
        [op("le", 0, x), op("le", x, const(_LARGEST_MEAN, F64))]
    ),
}
_LOC, _SCALE = ("loc", _ZERO, ""), ("scale", _ONE, "< 0")
# The distributions that are one call of `random_NAME`: the name, the default and the rule of each parameter.
_PLAIN: dict[str, tuple[tuple[str, Value, str], ...]] = {
    "normal": (_LOC, _SCALE), "laplace": (_LOC, _SCALE), "gumbel": (_LOC, _SCALE), "logistic": (_LOC, _SCALE),
    "exponential": (_SCALE,), "rayleigh": (_SCALE,), "standard_cauchy": (),
    "lognormal": (("mean", _ZERO, ""), ("sigma", _ONE, "< 0")),
    "gamma": (("shape", _REQUIRED, "< 0"), _SCALE),
    "beta": (("a", _REQUIRED, "<= 0"), ("b", _REQUIRED, "<= 0")),
    "chisquare": (("df", _REQUIRED, "<= 0"),),
    "poisson": (("lam", _ONE, "is negative, NaN or too large"),),
}  # fmt: skip


@dataclass(frozen=True)
class _Source:
    """A generator, with the builder that its draws go to."""

    b: Builder
    generator: Record

    @property
    def is_legacy(self) -> bool:
        return "spare" in self.generator.fields

    def call(self, function: str, type: Type, *args: ir.Expr) -> ir.Var:
        b = self.b
        b.code.append(ir.Foreign(result := ir.Var("drawn", type), function, args, b.span))
        b.steady.add(result)
        b.varying.add(result)
        return result

    def draw(self, name: str, type: Type = F64, *args: ir.Expr) -> ir.Var:
        held = self.generator.fields["stream"]
        address = ir.Address(held.array, I64) if isinstance(held, View) else as_index(held)
        return self.call(f"random_{name}", type, address, *args)

    def real(self, value: Value, name: str, rule: str = "") -> ir.Expr:
        b = self.b
        if not isinstance(number := by_value(b, value), Number):
            raise Refusal(
                f"`{name}` must be a number here, not {describe(value)}", "Scale the draws instead."
            )
        found = b.saved(converted(b, forced, number, Dtype(F64)).expr, name)
        b.check(_RULES[rule](found), ValueError, f"{name} {rule}")
        return found

    def sized(self, size: Value, dtype: Dtype, one: Callable[[], ir.Expr], is_native: bool = True) -> Value:
        """One draw, as Python's own number if it `is_native`, or an array of them in C order."""
        if size == NONE:
            own = (PY_FLOAT if dtype.level == 2 else PY_INT) if is_native else dtype
            return Scalar((cast(one(), own.type),), own)
        result = new_array(self.b, self.b.wanted_name, parameters.shape(self.b, size), dtype, zeroed=False)
        fill(self.b, result, lambda index: Scalar((cast(one(), dtype.type),), dtype), hidden=True)
        self.b.varying.add(result.array)
        return result


def _plain(name: str) -> Callable[..., Value]:
    def method(source: _Source, /, *args: Value, **kwargs: Value) -> Value:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        own = [
            inspect.Parameter(n, kind, default=default)
            for n, default, _ in (*_PLAIN[name], ("size", NONE, ""))
        ]
        try:
            (given := inspect.Signature(own).bind(*args, **kwargs)).apply_defaults()
        except TypeError as error:
            raise Refusal(f"in this call of `{name}`: {error}") from None
        numbers = [source.real(given.arguments[each], each, rule) for each, _, rule in _PLAIN[name]]
        type = I64 if name == "poisson" else F64
        return source.sized(given.arguments["size"], Dtype(type), lambda: source.draw(name, type, *numbers))

    return method


def _standard(name: str) -> Callable[..., Value]:
    def method(source: _Source, size: Value = NONE, dtype: Value = NONE) -> Value:
        wanted = parameters.dtype(dtype, Dtype(F64))
        if wanted not in (Dtype(F32), Dtype(F64)) or (source.is_legacy and dtype != NONE):
            raise Refusal(f"this does not draw numbers of {wanted}")
        function = f"standard_{name}{'_f' if wanted.type == F32 else ''}"
        return source.sized(size, wanted, lambda: source.draw(function, wanted.type))

    return method


def _uniform(source: _Source, low: Value = _ZERO, high: Value = _ONE, size: Value = NONE) -> Value:
    b, first = source.b, source.real(low, "low")
    width = b.saved(op("sub", source.real(high, "high"), first), "width")
    b.check(op("lt", op("abs", width), const(math.inf, F64)), OverflowError, "the range is not finite")
    if not source.is_legacy:
        b.check(_RULES["< 0"](width), ValueError, "high - low < 0")
    return source.sized(size, Dtype(F64), lambda: source.draw("uniform", F64, first, width))


def _bounded(source: _Source, low: ir.Expr, last: ir.Expr) -> Callable[[], ir.Expr]:
    """What draws an integer from `low` to `last`: by Lemire's method, or the legacy one with a mask."""
    b = source.b
    mask = width = b.saved(cast(op("sub", last, low), U64), "width")
    for shift in (1, 2, 4, 8, 16, 32) if source.is_legacy else ():
        mask = b.saved(op("or", mask, op("shr", mask, shift)), "mask")
    args = cast(low, U64), width, mask, const(source.is_legacy, I32)
    return lambda: cast(source.draw("bounded_uint64", U64, *args), I64)


def _is_empty(b: Builder, size: Value) -> ir.Expr:
    return FALSE if size == NONE else op("eq", product(parameters.shape(b, size)), 0)


def _integers(
    source: _Source,
    low: Value,
    high: Value = NONE,
    size: Value = NONE,
    dtype: Value = NONE,
    endpoint: Value = _FALSE,
) -> Value:
    b, wanted = source.b, parameters.dtype(dtype, Dtype(I64))
    ends = [by_value(b, end) for end in ((literal(0), low) if high == NONE else (low, high))]
    # Narrower types share one draw among several numbers.
    if wanted.level != 1 or wanted.type.bits < 32 or wanted.type == U64:
        raise Refusal(f"integers of {wanted} cannot be drawn here", "Leave out the dtype.")
    if not all(isinstance(end, Scalar) and I64.holds(end.dtype.type) for end in ends):
        raise Refusal("the bounds of a draw must each be one integer here", "Use int() of each.")
    first, stop = (b.saved(as_index(end, "a bound"), "bound") for end in ends)
    is_closed, is_empty = parameters.flag(endpoint), _is_empty(b, size)
    last = b.saved(stop if is_closed else op("sub", stop, 1), "last")
    b.check(any_of([op("le" if is_closed else "lt", first, stop), is_empty]), ValueError, "low >= high")
    if wanted.type != I64:
        fits = all_of([op("le", wanted.type.lowest, first), op("le", last, wanted.type.highest)])
        b.check(any_of([fits, is_empty]), ValueError, f"a bound is out of the range of {wanted}")
    is_native = dtype == Fixed(int) or (source.is_legacy and dtype == NONE)
    return source.sized(size, wanted, _bounded(source, first, last), is_native)


def _choice(source: _Source, a: Value, size: Value = NONE) -> Value:
    b = source.b
    items = None if isinstance(a, Number) else shapes.as_view(b, a)
    if items and (len(items.shape) != 1 or items.dtype.is_complex):
        raise Refusal("a choice is only made from real numbers in one dimension here", "Draw an index.")
    count = items.shape[0] if items else b.saved(as_index(a, "`a`"))
    b.check(any_of([op("lt", 0, count), _is_empty(b, size)]), ValueError, "there is nothing to choose from")
    index = _bounded(source, ZERO, op("sub", count, 1))
    if items is None:
        return source.sized(size, Dtype(I64), index)
    return source.sized(size, items.dtype, lambda: b.saved(load(b, items, [index()]).expr), is_native=False)


def _gauss(source: _Source) -> ir.Expr:
    """The legacy normal number, by Marsaglia's polar method. That makes two, and the generator keeps one."""
    if platform.machine() != "x86_64":  # where NumPy's build may have fused the multiplications
        raise Refusal("the legacy normal numbers are not supported on this processor", "Use a Generator.")
    b, result = source.b, ir.Var("drawn", F64)
    flag, spare = (source.generator.fields[name] for name in ("has_spare", "spare"))
    assert isinstance(flag, View) and isinstance(spare, View)
    x, y, square, one = ir.Var("x", F64), ir.Var("y", F64), ir.Var("square", F64), const(1, F64)

    def keep(number: ir.Expr, has_one: bool) -> None:
        store(b, spare, [ZERO], Scalar((number,), spare.dtype))
        store(b, flag, [ZERO], Scalar((const(has_one, I32),), flag.dtype))

    with b.apart() as kept:
        b.code.append(ir.Assign(result, load(b, spare, [ZERO]).expr))
        keep(const(0, F64), False)
    with b.apart() as trial:
        for var in (x, y):
            b.code.append(ir.Assign(var, op("sub", op("mul", source.draw("standard_uniform"), 2), one)))
        b.code.append(ir.Assign(square, op("add", op("mul", x, x), op("mul", y, y))))
    with b.apart() as new:
        is_outside = any_of([op("le", one, square), op("eq", square, 0)])
        b.code += [ir.Assign(var, one) for var in (x, y, square)]
        b.code.append(ir.While(is_outside, tuple(trial), ir.SourceLoop("trial", b.span, hidden=True)))
        factor = b.saved(op("sqrt", op("div", op("mul", source.call("log", F64, square), -2), square)))
        keep(op("mul", factor, x), True)
        b.code.append(ir.Assign(result, op("mul", factor, y)))
    b.code.append(ir.If(op("ne", load(b, flag, [ZERO]).expr, 0), tuple(kept), tuple(new)))
    b.steady.add(result)
    b.varying.add(result)
    return result


def _legacy_standard_normal(source: _Source, size: Value = NONE) -> Value:
    return source.sized(size, Dtype(F64), lambda: _gauss(source))


def _legacy_normal(source: _Source, loc: Value = _ZERO, scale: Value = _ONE, size: Value = NONE) -> Value:
    mean, deviation = source.real(loc, "loc"), source.real(scale, "scale", "< 0")
    return source.sized(size, Dtype(F64), lambda: op("add", mean, op("mul", deviation, _gauss(source))))


def _legacy_exponential(source: _Source, scale: Value = _ONE, size: Value = NONE) -> Value:
    mean = source.real(scale, "scale", "< 0")

    def one() -> ir.Expr:
        rest = op("sub", const(1, F64), source.draw("standard_uniform"))
        return op("mul", mean, op("neg", source.call("log", F64, rest)))

    return source.sized(size, Dtype(F64), one)


def _randint(
    source: _Source, low: Value, high: Value = NONE, size: Value = NONE, dtype: Value = NONE
) -> Value:
    return _integers(source, low, high, size, dtype)


def _by_dimensions(method: Callable[..., Value]) -> Callable[..., Value]:
    return lambda source, *sizes: method(source, sizes or NONE)


_SHARED: dict[str, Callable[..., Value]] = {
    "random": _standard("uniform"),
    "uniform": _uniform,
    "choice": _choice,
}
_METHODS: dict[str, Callable[..., Value]] = {
    **_SHARED, **{name: _plain(name) for name in _PLAIN}, "integers": _integers,
    "standard_normal": _standard("normal"), "standard_exponential": _standard("exponential"),
}  # fmt: skip
_LEGACY_METHODS: dict[str, Callable[..., Value]] = {
    **_SHARED, **{name: _plain(name) for name in ("laplace", "gumbel", "logistic", "poisson")},
    "random_sample": _SHARED["random"], "rand": _by_dimensions(_SHARED["random"]),
    "standard_normal": _legacy_standard_normal, "randn": _by_dimensions(_legacy_standard_normal),
    "normal": _legacy_normal, "exponential": _legacy_exponential,
    "randint": _randint,
}  # fmt: skip


def _methods(kind: type) -> dict[str, Callable[..., Value]]:
    module = streams.random_module()
    return {module.Generator: _METHODS, module.RandomState: _LEGACY_METHODS}.get(kind, {}) if module else {}


def has_method(owner: Value, name: str) -> bool:
    return isinstance(owner, Record) and name in _methods(owner.form.kind)


def _default_rng(b: Builder, seed: Value = NONE) -> Value:
    if isinstance(seed, Record) and seed.form.kind is np.random.Generator:
        return seed
    if b.arrays.loop:  # each lasts until the call ends
        raise Refusal("a generator cannot be made in a loop", "Make one before the loop.")
    if isinstance(seed, Scalar) and seed.dtype.type == U64:
        raise Refusal("a seed must fit in np.int64 here")
    args = () if seed == NONE else (b.saved(as_index(by_value(b, seed), "a seed")),)
    b.check(all_of(op("le", 0, each) for each in args), ValueError, "a seed must not be negative")
    b.code.append(ir.Foreign(address := ir.Var("stream", I64), "default_rng", args, b.span, is_request=True))
    b.steady.add(address)
    return Record(Form("generator", np.random.Generator, ("stream",)), {"stream": integer(address)})


def function(callee: Value, shared: Value | None) -> Callable[..., Value] | None:
    """What translates a call that draws, or makes a generator. `np.random` uses the `shared` one."""
    if isinstance(callee, Fixed) and (module := streams.random_module()):
        if callee.value is module.default_rng:
            return _default_rng
        owner, name = getattr(callee.value, "__self__", None), getattr(callee.value, "__name__", "")
        if name not in _methods(type(owner)):
            return None
        if not (owner is streams.global_generator() and isinstance(shared, Record)):
            raise Refusal(f"`{name}` must be called on its generator", f"Write generator.{name}(...).")
        callee = Method(shared, name)
    if not (isinstance(callee, Method) and has_method(generator := callee.owner, callee.name)):
        return None
    assert isinstance(generator, Record)
    method = _methods(generator.form.kind)[callee.name]

    @functools.wraps(method)  # for its signature
    def translated(b: Builder, /, *args: Value, **kwargs: Value) -> Value:
        return method(_Source(b, generator), *args, **kwargs)

    return translated

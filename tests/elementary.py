"""One C function that calls every elementary function, and arguments that reach all their paths."""

import functools
import itertools
import math

import numpy as np

import polymagic
from polymagic.ir.operations import LIBRARY_MATH

NAMES = LIBRARY_MATH
BINARY = "pow", "hypot", "atan2", "fmod", "remainder", "fdim", "nextafter", "ldexp"
EXACT = "logb", "round", "fmod", "remainder", "fdim", "nextafter", "ldexp"


def source(dtype, names=NAMES):
    """`f(n, x, y, z)`, which sets each row of `z` to one function of the same rows of `x` and `y`."""
    type, ending = ("float", "f") if np.dtype(dtype) == np.float32 else ("double", "")
    arrays = ", ".join(f"{type} {array}[{len(names)}][n]" for array in "xyz")
    lines = []
    for k, name in enumerate(names):
        y = f"y[{k}][i]"
        second = f"{y} > -1e9f && {y} < 1e9f ? (int){y} : 7" if name == "ldexp" else y
        lines.append(f"z[{k}][i] = {name}{ending}(x[{k}][i]{f', {second}' if name in BINARY else ''});")
    return f"#include <math.h>\nvoid f(long n, {arrays}) {{ for (long i = 0; i < n; i++) {{ {' '.join(lines)} }} }}"


def results(function, x, y):
    function(x.shape[1], x, y, z := np.zeros_like(x))
    return z


def special(dtype, names=NAMES):
    """Every pair of some special numbers, for each function."""
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.5,
        1,
        1.5,
        2,
        3,
        2 / info.eps - 1,
        2 / info.eps,
        info.max,
    ]
    numbers = [math.nan, *(sign * size for size in (*sizes, math.inf) for sign in (1, -1))]
    columns = np.array(list(itertools.product(numbers, repeat=2)), dtype).T
    return [np.tile(column, (len(names), 1)) for column in columns]


def _numbers(rng, dtype, count):
    """Any bits, moderate sizes, the edges of overflow, and the neighbours of round numbers and of k pi/2."""
    info = np.finfo(dtype)

    def spread(low, high):
        return rng.choice([-1, 1], count) * np.exp2(rng.uniform(low, high, count))

    kinds = [
        np.frombuffer(rng.bytes(count * info.bits // 8), dtype),
        spread(-info.nmant - 8, info.nmant),
        spread(-4, 6),
        rng.uniform(-1, 1, count),
        rng.uniform(-4, 4, count),
        rng.uniform(-1.06, 1.06, count) * info.maxexp * rng.choice([1, math.log(2), 0.18, 0.03], count),
        rng.choice([-1, 0.5, 1, 1, 2, -2.5, -3], count) + spread(-info.nmant, -1),
        np.rint(spread(0, 40)) * (math.pi / 2),
        spread(info.minexp - info.nmant, info.minexp + 2 * info.nmant),
        spread(info.maxexp - 12, info.maxexp),
    ]
    return np.choose(rng.integers(len(kinds), size=count), [kind.astype(dtype) for kind in kinds])


@np.errstate(all="ignore")
def random(dtype, count, names=NAMES, seed=0):
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    x, y = (np.array([_numbers(rng, dtype, count) for _ in names]) for _ in "xy")
    half = slice(count // 2)
    for own, other, name in zip(x, y, names, strict=True):
        if name == "pow":  # results over the whole range, and whole exponents
            own[half] = abs(own[half])
            other[half] = (rng.uniform(-1.05, 1, count) * info.maxexp / np.log2(own))[half]
            other[::5] = np.rint(other[::5])
        elif name in BINARY and name != "ldexp":  # operands of like size
            other[half] = (own * rng.uniform(-3, 3, count))[half]
    return x, y


@functools.cache
def sample(dtype):
    """The special arguments and then random ones, and their results on `serial`."""
    x, y = (np.hstack(parts) for parts in zip(special(dtype), random(dtype, 500), strict=True))
    return x, y, results(polymagic.compile(source(dtype), target="serial"), x, y)


def unlike(got, want):
    """The functions whose bits differ anywhere, apart from the payloads of NaNs."""
    same = ((got == want) & (np.signbit(got) == np.signbit(want))) | (np.isnan(got) & np.isnan(want))
    return [name for name, row in zip(NAMES, same, strict=True) if not row.all()]

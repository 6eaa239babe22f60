"""Run one seed's array program with NumPy and on polymagic's targets, which must also give the same bits."""

import functools
import random
import re

import numpy as np

import polymagic
from tests.numpy_oracle import Outcome, by_numpy, compiled, differences
from tests.oracle import TARGETS

from .array_generator import Generator
from .programs import LAYOUTS
from .slips import by_strict_numpy

SHAPES = {"A": "nm", "B": "nm", "x": "n", "y": "m"}
DTYPES = ["f8"] * 5 + ["f4"] * 3 + ["i8", "i4", "u1", "?", "c16"]


def _arguments(seed, kinds, has_nan, overlaps, n, m, is_exact=True):
    """B lies in A's memory if it `overlaps`."""
    rng, memory, arrays = np.random.default_rng(seed), {}, []
    count = 2 * (n + 1) * (m + 1) + 2
    for name, (dtype, layout) in kinds.items():
        numbers = rng.integers(-2 * (dtype != "u1"), 4, (2, count)) + (0 if is_exact else rng.random(count))
        if has_nan and dtype[0] == "f":
            numbers = np.where(rng.random(count) < 0.06, rng.choice([np.nan, np.inf], count), numbers)
        memory[name] = (numbers[0] + 1j * numbers[1] if dtype == "c16" else numbers[0]).astype(dtype)
        own = memory["A"][1:] if name == "B" and overlaps else memory[name]
        arrays.append(LAYOUTS[layout](own, [{"n": n, "m": m}[d] for d in SHAPES[name]]))
    return *arrays, rng.integers(0, max(min(n, m), 1), n), n, m


def check(seed, targets=TARGETS):
    """Raise `AssertionError` at the first disagreement. Return whether the program was accepted."""
    rng = random.Random(seed)
    usual, unusual = rng.choice(DTYPES), rng.choice([0, 0.5])
    kinds = {
        name: (
            rng.choice(DTYPES) if rng.random() < 0.3 else usual,
            rng.choice(list(LAYOUTS)) if rng.random() < unusual else "dense",
        )
        for name in SHAPES
    }
    make = functools.partial(_arguments, seed, kinds, rng.random() < 0.3, rng.random() < 0.2)
    sizes = [rng.choice([(5, 4), (4, 4), (3, 6)]), (rng.randint(2, 7), rng.randint(2, 7))]
    sizes.append(rng.choice([(0, 3), (3, 0), (0, 0), (2, 2), (1, 3), (4, 1)]))
    calls = [functools.partial(make, *size) for size in sizes]
    generator = Generator(rng, [*SHAPES, "k", "n", "m"], SHAPES, calls)
    source, results = generator.function()
    # Large enough for tiles and vectors, unless the program squares its sizes.
    large = (
        sizes[0]
        if re.search("outer|meshgrid", source)
        else tuple(8 * n + (sizes[0][0] > 4) for n in sizes[0])
    )
    doing, first = "compiling", None
    try:
        for target in targets:
            program = compiled(source, target)
            for size, call in zip(sizes, calls, strict=True):
                doing = f"on {target} with n, m = {size} and {kinds}"
                got, want = Outcome.of(program, call()), Outcome.of(by_numpy(source), call())
                if isinstance(got.error, IndexError) and not isinstance(want.error, IndexError):
                    want = Outcome.of(by_strict_numpy(source), call())
                wrong = differences(got, want, results, generator.rounded, signed_zeros=False)
                assert not wrong, "\n".join(wrong)
            doing = f"on {targets[0]} and {target} with numbers that round, n, m = {large} and {kinds}"
            got = Outcome.of(program, make(*large, is_exact=False))
            first = first or got
            assert not (wrong := differences(got, first, results)), "\n".join(wrong)
    except polymagic.SourceError:
        return False
    except Exception as error:
        raise AssertionError(
            f"seed {seed}, {doing}: {type(error).__name__}: {error}\n\n{source}\n"
            f"To repeat it: python -m tests.differential --of arrays {seed} {seed}"
        ) from error
    return True

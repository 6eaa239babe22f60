"""Run one seed's Python function in CPython and on polymagic's targets, and compare every bit."""

import random
import warnings

import numpy as np

import polymagic
from tests.oracle import TARGETS, bits, is_parallel

from .generator import ARRAYS, Generator

MARGIN = 4  # elements on both sides of every array, where a stray store would show
# An array of some shape, from memory that has room for twice each extent.
LAYOUTS = {
    "dense": lambda memory, shape: memory[: np.prod(shape)].reshape(shape),
    "transposed": lambda memory, shape: memory[: np.prod(shape)].reshape(shape[::-1]).T,
    "reversed": lambda memory, shape: memory[: np.prod(shape)].reshape(shape)[::-1],
    "strided": lambda memory, shape: memory[: 2 * np.prod(shape)].reshape(*shape, 2)[..., 0],
}


def check(seed, targets=TARGETS):
    """Raise `AssertionError` at the first disagreement. Return whether the simulator ran in parallel."""
    rng = random.Random(seed)
    generator = Generator(rng)
    source = generator.function()
    exec(source, variables := {})
    # The same layouts for every call, since each combination is compiled anew.
    unusual = rng.choice([0, 0.4])
    layouts = {name: rng.choice(list(LAYOUTS)) if rng.random() < unusual else "dense" for name in ARRAYS}
    sizes = [rng.sample([rng.choice([32, 37, 64]), rng.choice([5, 7, 32])], 2), rng.choices([2, 3, 6], k=2)]
    sizes.append(rng.sample([0, rng.choice([0, 4])], 2) if rng.random() < 0.8 else [1, rng.choice([1, 3])])
    calls = [(*pair, rng.choice([0, 1, 2, 3]), {}) for pair in sizes]
    if rng.random() < 0.3:
        guest, host = rng.sample(rng.choice(["ABC", "ABCxyuv"]), 2)
        calls.append((6, 5, 2, {guest: (host, rng.choice([0, 1, 3]))}))

    def outcome(function, n, m, k, overlaps):
        memory, arguments = _arguments(seed, generator.dtype, layouts, {"n": n, "m": m}, overlaps)
        with warnings.catch_warnings(action="ignore"):
            results = function(*arguments, k)
        found = {f"result {position}": (type(r), bits(np.array(r))) for position, r in enumerate(results)}
        return found | {name: bits(allocation) for name, allocation in memory.items()}

    expected = [outcome(variables["f"], *call) for call in calls]
    parallel = False
    doing = "compiling"
    try:
        compiled = polymagic.compile(source, strict=True)
        for target in targets:
            program = compiled.using(target=target, threads=2)
            for call, want in zip(calls, expected, strict=True):
                doing = f"on {target} with n, m, k, overlaps = {call} and {layouts}"
                got = outcome(program, *call)
                wrong = [name for name in want if got[name] != want[name]]
                assert not wrong, f"these differ: {', '.join(wrong)}"
                parallel |= target == "sim" and is_parallel(program.last_run)
    except Exception as error:
        raise AssertionError(
            f"seed {seed}, {doing}: {type(error).__name__}: {error}\n\n{source}\n"
            f"To repeat it: python -m tests.differential --of python {seed} {seed}"
        ) from error
    return parallel


def _arguments(seed, dtype, layouts, sizes, overlaps):
    """The allocations, and the arrays in them. `overlaps` moves an array to an offset in another's."""
    rng = np.random.default_rng(seed)
    count = 2 * (sizes["n"] + 1) * (sizes["m"] + 1) + 3 * MARGIN
    scale = 5 if dtype.startswith("int") else 1
    memory = {name: (scale * rng.uniform(-2, 2, count)).astype(dtype) for name in ARRAYS}
    arrays = []
    for name, dimensions in ARRAYS.items():
        host, shift = overlaps.get(name, (name, 0))
        arrays.append(LAYOUTS[layouts[name]](memory[host][MARGIN + shift :], [sizes[d] for d in dimensions]))
    return memory, [*arrays, rng.integers(-sizes["n"], max(sizes["n"], 1), sizes["n"])]

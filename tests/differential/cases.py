"""From a seed to a function, a few calls of it, and what the oracle says each call does."""

import math
import random
from dataclasses import dataclass

import numpy as np

from . import oracle
from .generator import Generator
from .printer import to_c
from .tree import SIZES

# A case takes the first of these, in some order, that keeps the oracle quick. 37 and 70 pass a tile's edge.
LARGE_SIZES = [(70, 70, 37), (70, 37, 37), (70, 37, 5), (37, 37, 5), (70, 5, 5), (37, 5, 5), (37, 5, 2)]
# Half of the cases also run with these in their place, which end at a tile's edge.
ROUND_SIZES = {70: 64, 37: 32, 5: 4}
MAX_ITERATIONS = 8000
MAX_LINES = 50
MARGIN = 4  # elements on both sides of every array, where a stray store would show


@dataclass(frozen=True)
class Call:
    """`views` holds each array parameter's allocation, offset and shape; `memory` the allocations."""

    sizes: tuple
    views: tuple
    memory: dict
    overlap: str | None

    def fresh(self):
        """Copies of the allocations, and the arguments that point into them."""
        memory = {name: allocation.copy() for name, allocation in self.memory.items()}
        arrays = [memory[name][at : at + math.prod(shape)].reshape(shape) for name, at, shape in self.views]
        return memory, [*self.sizes, 0.625, *arrays]

    def __str__(self):
        sizes = ", ".join(f"{name}={size}" for name, size in zip(SIZES, self.sizes, strict=True))
        return f"{sizes}; {self.overlap}" if self.overlap else sizes


@dataclass(frozen=True)
class Outcome:
    """What a call leaves and returns, or the access with which it goes out of bounds."""

    memory: dict | None = None
    result: float | None = None
    out_of_bounds: str | None = None


@dataclass(frozen=True)
class Case:
    source: str
    calls: list  # of (Call, Outcome)


def make_case(seed):
    rng = random.Random(seed)
    while True:
        generator = Generator(rng)
        function = generator.function()
        source = to_c(function)
        large = _large_sizes(rng, generator.loops)
        if large is None or source.count("\n") > MAX_LINES:
            continue
        indices = {table.name for table in generator.arrays.tables.values()}
        calls = [
            _call(rng, function, indices, large),
            _call(rng, function, indices, rng.sample([0, rng.choice([0, 1, 5]), 5], 3)),
            _call(rng, function, indices, rng.choices([1, 2, 5], k=3)),
            _call(rng, function, indices, rng.choices([5, 6, 9], k=3)),
        ]
        if rng.random() < 0.5:
            calls.append(_call(rng, function, indices, [ROUND_SIZES.get(size, size) for size in large]))
        # The original order is one more program to compile, so not every case asks for it.
        if rng.random() < 0.5:
            calls.append(_call(rng, function, indices, rng.choices([5, 6, 9], k=3), overlapping=True))
        try:
            outcomes = [_outcome(function, call) for call in calls]
        except oracle.TooLargeError:
            continue
        if _informative(calls[0], outcomes[0]):
            return Case(source, list(zip(calls, outcomes, strict=True)))


def _large_sizes(rng, loops):
    for choice in LARGE_SIZES:
        for _ in range(4):
            sizes = dict(zip(SIZES, rng.sample(choice, 3), strict=True))
            if sum(math.prod(sizes[size] for size in loop) for loop in loops) <= MAX_ITERATIONS:
                return list(sizes.values())
    return None


def _call(rng, function, indices, sizes, overlapping=False):
    variables = dict(zip(SIZES, sizes, strict=True))
    shapes = {a.name: tuple(oracle.evaluate(e, variables) for e in a.extents) for a in function.arrays}
    places = {name: (name, MARGIN) for name in shapes}
    overlap = None
    data = [array for array in function.arrays if array.name not in indices]
    pairs = [(a.name, b.name) for a in data for b in data if a != b and a.type == b.type]
    if overlapping and pairs:
        (host, guest), shift = rng.choice(pairs), rng.choice([0, 0, 1, 3])
        places[guest] = (host, MARGIN + shift)
        overlap = f"{guest} starts {shift} elements into {host}"
    views = tuple((*places[name], shape) for name, shape in shapes.items())

    values = np.random.default_rng(rng.getrandbits(32))
    memory = {}
    for array in function.arrays:
        ends = [at + math.prod(shape) for name, at, shape in views if name == array.name]
        if not ends:
            continue
        count = max(ends) + MARGIN
        if array.name in indices:
            contents = values.integers(0, max(shapes[array.name][0], 1), count)
        else:
            contents = values.integers(-9, 10, count) if array.type == "int" else values.uniform(-2, 2, count)
        memory[array.name] = contents.astype(oracle.DTYPES[array.type])
    return Call(tuple(sizes), views, memory, overlap)


def _outcome(function, call):
    memory, arguments = call.fresh()
    try:
        return Outcome(memory, oracle.run(function, arguments))
    except oracle.OutOfBoundsError as error:
        return Outcome(out_of_bounds=str(error))


def _informative(call, outcome):
    """A function that leaves few distinct values behind could be run in many wrong orders unnoticed."""
    if outcome.out_of_bounds:
        return True
    written = [after[after != call.memory[name]] for name, after in outcome.memory.items()]
    return len(np.unique(np.concatenate(written))) >= 8

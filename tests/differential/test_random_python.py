"""Random Python functions, and scalar operations on every pair of types, give what CPython gives."""

import pytest

from .python import effects, mixed, programs, scalars

SEEDS_PER_TEST = 5


@pytest.mark.parametrize("first", range(0, 15, SEEDS_PER_TEST))
def test_programs_agree_and_some_run_in_parallel(first):
    assert sum(map(programs.check, range(first, first + SEEDS_PER_TEST)))


@pytest.mark.parametrize("first", range(0, 10, SEEDS_PER_TEST))
def test_programs_with_mixed_types_agree_and_some_are_accepted(first):
    assert sum(map(mixed.check, range(first, first + SEEDS_PER_TEST)))


@pytest.mark.parametrize("seed", range(len(scalars.TYPES)), ids=lambda seed: scalars.TYPES[seed].__name__)
def test_scalar_operations_agree(seed):
    scalars.check(seed)


@pytest.mark.parametrize("seed", range(8))
def test_side_effects_keep_their_order(seed):
    effects.check(seed)

"""Random array programs give what NumPy gives, and the same bits on every target."""

import pytest

from .python import arrays

SEEDS_PER_TEST = 2


@pytest.mark.parametrize("first", range(0, 4, SEEDS_PER_TEST))
def test_programs_agree_and_some_are_accepted(first):
    assert sum(map(arrays.check, range(first, first + SEEDS_PER_TEST)))

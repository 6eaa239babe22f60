"""Random loop nests give the oracle's bits on `serial`, `cpu` and `sim`."""

import functools
import itertools

import pytest

from .compare import check

SEEDS = range(40)

checked = functools.cache(check)


@pytest.mark.parametrize("seed", SEEDS)
def test_targets_agree_with_the_oracle(seed):
    checked(seed)


def test_many_nests_really_run_in_parallel():
    """A compiler that always kept the source's order would pass the test above."""
    enough = len(SEEDS) * 2 // 5
    # Stopping at `enough` spares a test process that has not seen these seeds from compiling them all.
    parallel = list(itertools.islice(filter(checked, SEEDS), enough))
    assert len(parallel) == enough

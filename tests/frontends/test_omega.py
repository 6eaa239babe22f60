"""The test for integer solutions, against trying every point of a box."""

import itertools

import numpy as np

from polymagic.frontends.llvm.rerolling.omega import has_no_solution


def test_it_never_denies_a_solution_and_nearly_always_sees_that_there_is_none():
    random, points = (
        np.random.default_rng(0),
        np.array([(1, *p) for p in itertools.product(range(-4, 5), repeat=3)]),
    )
    box = [{0: 4, variable: sign} for variable in (1, 2, 3) for sign in (1, -1)]
    seen = []
    for _ in range(600):
        zeros, rows = (random.integers(-7, 8, (random.integers(most), 4)) for most in (3, 5))
        solvable = ((points @ zeros.T == 0).all(1) & (points @ rows.T >= 0).all(1)).any()
        sparse = [[{k: f for k, f in enumerate(row) if f} for row in each.tolist()] for each in (zeros, rows)]
        denied = has_no_solution(sparse[0], [*sparse[1], *box])
        assert not (solvable and denied)
        seen += [] if solvable else [denied]
    assert len(seen) > 100 and np.mean(seen) > 0.9

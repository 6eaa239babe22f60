"""Straight-line code checks a subscript once, for as long as it keeps its value."""

import numpy as np
import pytest

import polymagic


def compiled(body, target="serial"):
    source = f"void f(int n, long i, long at[2], double A[n], double B[n], double C[2]) {{\n{body}\n}}"
    return polymagic.compile(source, target=target)


def arguments(i):
    return 4, i, np.array([1, 2]), np.arange(4.0), np.arange(4.0), np.ones(2)


def test_a_repeated_subscript_is_checked_once():
    once, often = (compiled("A[i + 1] += B[i + 1];" * count) for count in (1, 9))
    failures = [len(each.inspect((), {})[0].host_code("serial").tables.failures) for each in (once, often)]
    assert failures == [1, 1]
    often(*(args := arguments(2)))
    assert args[3].tolist() == [0, 1, 2, 30]


@pytest.mark.parametrize("target", ["serial", "cpu"])
@pytest.mark.parametrize(
    "body",
    [
        "A[i] = 1; i = at[1] * i;\nA[i] = 2;",
        "A[at[0]] = 1; at[0] = 4;\nA[at[0]] = 2;",
        "A[i] = 1;\nC[i] = 2;",
        "A[0] = at[0] > 1 ? A[i + 1] : 0;\nA[i + 1] = 2;",
        "if (at[0] > 1) A[i + 1] = 1;\nA[i + 1] = 2;",
    ],
)
def test_a_subscript_that_may_differ_or_was_skipped_is_checked_again(body, target):
    with pytest.raises(IndexError, match="line 3"):
        compiled(body, target)(*arguments(3))

"""A slice of the random nests whose parallelism is hidden."""

from .hidden import check


def test_they_agree_with_gcc_and_many_run_in_parallel():
    assert sum(map(check, range(10))) >= 4

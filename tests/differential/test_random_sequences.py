"""Sequences of calls give what CPython gives, while globals, closures, defaults and helpers change."""

import pytest

from .python import sequences


@pytest.mark.parametrize("seed", range(10))
def test_every_call_agrees(seed):
    sequences.check(seed)

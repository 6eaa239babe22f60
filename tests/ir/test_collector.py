import gc

import pytest

import polymagic


@pytest.mark.parametrize("threshold", [0, 123, 10**7])
def test_compiling_leaves_the_collector_as_the_user_set_it(threshold):
    before = gc.get_threshold()
    gc.set_threshold(threshold, 7, 9)
    try:
        assert polymagic.compile("int f(int n) { return n + 1; }", target="serial")(1) == 2
        with pytest.raises(polymagic.SourceError):
            polymagic.compile("int f(int n) { return missing; }")
        assert gc.get_threshold() == (threshold, 7, 9)
    finally:
        gc.set_threshold(*before)

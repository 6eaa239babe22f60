import pytest

from . import memory


@pytest.mark.parametrize("seed", range(8))
def test_structs_the_heap_and_goto_agree_with_gcc(seed):
    memory.check(seed, ["sim" if seed % 2 else "cpu"])

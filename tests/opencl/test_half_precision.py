"""Halves in OpenCL C, which holds them as bits and converts them with functions of its own."""

import pytest

from tests.frontends.test_halves import ARITHMETIC, CONVERSIONS, agrees_with_python, conversions, operands


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("source", "make"),
    [(CONVERSIONS, conversions), (ARITHMETIC, operands)],
    ids=["conversions", "arithmetic"],
)
def test_halves_have_numpys_bits(source, make):
    agrees_with_python(source, make, "opencl")

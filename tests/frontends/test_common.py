"""The front ends' shared arithmetic and views, against Python's integers and NumPy's slices."""

import itertools
import math
import operator

import numpy as np
import pytest

from polymagic.frontends.common import signless, views
from polymagic.frontends.common.views import Axis
from polymagic.ir.operations import const
from polymagic.ir.types import F64

each_width = pytest.mark.parametrize("bits", [1, 8, 24, 32, 64])


def samples(bits):
    """Bit patterns, each with its signed value and its constant."""
    top = 1 << bits
    for pattern in sorted({0, 1, 6 % top, top // 2 - 1, top // 2, top - 1}):
        value = pattern - top if pattern >= top // 2 else pattern
        yield pattern, value, const(value, signless.holder(bits))


@each_width
def test_integers_compare_as_they_are_read(bits):
    for (p, x, a), (q, y, b) in itertools.product(samples(bits), repeat=2):
        for name in ("lt", "le", "gt", "ge"):
            assert signless.compare(f"u{name}", a, b, bits).value == getattr(operator, name)(p, q)
            assert signless.compare(f"s{name}", a, b, bits).value == getattr(operator, name)(x, y)


@each_width
def test_bits_are_counted_within_the_width(bits):
    for pattern, _, value in samples(bits):
        digits = f"{pattern:0{bits}b}"
        counts = digits.count("1"), bits - len(digits.lstrip("0")), bits - len(digits.rstrip("0"))
        assert (
            tuple(signless.count_bits(n, value, bits, []).value for n in ("ctpop", "ctlz", "cttz")) == counts
        )


@each_width
def test_extension_and_truncation(bits):
    for pattern, signed, value in samples(bits):
        for new_bits, as_unsigned in itertools.product((1, 16, 40, 64), (True, False)):
            found = signless.converted(value, bits, signless.holder(new_bits), new_bits, as_unsigned)
            expected = (pattern if as_unsigned else signed) % (1 << new_bits)
            assert found.type == signless.holder(new_bits)
            assert signless.unsigned(found, new_bits).value == expected


def test_only_an_unordered_comparison_holds_for_a_nan():
    nan, one = const(math.nan, F64), const(1, F64)
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        assert [signless.compare(order + name, nan, one, 64).value for order in "ou"] == [0, 1]


def test_a_view_of_a_view_of_a_view():
    A = np.arange(4 * 9 * 8).reshape(4, 9, 8)
    axes = Axis(const(2)), Axis(const(1), 0, const(2)), Axis(const(7), 1, const(-1))
    axes = views.composed(axes, views.permutation([1, 0]))
    axes = views.composed(axes, [Axis(const(1), 0, const(3)), Axis(const(2), 1)])
    for index, element in np.ndenumerate(A[2, 1::2, ::-1].T[1::3, 2:]):
        assert A[tuple(at.value for at in views.subscripts(axes, [const(i) for i in index]))] == element

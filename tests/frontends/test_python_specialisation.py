"""What is decided for one call's arguments: constants, branches, classes, and the methods of records."""

import numbers
import pickle

import numpy as np
import pytest

import polymagic

strictly = polymagic.polyacc(target="serial", strict=True)
X = np.arange(1.0, 25).reshape(2, 3, 4)


def assert_same(found, wanted):
    assert type(found) is type(wanted)
    if isinstance(wanted, tuple):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_allclose(found, wanted, rtol=1e-6, strict=True)


def agreeing(function, *calls):
    """Compile a function and make each call twice, the second time by a fast path."""
    program = strictly(function)
    for args in calls * 2:
        assert_same(program(*args), function(*args))
    return program


def total(x, scale, axis=-1, keepdims=False):
    if axis < 0:
        axis += x.ndim
    return x.sum(axis=axis, keepdims=keepdims) * scale


def test_an_axis_and_a_flag_may_be_arguments_or_defaults():
    calls = [(X, 2, axis, keepdims) for axis in (0, 1) for keepdims in (True, False)]
    program = agreeing(total, (X, 2), *calls, (X, 2, np.int64(1)), (X, 2, np.int64(0)))
    with pytest.raises(np.exceptions.AxisError):
        program(X, 2, 3)
    assert_same(pickle.loads(pickle.dumps(program))(X, 2, 1), total(X, 2, 1))


def test_only_the_arguments_that_must_be_constants_are():
    assert len(agreeing(total, (X, 2), (X, 3), (X[:, 1:].copy(), 400)).specialisations()) == 1


def test_an_axis_that_depends_on_data_is_refused():
    def along(x, k):
        return x.sum(int(x[0, 0, 0]) + k)

    with pytest.raises(polymagic.SourceError, match="an axis must be a constant"):
        strictly(along)(X, 0)


def test_flags_and_shapes_decide_a_branch_whose_sides_differ_in_type():
    def labels(y, t, both):
        if t.size == y.size:
            t = t.argmax(axis=1)
        return (t, y) if both else t + 1

    y = X[0]
    agreeing(labels, (y, y, False), (y, y, True), (y, y[1:], False))


def test_isinstance_is_decided_by_the_types():
    def kinds(x, pad, mode):
        pad = (pad, pad) if isinstance(pad, int) else pad
        return (
            pad[1], isinstance(x, np.ndarray), isinstance(x[0], (str, float)), isinstance(x[0], np.floating),
            isinstance(pad[0], numbers.Integral), isinstance([1], tuple), isinstance(mode, str),
            isinstance(max(x[0], 0), int), isinstance(True, int),
        )  # fmt: skip

    agreeing(kinds, (np.ones(2), 1, "same"), (-np.ones(2), 1, "same"), (np.ones(2, "f4"), (0.5, 2), None))


def test_arrays_are_joined_by_subscripts_and_compared_with_tuples():
    def joined(x, A):
        return np.r_[0, x, 1.5, [1, 2][0]], np.r_[x[::-1], [3, 4]], np.r_[1, 2], np.c_[x, A], x == (1, 0, 1)

    agreeing(joined, (np.ones(3, "f4"), X[0]), (np.arange(3), X[0]))


def test_an_array_is_not_taken_to_differ_from_none_as_a_whole():
    def missing(x):
        return x == None  # noqa: E711

    assert_same(polymagic.polyacc(missing)(X), missing(X))


def test_the_size_of_complex_numbers_at_the_extremes():
    def sizes(z):
        return np.abs(z), abs(z)

    parts = [0.0, -3.0, 4.0, 1e-310, 1e300, np.inf, np.nan]
    agreeing(sizes, (np.array([complex(x, y) for x in parts for y in parts]),))


class Leaky:
    floor = 0.5

    def __init__(self, slope):
        self.slope = slope

    def __call__(self, x):
        return np.where(x > 9, x, self.slope * x + self.floor)


class Layer:
    def __init__(self):
        self.weights, self.activation, self.notes = X[0].copy(), Leaky(0.1), {}

    @property
    def width(self):
        return self.weights.shape[1]

    @staticmethod
    def doubled(x):
        return 2 * x

    def scaled(self, x, by=3):
        return self.doubled(x) * by / self.width

    @strictly
    def forward(self, x):
        return self.activation(self.scaled(x) * self.weights)

    @classmethod
    @polymagic.polyacc
    def named(cls, x):
        return cls.__name__, x + 1


def test_a_method_is_bound_and_sees_changes_to_its_object_and_its_class(monkeypatch):
    layer = Layer()

    def check():
        for _ in range(2):
            assert_same(layer.forward(X[1]), Layer.forward.__wrapped__(layer, X[1]))

    check()
    layer.activation.slope = 0.3
    monkeypatch.setattr(Leaky, "floor", 2.5)
    layer.weights = layer.weights / 50
    check()
    monkeypatch.setattr(Layer, "doubled", staticmethod(np.sqrt))
    check()
    assert layer.named(1) == ("Layer", 2)
    assert_same(strictly(layer.scaled)(X), layer.scaled(X))
    layer.scaled = Layer().doubled, {}
    with pytest.raises(polymagic.SourceError, match="scaled"):
        layer.forward(X[1])


def test_a_short_loop_is_unrolled_for_its_constants():
    def spread(A, weights, depth):
        total = A * 0
        for axis in range(A.ndim):
            for shift in (-1, 1):
                total += np.roll(A, shift, axis)
        for k in range(depth):
            total = total @ weights[k]
        return total

    weights = X[0].T.copy(), X[1]
    agreeing(spread, (X[0], weights, 2), (X[0], weights, 1))


def test_a_first_iteration_may_change_a_type():
    def gathered(A, n):
        total, last, i, least = 0, None, -1, 0.0
        for i in range(n - 1, -1, -2):
            total += A[i]
            if last is not None and A[i, 0] < 2:
                break
            last = A[i]
        else:
            least = sum(row * k for k, row in enumerate(A)).min()
        return total, i, least

    A = X.reshape(6, 4)
    agreeing(gathered, *((A, n) for n in (6, 5, 1, 0)))


def test_which_size_of_a_reshape_is_left_open_is_a_premise():
    def folded(x, rows, columns):
        return x.reshape(rows, columns) + 1

    program = agreeing(folded, (X, 4, 6), (X, -1, 6), (X, 8, -1), (X, 2, 12))
    for wrong in [(5, 6), (-1, -1)]:
        with pytest.raises(ValueError, match="shape"):
            program(X, *wrong)

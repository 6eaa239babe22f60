"""What keeps array programs small: premises about shapes, hoisted checks, and temporaries that vanish."""

import copy
import itertools
import math
import warnings

import numpy as np
import pytest

import polymagic
from polymagic.ir import nodes as ir
from polymagic.ir.traverse import statements


def compiled(function, target="cpu"):
    return polymagic.polyacc(function, target=target, strict=True)


def outcome(function, *args):
    args = copy.deepcopy(args)
    try:
        result = function(*args)
    except (ValueError, IndexError, ArithmeticError) as error:
        result = type(error).__name__
    return [np.asarray(each).tolist() for each in (result, *args)]


def values(*shape):
    return np.random.default_rng(shape).integers(1, 9, shape).astype(float)


def blend(a, b):
    a[1:4] = a[:3] + b[-3:]
    return a * b


def test_shapes_that_break_a_premise_get_other_code():
    program = compiled(blend)
    with warnings.catch_warnings(action="ignore", category=polymagic.FallbackWarning):
        for n, m in [(9, 9), (9, 1), (4, 9), *itertools.product((0, 1, 3, 4, 6), repeat=2), (9, 9)]:
            assert outcome(program, values(n), values(m)) == outcome(blend, values(n), values(m)), (n, m)
    assert len(program.specialisations()) <= 5


def test_other_sizes_share_the_code_and_a_broadcast_is_no_fallback():
    program = compiled(blend)
    for n in (5, 8, 1000):
        program(values(n), values(n))
    assert len(program.specialisations()) == 1
    assert [var.name for var in program.specialisations()[0].function.extents] == ["a_shape0"]
    program(values(7), values(1))
    assert program.last_run.fallback is None


def diffuse(u, steps, dt, dx):
    for _ in range(steps):
        u[0] += 1
        u[1:-1] += dt / dx**2 * (u[2:] - 2 * u[1:-1] + u[:-2])


@pytest.mark.filterwarnings("ignore::polymagic.FallbackWarning")
@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_a_hoisted_check_raises_where_python_does(target):
    program = compiled(diffuse, target)
    for steps, dx in itertools.product((3, 0), (2.0, 0.0, 1e200)):
        assert outcome(program, values(9), steps, 0.5, dx) == outcome(diffuse, values(9), steps, 0.5, dx)


def test_arguments_that_overlap_are_read_before_they_are_written():
    def shift(a, b):
        a[:] = b * 2

    got, expected = values(50), values(50)
    (program := compiled(shift))(got[1:], got[:-1])
    shift(expected[1:], expected[:-1])
    assert got.tolist() == expected.tolist() and program.last_run.fallback is None


def allocated(program):
    body = program.specialisations()[0].function.body
    return [stmt.array for stmt in statements(body) if isinstance(stmt, ir.Declare | ir.Allocate)]


def test_named_temporaries_are_fused_into_one_kernel():
    def three(a, b):
        s = a + b
        d = a - b
        p = s * d
        return np.sqrt(np.abs(p)) + s

    args, program = (values(70), values(70)[::-1].copy()), compiled(three, "sim")
    assert outcome(program, *args) == outcome(three, *args)
    plan = program.plan(*args)
    assert len(plan.kernels) == len(allocated(program)) == 1
    assert [(each.name, each.stored) for each in plan.temporaries] == [(name, None) for name in "sdp"]
    line = plan.temporaries[0].line
    assert f"array s (line {line}) is never stored: it is fused into line {line + 3}" in str(plan)


def test_a_table_of_distances_builds_no_cube():
    def distances(X, Y):
        return ((X[:, None] - Y) ** 2).sum(2)

    args, program = (values(9, 4), values(7, 4)), compiled(distances)
    assert outcome(program, *args) == outcome(distances, *args)
    assert [len(array.shape) for array in allocated(program)] == [2]


def test_a_row_temporary_in_a_pair_loop_needs_one_launch():
    def forces(position, force):
        for i in range(len(position)):
            for j in range(len(position)):
                gap = position[j] - position[i]
                force[i] += gap / ((gap * gap).sum() + 1)

    args, program = (values(20, 3), np.zeros((20, 3))), compiled(forces, "sim")
    assert outcome(program, *args) == outcome(forces, *args)
    assert len(program.last_run.launches) == 1


def test_a_costly_temporary_is_computed_once():
    def softmax(x):
        e = np.exp(x)
        return e / e.sum(axis=1, keepdims=True)

    x, program = values(6, 5), compiled(softmax)
    np.testing.assert_allclose(program(x), softmax(x), rtol=1e-14)
    (e,) = program.plan(x).temporaries
    assert "costly" in e.stored and not e.fused


def test_a_sum_has_the_same_bits_with_and_without_premises():
    def total(x, pad):
        return x.sum() + 0 * (len(pad[:1]) + len(pad[:2]) + len(pad[:3]) + len(pad[:4]))

    general = compiled(total)
    for n in range(4):
        general(values(5), np.zeros(n))
    for n in (1000, 1_200_000):
        args = np.random.default_rng(n).standard_normal(n) * 1e10 ** values(n), np.zeros(9)
        assert general(*args) == compiled(total)(*args)
    assert not general.specialisations()[-1].function.premises


def statistics(A, pad):
    A = A + 0 * (len(pad[:1]) + len(pad[:2]) + len(pad[:3]) + len(pad[:4]))
    return A.sum(axis=1), A.T.argmax(axis=0), A.max(axis=1, keepdims=True)


def test_a_few_long_rows_are_reduced_in_parts_with_the_same_bits_everywhere():
    A, pad = np.random.default_rng(0).standard_normal((3, 70_000)), np.zeros(9)
    general, simulated = compiled(statistics), compiled(statistics, "sim")
    for n in range(4):
        general(A[:, :5].copy(), np.zeros(n))
    sums, places, peaks = found = simulated(A, pad)
    assert all(map(np.array_equal, found, general(A, pad)))
    assert sums.tolist() == [math.fsum(row) for row in A]
    assert np.array_equal(places, A.argmax(axis=1)) and np.array_equal(peaks, A.max(axis=1, keepdims=True))
    assert simulated.last_run.counters.working_threads > 70_000 / 256
    assert not [note for note in simulated.plan(A, pad).notes if "passed over" in note]


def window(a, first, last):
    for i in range(2):
        a[first + i : last + i] += 1
    return a[first : last - 1] * 2


@pytest.mark.filterwarnings("ignore::polymagic.FallbackWarning")
def test_integers_that_break_a_premise_leave_the_fast_path():
    program, a = compiled(window), values(9)
    for ends in [(1, 5), (2, 7), (2, 9), (1, 5), (-3, 5), (5, 2), (1, 2**40), (1, 5), (0, 0), (-20, -1)]:
        assert outcome(program, a, *ends) == outcome(window, a, *ends), ends

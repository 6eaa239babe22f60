"""Folding, polynomials and generated code all agree on what the IR's operations mean."""

import random

import numpy as np
import pytest

import polymagic
from polymagic.ir import nodes as ir
from polymagic.ir.operations import cast, const, evaluate, op
from polymagic.ir.polynomial import Poly, exact
from polymagic.ir.types import F32, I32, I64, Type
from tests.oracle import TARGETS

TYPES = [Type(kind, bits) for kind in "iu" for bits in (8, 32, 64)]


def random_expression(rng, variables, depth):
    """An expression, and a function that computes it with NumPy's wrapping integers."""
    if not depth:
        var = rng.choice(variables)
        return var, lambda values: np.array(values[var], var.type.dtype)
    type = rng.choice(TYPES)
    (a, first), (b, second) = (random_expression(rng, variables, rng.randrange(depth)) for _ in range(2))
    if rng.random() < 0.4:
        number = rng.randrange(-9, 9)
        b, second = const(number), lambda values: np.array(number)
    name, function = rng.choice([("add", np.add), ("sub", np.subtract), ("mul", np.multiply)])
    return op(name, cast(a, type), cast(b, type)), lambda v: function(
        first(v).astype(type.dtype), second(v).astype(type.dtype)
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_polynomial_is_exact_wherever_its_claims_hold(seed):
    rng, held = random.Random(seed), 0
    variables = [ir.Var(f"v{k}", type) for k, type in enumerate(TYPES)]

    def value(poly, values):
        return poly.replace({atom: Poly.of(evaluate(atom, values)) for atom in poly.atoms()}).constant

    for _ in range(200):
        expr, oracle = random_expression(rng, variables, 4)
        values = {
            v: v.type.convert(rng.choice([rng.randrange(9), rng.randrange(200), rng.getrandbits(64)]))
            for v in variables
        }
        assert evaluate(expr, values) == oracle(values)
        poly = exact(expr, fits := [])
        if all(fit.type.lowest <= value(fit.value, values) <= fit.type.highest for fit in fits):
            held += 1
            assert value(poly, values) == oracle(values)
    assert held > 40


def test_an_integer_is_rounded_to_a_float_only_once():
    number = 2**60 + 2**36 + 1
    assert cast(const(number), F32).value == np.int64(number).astype("f4") != np.float32(float(number))
    assert (
        cast(const(float("nan"), F32), I32) == const(0, I32)
        and cast(const(1e30, F32), I64).value == 2**63 - 1
    )


@pytest.mark.parametrize("target", TARGETS)
def test_what_c_leaves_undefined_is_the_same_everywhere(target):
    source = """
    #include <math.h>
    void f(int n, const int a[n], const int b[n], const double x[n], int out[n][5], double least[n]) {
      for (int i = 0; i < n; i++) {
        out[i][0] = a[i] / b[i]; out[i][1] = a[i] % b[i]; out[i][2] = a[i] << b[i];
        out[i][3] = a[i] + b[i] < a[i]; out[i][4] = x[i];
        least[i] = fmin(x[i] * 0, -0.0);
      }
    }"""
    a, b = np.array([[-(2**31), 2**31 - 1, 5], [-1, 33, 64]], "i4")
    out, least = np.zeros((3, 5), "i4"), np.ones(3)
    polymagic.compile(source, target=target)(a, b, np.array([1e300, -1e300, np.nan]), out, least)
    assert out.T.tolist() == [
        [-(2**31), 65075262, 0],
        [0, 1, 5],
        [0, -2, 5],
        [0, 1, 0],
        [2**31 - 1, -(2**31), 0],
    ]
    assert np.signbit(least).all() and not least.any()

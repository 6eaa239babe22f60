"""The elementary functions are within one unit in the last place of mpmath, and the same on every target."""

import math
import platform
import re
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import mpmath
import numpy as np
import pytest

import polymagic
from polymagic import ptxas
from polymagic.codegen import targets
from polymagic.codegen.elementary import coefficients
from tests.elementary import BINARY, EXACT, NAMES, random, results, sample, source, special, unlike
from tests.oracle import by_gcc

mp = mpmath.mp.clone()
mp.prec = 120
ORACLES = {
    "exp2": lambda x: mp.power(2, x), "log2": lambda x: mp.log(x, 2), "pow": mp.power, "tgamma": mp.gamma,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)), "lgamma": lambda x: mp.loggamma(x).real,
    "erfc": lambda x: mp.erfc(max(min(x, 40), -40)),
}  # fmt: skip
both_types = pytest.mark.parametrize("dtype", ["f4", "f8"])


def error(name, x, y, got):
    """The distance from the true value, in units of its last place. Beyond the range, that is infinite."""
    info, true = (
        np.finfo(got.dtype),
        (ORACLES.get(name) or getattr(mp, name))(*map(float, (x, y)[: 1 + (name in BINARY)])),
    )
    if mp.im(true) or np.isnan(got):
        return 0 if mp.im(true) and np.isnan(got) else math.inf
    if np.isinf(got):
        return 0 if true * float(np.sign(got)) > float(info.max) else math.inf
    size = max(abs(true), 1 / 16 if name == "lgamma" and x < 0 else float(info.tiny))
    return mp.ldexp(abs(true - float(got)), info.nmant + 1 - mp.frexp(size)[1])


@both_types
def test_they_are_within_one_unit_of_mpmath(dtype):
    (x, y, z), wrong = sample(dtype), []
    for name, *rows in zip(NAMES, x, y, z, strict=True):
        for a, b, got in zip(*rows, strict=True) if name not in EXACT else ():
            is_pole = (name.endswith("gamma") and a < 0 and a == np.rint(a)) or (name, abs(a)) == ("atanh", 1)
            if np.isfinite([a, b]).all() and a and b and not is_pole and (name, a) != ("log1p", -1):
                wrong += [(name, a, b, got)] if not error(name, a, b, got) < 1 else []
    assert not wrong[:10]


@both_types
def test_special_values_and_exact_functions_are_the_c_librarys(dtype):
    x, y, z = sample(dtype)
    want = results(by_gcc(source(dtype)), x, y)
    at = NAMES.index("remainder")
    want[at] = np.where(want[at] == 0, np.copysign(0, x[at]), want[at])  # glibc has lost this sign at times
    is_decided = ~np.isfinite(want) | (want == 0)
    is_decided[:, special(dtype)[0].shape[1] :] = False  # the random arguments are for mpmath
    is_decided[[NAMES.index(name) for name in EXACT]] = True
    assert not unlike(np.where(is_decided, z, want), want)
    limits = ~(np.isfinite(x) & np.isfinite(y) & (x != 0) & (y != 0))
    np.testing.assert_allclose(
        z[limits], want[limits], rtol=4 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny
    )


def test_the_hardest_reductions():
    """The first of each type is as near to a multiple of pi/2 as any of that type comes."""
    names = "sin", "cos", "tan"
    for dtype, sizes in [
        ("f8", [6381956970095103 * 2.0**797, 45.553093477052]),
        ("f4", [16367173 * 2.0**72, 252.898209]),
    ]:
        x = np.array([sizes] * 3, dtype)
        z = results(polymagic.compile(source(dtype, names), target="serial"), x, x)
        assert all(
            error(name, a, a, got) < 1
            for name, row in zip(names, z, strict=True)
            for a, got in zip(x[0], row, strict=True)
        )


@pytest.mark.parametrize(("dtype", "most"), [("f4", 10), ("f8", 22)])
def test_exact_cases_are_exact(dtype, most):
    cases = {
        "pow": [(2, 10, 1024), (3, 5, 243), (-3, 3, -27), (0.3, 1, 0.3), (10, most, 10**most), (10, -3, 0.001)],
        "log": [(1, 0, 0)], "log2": [(8, 0, 3), (2**-140, 0, -140)], "log10": [(10**k, 0, k) for k in range(most + 1)],
        "exp": [(0, 0, 1)], "exp2": [(10, 0, 1024), (-140, 0, 2**-140)], "cbrt": [(k**3, 0, k) for k in range(-9, 9)],
        "hypot": [(3, 4, 5)], "tgamma": [(k + 1, 0, math.factorial(k)) for k in range(most)], "lgamma": [(1, 0, 0), (2, 0, 0)],
        "acos": [(1, 0, 0), (-1, 0, math.pi)], "atan": [(1, 0, math.pi / 4)], "cosh": [(0, 0, 1)],
    }  # fmt: skip
    table = np.array([np.resize(np.array(own, dtype), (24, 3)) for own in cases.values()])
    x, y, want = (np.ascontiguousarray(table[..., k]) for k in range(3))
    np.testing.assert_array_equal(
        results(polymagic.compile(source(dtype, tuple(cases)), target="serial"), x, y), want
    )


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("f4", {"target": "cpu", "schedule": "vectorize(i)"}),
        ("f8", {"target": "cpu", "schedule": "vectorize(i)", "fast_math": True}),
        ("f4", {"target": "cpu", "schedule": "vectorize(i=3)", "fast_math": True}),
        ("f8", {"target": "cpu", "schedule": "vectorize(i=20)"}),
        ("f4", {"target": "sim"}),
        ("f8", {"target": "sim"}),
    ],
)
def test_vectors_and_kernels_give_the_same_bits(dtype, options):
    x, y, z = sample(dtype)
    assert not unlike(results(polymagic.compile(source(dtype), **options), x, y), z)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="every other processor has fused multiply-adds")
def test_a_processor_without_fused_multiply_adds_gives_the_same_bits(monkeypatch):
    x, y, z = sample("f8")
    oldest = replace(targets.host(), cpu="x86-64", features="", vector_bytes=16)
    monkeypatch.setattr(targets, "host", lambda: oldest)
    assert not unlike(results(polymagic.compile(source("f8"), target="serial"), x, y), z)


def test_a_constant_gives_the_same_bits_as_a_variable():
    text = """#include <math.h>
    void f(int n, double x[n], double y[3], double z[2][4][n]) {
      for (int i = 0; i < n; i++) {
        z[0][0][i] = pow(x[i], 2), z[0][1][i] = pow(x[i], -1), z[0][2][i] = pow(x[i], 0.5), z[0][3][i] = exp(0.5);
        for (int k = 0; k < 3; k++) z[1][k][i] = pow(x[i], y[k]);
        z[1][3][i] = exp(y[2]);
      }
    }"""
    x = np.concatenate([random("f8", 3000, ["exp"])[0][0], special("f8")[0][0]])
    polymagic.compile(text, target="serial")(x, np.array([2, -1, 0.5]), z := np.zeros((2, 4, len(x))))
    np.testing.assert_array_equal(*z)


def test_a_function_of_constants_leaves_the_stack_static():
    text = """#include <math.h>
    void f(int n, int at[n], double x[n]) {
      for (int i = 0; i < n; i++) {
        double scale = x[i] * log(3.0), row[40];
        for (int j = 0; j < 40; j++) row[j] = scale * j;
        x[i] = row[at[i]];
      }
    }"""
    ptx = polymagic.compile(text).code("ptx", arch="sm_90")
    assert "__local_depot" in ptx and "alloca" not in ptx


def vector_calls(program, *args):
    text = program.bind(args, {})[0].host_llvm("cpu")
    return set(re.findall(r"call .*@(?:elementary|llvm)\.(\w+)\.v\d+f", text))


def test_llvm_vectorises_calls_even_on_a_condition():
    text = """#include <math.h>
    void f(int n, double x[n]) { for (int i = 0; i < n; i++) if (x[i] > 0) x[i] = log(x[i]) + sinf(x[i]); }"""
    program, x = polymagic.compile(text, target="cpu"), np.linspace(-3, 3, 99) ** 3
    assert {"log", "sin"} <= vector_calls(program, x)
    program.using(target="serial")(want := x.copy())
    program(x)
    assert np.array_equal(x, want)


def test_pythons_checks_run_as_vectors_and_raise_from_any_lane():
    text = """import math
def f(x, y):
    for i in range(len(x)):
        y[i] = math.sqrt(x[i]) + math.log(x[i]) * math.exp(x[i])"""
    program, x, y = polymagic.compile(text, target="cpu"), np.linspace(0.1, 9, 99), np.zeros(99)
    assert {"sqrt", "log", "exp"} <= vector_calls(program, x, y)
    program(x, y)
    np.testing.assert_allclose(y, [math.sqrt(a) + math.log(a) * math.exp(a) for a in x], rtol=1e-14)
    for place in (0, 5, 50, 98):
        for value, raised in [(-1, ValueError), (0, ValueError), (710, OverflowError)]:
            with pytest.raises(raised, match="line 4"):
                program(np.where(np.arange(99) == place, value, x), y)


@both_types
def test_gpus_need_no_library_and_spill_nothing(dtype):
    program = polymagic.compile(source(dtype))
    assert "s_endpgm" in program.code("amdgcn", arch="gfx942")
    assert not re.search(r"\.extern|\.approx|\.ftz", ptx := program.code("ptx", arch="sm_90"))
    if shutil.which("ptxas"):
        assert {usage.spill_bytes for usage in ptxas.report(ptx).values()} == {0}


def test_many_calls_share_one_definition():
    terms = " + ".join(f"pow(x[i], {k}.3)" for k in range(50))
    program = polymagic.compile(
        f"#include <math.h>\nvoid f(int n, double *x) {{ for (int i = 0; i < n; i++) x[i] = {terms}; }}"
    )
    assert program.code("ptx").count("fma.rn") < 200


def test_the_coefficients_are_those_that_the_script_derives():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "coefficients.py"))
    assert script["module"]() == Path(coefficients.__file__).read_text(encoding="utf-8")

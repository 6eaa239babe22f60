import numpy as np
import pytest

import polymagic
from tests.oracle import arguments, assert_like_gcc, by_gcc, is_parallel

LOOP = "{type} f(int n, {element} *x, long *H) {{ {type} t = {start}; for (int i = 0; i < n; i++) {{ {step} }} return t; }}"


def calls(dtype, **limits):
    ends = "".join(f", {name}={value}" for name, value in limits.items())
    return [f"{n}, {dtype}({n}{ends}), i8(3000)" for n in (40_000, 1, 0)]


@pytest.mark.parametrize(
    ("type", "start", "step"),
    [
        ("long", 7, "t -= x[i];"),
        ("int", 3, "t *= x[i] | 1;"),
        ("int", 0, "t = (signed char)t; t += x[i];"),
        ("int", -1, "t &= x[i] | 0x5050;"),
        ("int", 0, "if (x[i] % 3) t ^= x[i]; else t ^= i;"),
        ("int", 5, "t = x[i] < t ? x[i] : t;"),
        ("long", -9999, "int v = x[i] * 3; if (t <= v) t = v;"),
        ("int", 0, "if (x[i] == 999) t = 4;"),
        ("int", 9, "if (x[i] == 5000) t = 4;"),
        ("int", 0, "H[2] += x[i];"),
        ("int", 0, "H[x[i] + 1000] += i; t++;"),
        ("int", 0, "long s = 0; for (int k = 0; k < i % 4; k++) s += x[k]; if (s > H[x[i] & 7]) H[x[i] & 7] = s;"),
        ("int", 0, "H[x[i] & 7] *= 3;"),
    ],
)  # fmt: skip
def test_integer_reductions_are_parallel_and_exact(type, start, step):
    source = LOOP.format(type=type, element="int", start=start, step=step)
    run, *_ = assert_like_gcc(source, *calls("i4", lo=-1000, hi=1000))
    assert is_parallel(run) != ("signed char" in step) and len(run.launches) <= 3


@pytest.mark.parametrize(
    "step",
    [
        "t += x[i]; H[i % 3000] = t;",
        "t = x[i] - t;",
        "t = t * 2 + x[i];",
        "if (t < 50) t += x[i];",
        "if (x[i] > t) { t = x[i]; H[0] = i; }",
        "if (x[i] & 1) t += x[i]; else t ^= x[i];",
        "if (x[i] > 0) t = 1; else if (x[i] < 0) t = 2;",
        "t += x[i] * 0.5;",
        "if (x[i] * 99999999999 < t) t = x[i] * 99999999999;",
        "H[x[i] & 7] += H[0] + 1;",
    ],
)
def test_what_only_looks_like_a_reduction_keeps_its_order(step):
    source = LOOP.format(type="int", element="int", start=1, step=step)
    assert_like_gcc(source, calls("i4", lo=-1000, hi=1000)[0])
    assert polymagic.compile(source, fast_math=True).plan().loops[0].verdict != "reduction"


FLOATS = "#include <math.h>\ndouble f(int n, double *x, double *H) {{ double t = x[0]; for (int i = 0; i < n; i++) {step} return t; }}"


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize(
    "step",
    ["t += x[i] * x[i];", "t *= 1 + x[i] / 1e4;", "t = fmax(t, x[i]);", "H[(int)fabs(x[i] * 4)] += x[i];"],
)
def test_floats_need_fast_math_and_are_then_the_same_in_every_run(step, target):
    source, call = FLOATS.format(step=step), "200_000, f8(200_000), f8(8)"
    strict = polymagic.compile(source, target=target, threads=3)
    assert "--fast-math" in strict.plan().loops[0].reason
    fast, results = strict.using(fast_math=True), []
    for function in (by_gcc(source), strict, fast, fast, fast):
        args = arguments(call)
        results.append([function(*args), *args[2]])
    assert results[0] == results[1] and results[2] == results[3] == results[4]
    assert results[2] == pytest.approx(results[0], rel=1e-10)
    assert target == "cpu" or (is_parallel(fast.last_run) and not fast.last_run.counters.atomics)


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize(
    "step", ["if (x[i] < t) t = x[i];", "t = t < x[i] ? t : x[i];", "t = fmin(t, x[i]);", "t += x[i];"]
)
def test_nan_and_infinity_still_work_under_fast_math(step, target):
    source = FLOATS.format(step=step)
    program = polymagic.compile(source, target=target, fast_math=True, threads=3)
    for position, value in ((0, np.nan), (70_000, np.nan), (99_999, np.nan), (5, -np.inf)):
        x = np.arange(100_000.0) - 5
        x[position] = value
        np.testing.assert_equal(program(len(x), x, np.zeros(1)), by_gcc(source)(len(x), x, np.zeros(1)))


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize("bins", [10, 5000])
def test_a_histograms_subscript_is_still_checked(target, bins):
    program = polymagic.compile(
        "void f(int n, int *x, int *H) { for (int i = 0; i < n; i++) H[x[i]]++; }", target=target
    )
    x = np.zeros(100_000, "i4")
    x[77_777] = bins
    with pytest.raises(IndexError, match=f"index {bins} is out of bounds for `H`"):
        program(len(x), x, np.zeros(bins, "i4"))


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_a_strided_histogram_leaves_the_gaps_alone(target):
    source = "def f(keys, weights, H):\n    for i in range(len(keys)):\n        H[keys[i]] += weights[i]"
    keys, memory = np.random.default_rng(0).integers(-9, 9, 200_000), np.full(27, 0.5)
    polymagic.compile(source, target=target, fast_math=True, threads=3)(
        keys, np.ones(len(keys)), memory[::-3]
    )
    assert (
        memory[::-3].tolist() == (np.bincount(keys % 9) + 0.5).tolist() and memory.sum() == len(keys) + 13.5
    )


def test_shuffles_and_atomics_compile_for_amd():
    program = polymagic.compile(
        LOOP.format(type="long", element="int", start=0, step="t += x[i]; H[x[i]]++;")
    )
    assert all(word in program.code("amdgcn") for word in ("ds_swizzle", "global_atomic_add", "ds_add"))


@pytest.mark.parametrize(
    "loops",
    [
        "for (int i = 0; i < n; i++) t += 100 / x[i];",
        "for (int i = 0; i < n; i++) { int s = 0; for (int k = 0; k < x[i]; k++) s += k; y[i] = s / x[i]; }"
        "for (int i = 0; i < n; i++) x[i] = y[n - 1 - i];",
    ],
    ids=["threads miss a shuffle", "threads leave an array unwritten"],
)
def test_the_simulator_raises_a_kernels_error_and_not_its_aftermath(loops):
    program = polymagic.compile(
        f"int f(int n, int *x, int *y) {{ int t = 0; {loops} return t; }}", target="sim"
    )
    with pytest.raises(ZeroDivisionError):
        program(1000, np.arange(1000, dtype="i4"), np.zeros(1000, "i4"))


@pytest.mark.parametrize(("bins", "pays"), [(16, True), (2**22, False)])
def test_the_offload_decision_counts_only_the_threads_that_have_a_copy(bins, pays):
    source = """#include <math.h>
    void f(int n, int *key, float *x, float *H) {
      for (int i = 0; i < n; i++) H[key[i]] += powf(expf(sinf(x[i])), logf(cosf(x[i])));
    }"""
    n, program = 2**24, polymagic.compile(source, fast_math=True, threads=1)
    assert program.plan(n, np.empty(n, "i4"), np.empty(n, "f"), np.empty(bins, "f")).offload == pays

"""Under a real driver, the tuned kernels give the bits of gcc, of CPython and of the other oracles."""

import itertools
import re

import numpy as np
import pytest

import polymagic
from benchmarks import trials
from benchmarks.suite import KERNELS
from tests import elementary
from tests.differential import compare, scheduled, tiled
from tests.differential.python import programs
from tests.frontends import test_c_memory
from tests.frontends.test_c import PROGRAMS
from tests.oracle import assert_like_gcc, assert_prints_like_gcc, bits, shared_library, to_c

INTEGERS = {
    "signed char": "i1", "unsigned char": "u1", "short": "i2", "unsigned short": "u2",
    "int": "i4", "unsigned": "u4", "long": "i8", "unsigned long": "u8",
}  # fmt: skip


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_a_kernel_has_the_bits_of_gcc(kernel):
    function, arguments = (
        shared_library(kernel.source, "gcc", "-xc")[kernel.function],
        kernel.arguments("small"),
    )
    expected = trials.run(lambda *args: function(*map(to_c, args)), arguments)
    program = polymagic.compile(kernel.source, target="opencl")
    assert trials.difference(kernel, trials.run(program, arguments), expected) is None
    assert program.last_run.fallback is None and program.last_run.launches


@pytest.mark.parametrize(
    ("check", "seed"),
    [
        *itertools.product([compare.check], range(12)),
        *itertools.product([tiled.check], range(10, 18)),
        *itertools.product([scheduled.check, programs.check], range(4)),
    ],
    ids=lambda each: getattr(each, "__module__", str(each)).rpartition(".")[2],
)
def test_a_random_program_agrees_with_its_oracle(check, seed):
    check(seed, ["opencl"])


@pytest.mark.parametrize("name", [name for name, text in PROGRAMS.items() if "// call:" in text])
def test_a_construct_of_c_has_the_bits_of_gcc(name):
    source = PROGRAMS[name].split("\n", 1)[1]
    assert_like_gcc(source, *re.findall(r"// call: (.*)", source), targets=["opencl"])


@pytest.mark.parametrize("name", ["buffers_that_move", "rows"])
def test_a_program_with_memory_from_the_heap_prints_what_gcc_prints(name):
    source = test_c_memory.HEADERS + test_c_memory.PROGRAMS[name].split("\n", 1)[1]
    assert assert_prints_like_gcc(source, ["opencl"]).launches


def both(source, *arrays):
    """The arrays after a call on opencl, and after one on serial."""
    program, results = polymagic.compile(source, target="opencl"), []
    for each in (program, program.using(target="serial")):
        each(*(copies := [array.copy() for array in arrays]))
        results.append(list(map(bits, copies)))
    assert program.last_run.launches and not program.last_run.fallback
    return results


@pytest.mark.parametrize("dtype", INTEGERS.values())
def test_numpys_integers_wrap_in_their_own_width(dtype):
    """C widens narrow types, so only Python computes in them."""
    operations = (
        "a + b, a - b, a * b, -a, ~a, abs(a), a // b, a % b, a >> (b & 7), a << (b & 7), min(a, b), a ^ b"
    )
    operations += ", (a + b) // b, (a * b) >> 1, (-a) < b, (~a) // b"
    lines = "; ".join(
        f"out[i, {k}] = {text}" for k, text in enumerate(operations.replace("a, b", "a,b").split(", "))
    )
    source = f"def f(x, y, out):\n  for i in range(len(x)):\n    a = x[i]; b = y[i]; {lines}"
    limits = np.iinfo(dtype)
    edges = [limits.min, limits.min + 1, 1, 3, 100, limits.max - 1, limits.max, *[-1, -7] * (limits.min < 0)]
    x, y = np.array([pair for pair in itertools.product(edges, edges) if pair[1]], dtype).T.copy()
    exec(source, scope := {})
    got, want = np.zeros((2, len(x), 16), dtype)
    with np.errstate(all="ignore"):
        scope["f"](x, y, want)
    polymagic.compile(source, target="opencl")(x, y, got)
    assert got.tolist() == want.tolist()


@pytest.mark.parametrize(("real", "dtype"), [("float", "f4"), ("double", "f8")])
def test_floats_are_exact_at_their_edges(real, dtype):
    suffix = "f" if real == "float" else ""
    exact = [f"{name}{suffix}(a)" for name in ("sqrt", "floor", "ceil", "trunc", "rint", "fabs", "round")]
    exact += [f"{name}{suffix}(a, b)" for name in ("fmin", "fmax", "copysign", "fdim", "nextafter")]
    exact += [
        "a + b",
        "a * b",
        "a / b",
        "a * b + a",
        f"fma{suffix}(a, b, a)",
        "(float)a",
        "a < b",
        "!a",
        "-a",
    ]
    casts = [f"({integer})a" for integer in INTEGERS]
    source = f"""#include <math.h>
    void f(int n, {real} x[n], {real} y[n], {real} out[n][{len(exact)}], long whole[n][8]) {{
      for (int i = 0; i < n; i++) {{
        {real} a = x[i], b = y[i];
        {" ".join(f"out[i][{k}] = {text};" for k, text in enumerate(exact))}
        {" ".join(f"whole[i][{k}] = {text};" for k, text in enumerate(casts))}
      }}
    }}"""
    limits = np.finfo(dtype)
    edges = [
        0,
        limits.smallest_subnormal,
        limits.tiny,
        1 / 3,
        0.5,
        2.5,
        1 + limits.eps,
        300,
        2.0**31,
        2.0**63,
    ]
    edges = [sign * value for value in (*edges, limits.max, np.inf) for sign in (1, -1)]
    x, y = np.array(list(itertools.product([*edges, np.nan], edges)), dtype).T.copy()
    got, want = both(source, x, y, np.zeros((len(x), len(exact)), dtype), np.zeros((len(x), 8), "i8"))
    assert got == want


@pytest.mark.parametrize(("dtype", "fast_math"), [("f4", False), ("f8", True)])
def test_elementary_functions_have_the_bits_of_serial(dtype, fast_math):
    x, y, want = elementary.sample(dtype)
    program = polymagic.compile(elementary.source(dtype), target="opencl", fast_math=fast_math)
    assert not elementary.unlike(elementary.results(program, x, y), want) and program.last_run.launches


def test_a_sum_of_floats_is_added_in_the_order_of_cudas_shuffles():
    source = "double f(int n, double x[n]) { double t = 0; for (int i = 0; i < n; i++) t += x[i]; return t; }"
    program, x = polymagic.compile(source, fast_math=True), np.random.default_rng(0).normal(size=70_000)
    assert program.using(target="opencl")(x) == program.using(target="sim")(x) != np.cumsum(x)[-1]


@pytest.mark.parametrize("integer", ["int", "unsigned", "long", "unsigned long"])
def test_histograms_take_atomics(integer):
    updates = "h[k[i]] += x[i]; if (x[i] < low[k[i]]) low[k[i]] = x[i]; bits[k[i]] ^= x[i];"
    source = f"void f(int n, int k[n], {integer} x[n], {integer} *h, {integer} *low, {integer} *bits) {{ for (int i = 0; i < n; i++) {{ {updates} }} }}"
    dtype = INTEGERS[integer]
    bins = f"np.ones(9, '{dtype}')"
    assert_like_gcc(source, f"5000, i4(5000, hi=9), i8(5000, lo=-2**62, hi=2**62).astype('{dtype}'), {bins}, {bins}, {bins}", targets=["opencl"])  # fmt: skip
    assert "atom" in polymagic.compile(source).code("opencl")


def test_names_that_opencl_reserves_are_free_to_use():
    names = "kernel constant local half uint float4 state barrier fail inside get_local_id wrap_add_int M_PI".split()
    source = f"def f(double, {', '.join(names)}):\n  for long in range(9):\n    double[long] = long + {' + '.join(names)}"
    polymagic.compile(source, target="opencl")(out := np.zeros(9), *[1.0] * len(names))
    assert out.tolist() == [len(names) + k for k in range(9)]


def test_arrays_of_bool_and_views_that_start_anywhere():
    source = "def f(x, mask, on):\n  for i in range(len(x)):\n    mask[i] = on and (mask[i] or x[i] > 0)"
    values, flags = np.random.default_rng(1).normal(size=4001), np.arange(4003) % 3 == 0
    x, mask = values[:0:-2], flags[3:2003]
    want = mask | (x > 0)
    polymagic.compile(source, target="opencl")(x, mask, True)
    assert (mask == want).all()


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        (
            "a[i] = a[i] + k[k[k[i]]]",
            IndexError,
            "line 3: index 700 is out of bounds for `k`, whose size is 600",
        ),
        ("a[i] = 5 // (i - 300)", ZeroDivisionError, "line 3"),
        ("a[i] = (i + 2**62) * int(k[i])", OverflowError, "line 3"),
        ("assert k[i] < 600", AssertionError, "line 3"),
    ],
)
def test_a_failed_check_is_raised_and_the_next_call_is_clean(statement, error, words):
    source = f"def f(a, k):\n  for i in range(len(a)):\n    {statement}"
    program, k = polymagic.compile(source, target="opencl"), np.ones(600, "i8")
    k[300] = 700
    with pytest.raises(error, match=words):
        program(np.zeros(600, "i8"), k)
    program(np.zeros(200, "i8"), k)


def test_many_private_arrays_do_not_overflow_a_stack():
    names = [f"t{k}" for k in range(9)]
    source = f"""void f(int n, double x[n][n], int k[n]) {{
      for (int i = 0; i < n; i++) for (int l = 0; l < n; l++) {{
        double {", ".join(f"{name}[512]" for name in names)};
        for (int j = 0; j < 512; j++) {{ {" ".join(f"{name}[j] = x[i][l] * j + {name[1]};" for name in names)} }}
        x[i][l] = {" + ".join(f"{name}[k[i]]" for name in names)};
      }}
    }}"""
    assert_like_gcc(source, "40, f8(40, 40), i4(40, hi=512)", targets=["opencl"])


def test_a_constant_nan_has_the_bits_that_it_has_in_c():
    source = "#include <math.h>\nvoid f(int n, float x[n], double y[n]) { for (int i = 0; i < n; i++) x[i] = y[i] = NAN; }"
    polymagic.compile(source, target="opencl")(x := np.zeros(9, "f4"), y := np.zeros(9))
    assert (x.view("u4") == 0x7FC00000).all() and (y.view("u8") == 0x7FF8 << 48).all()

"""Python kernels give what CPython gives, go parallel where they can, and refuse the rest clearly."""

import math
import sys
import textwrap
import types
import warnings

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import polymagic
from tests.oracle import TARGETS, arguments, bits, is_parallel

IMPORTS = "import math, cmath, numpy as np\n"
GAIN = 2.0


def compiled(source, **options):
    """Line 1 is the imports, so `def` is on line 2."""
    return polymagic.compile(IMPORTS + textwrap.dedent(source).strip(), function="f", strict=True, **options)


def fingerprint(value):
    if isinstance(value, tuple):
        return tuple(map(fingerprint, value))
    return type(value), getattr(value, "dtype", None), np.shape(value), bits(np.array(value))


def assert_like_cpython(source, call, targets=("cpu", "sim")):
    """Returns the last target's `Run`."""
    exec(IMPORTS + textwrap.dedent(source), variables := {})
    given = arguments(call)
    with warnings.catch_warnings(action="ignore"):
        expected = fingerprint((variables["f"](*given), given))
    base = compiled(source)
    for target in targets:
        program, given = base.using(target=target), arguments(call)
        with warnings.catch_warnings(action="ignore", category=polymagic.FallbackWarning):
            warnings.filterwarnings("ignore", ".*wraps on overflow")
            assert fingerprint((program(*given), given)) == expected, target
    return program.last_run


PARALLEL = {
    "reversed, enumerate and zip": (
        """
        def f(x, y, out):
            for i, (a, b) in enumerate(zip(reversed(x), y), 1):
                out[i - 1] = a * i - b
        """,
        "f8(40), f4(37), f8(40)",
    ),
    "rows of an array": (
        """
        def f(A):
            out = np.empty(len(A), A.dtype)
            for i, row in enumerate(A):
                best = -np.inf
                for value in row[1:]:
                    best = max(best, value)
                out[i] = best
            return out
        """,
        "f4(40, 5)",
    ),
    "periodic boundaries": (
        """
        def f(grid):
            n, m = grid.shape
            new = np.zeros_like(grid)
            for i in range(n):
                for j in range(m):
                    around = -int(grid[i, j])
                    for di in (-1, 0, 1):
                        for dj in range(-1, 2):
                            around += int(grid[(i + di) % n, (j + dj) % m])
                    new[i, j] = around == 3 or (around == 2 and grid[i, j] == 1)
            return new
        """,
        "u1(9, 33, hi=2)",
    ),
    "negative subscripts and a gather": (
        """
        def f(x, pick, out):
            for i in range(len(out)):
                out[i] = x[i - 1] + x[-1] + x[pick[i]]
        """,
        "f8(40), i4(40, lo=-40, hi=40), f8(40)",
    ),
    "a helper with an early return, on complex numbers": (
        """
        def escape(c, limit=20):
            z = 0j
            for k in range(limit):
                z = z * z + c
                if z.real * z.real + z.imag * z.imag > 4:
                    return k
            return limit
        def f(image):
            for i in range(image.shape[0]):
                for j in range(image.shape[1]):
                    image[i, j] = escape(complex(j / 8 - 2, i / 4 - 1), limit=30)
        """,
        "u1(8, 24)",
    ),
    "complex arrays": (
        """
        def f(z, w):
            for i in range(len(z)):
                w[i] = z[i].conjugate() / (w[i] + 1j) + z[i] ** 2
            return w.real
        """,
        "f8(40) + 1j * f8(40), f8(40) - 2j",
    ),
    "bool arrays": (
        """
        def f(x, mask):
            out = np.ones(x.size, dtype=np.bool_)
            for i in range(x.size):
                if mask[i] and not x[i] > 0:
                    out[i] = False
            return out
        """,
        "f8(40), f8(40) > 0",
    ),
    "sweeps in a convergence loop, on swapped buffers": (
        """
        def f(u, tolerance=0.05):
            v = u.copy()
            sweeps, change = 0, float("inf")
            while change > tolerance:
                for i in range(1, len(u) - 1):
                    v[i] = (u[i - 1] + u[i] + u[i + 1]) / 3
                change = 0.0
                for i in range(len(u)):
                    change = max(change, abs(v[i] - u[i]))
                u, v = v, u
                sweeps += 1
            return u, sweeps, change
        """,
        "f8(40)",
    ),
    "slices that overlap and broadcast": (
        """
        def f(A, x):
            A[1:-1] = A[:-2] + A[2:]
            A[:, ::2] *= x[:, None]
            A[0] = A[-1, ::-1]
            return np.sqrt(np.abs(A.T)) + 1
        """,
        "f8(9, 12), f8(9)",
    ),
    "a stencil in slices, with boundaries": (
        """
        def f(u, dt):
            for _ in range(3):
                old = u.copy()
                u[1:-1, 1:-1] = old[1:-1, 1:-1] + dt * (old[2:, 1:-1] - 2 * old[1:-1, 1:-1] + old[:-2, 1:-1])
                u[0, :] = 1
                u[:, 0] = u[:, 1]
        """,
        "f8(20, 33), 0.1",
    ),
    "allocation inside a loop": (
        """
        def f(A, out):
            for i in range(len(A)):
                counts = np.zeros(4, np.int64)
                for value in A[i]:
                    counts[value % 4] += 1
                out[i, :] = counts
        """,
        "i8(40, 7), i8(40, 4)",
    ),
    "a binary search": (
        """
        def f(edges, x):
            out = np.full(x.shape, -1)
            for i in range(len(x)):
                low, high = 0, len(edges)
                while low < high:
                    middle = (low + high) // 2
                    if edges[middle] < x[i]:
                        low = middle + 1
                    else:
                        high = middle
                out[i] = low
            return out
        """,
        "np.sort(f8(20)), f8(40)",
    ),
    "break, continue and else": (
        """
        def f(numbers, prime):
            for i, n in enumerate(numbers):
                if n < 2:
                    continue
                for d in range(2, int(math.sqrt(n)) + 1):
                    if n % d == 0:
                        break
                else:
                    prime[i] = True
        """,
        "i8(40), np.zeros(40, bool)",
    ),
    "small arrays and limits": (
        """
        def f(x):
            x = np.asarray(x)
            weights = np.array([0.25, 0.5, 1])
            order = np.arange(2, len(x), 2)
            out = np.full(len(order), np.finfo(x.dtype).eps)
            for i in range(len(order)):
                for k in range(3):
                    out[i] += weights[k] * x[order[i] - k]
            return out, np.iinfo(np.int32).max, np.array(((1, 2), (3, 4)), dtype=np.uint8)
        """,
        "f4(41)",
    ),
    "strided arguments": (
        """
        def f(A, B):
            for i in range(A.shape[0]):
                for j in range(A.shape[1]):
                    B[i][j] = A[i, j] // 3 + A[i, j] % -3
        """,
        "i4(9, 14, lo=-50)[::-1, ::2], i4(7, 9).T",
    ),
}
SEQUENTIAL = {
    "the loop variable afterwards": ("def f(n):\n i = j = -1\n for i in range(2, n, 3):\n  for j in range(i - 9): pass\n return i, j", "9"),
    "weak scalars": ("def f(x, k): return x[0] * 0.1, k[0] + 100, 7 // -2, -7 % 3, 1 / 4, k[0] // 0, round(2.5)", "f4(1), np.int8([100])"),
    "tuple assignment": ("def f(x, n):\n a, b = 0, 1\n for _ in range(n): a, b = b, a + b\n x[0], x[-1] = x[-1], x[0]\n return a", "f8(3), 50"),
    "a subscript that wraps in a cast": ("def f(x):\n for i in range(len(x)): x[np.int64(i).astype(np.int8)] += i", "f8(300)"),
    "the real part of real numbers": ("def f(x): x.real[1:] = 0", "f8(3)"),
    "an insertion sort": ("def f(x):\n for i in range(1, len(x)):\n  v, j = x[i], i - 1\n  while j >= 0 and x[j] > v:\n   x[j + 1] = x[j]\n   j -= 1\n  x[j + 1] = v", "f8(20)"),
    "a prefix of a new array": ("def f(x):\n out, n = np.empty_like(x), 0\n for v in x:\n  if v > 0:\n   out[n] = v\n   n += 1\n return out[:n]", "f8(20)"),
    "a new array in each iteration": ("def f(x):\n for _ in range(3):\n  y = np.ones(len(x) + 1)\n  y[1:] += x\n  x = y\n return x", "f8(4)"),
    "a hash": ("def f(data):\n h = np.uint64(14695981039346656037)\n for byte in data: h = (h ^ np.uint64(byte)) * np.uint64(1099511628211)\n return h", "u1(20)"),
    "a longer shape": ("def f(x):\n out = np.ones(x.shape + (2,))\n out[..., 0] = x\n return out", "f8(2, 3)"),
    "slices that are cut short": ("def f(x): return x[5:], x[2:-2], x[:-7], x[1:9], x[:0], np.ones(1)[3:]", "f8(3)"),
    "None as a default": ("def f(x, out=None):\n if out is None: out = np.zeros(x.shape)\n out[:] = x\n return out", "f8(2, 3)"),
}  # fmt: skip


@pytest.mark.parametrize("name", PARALLEL)
def test_loops_run_in_parallel(name):
    assert is_parallel(assert_like_cpython(*PARALLEL[name]))


@pytest.mark.parametrize("name", SEQUENTIAL)
def test_results_are_those_of_cpython(name):
    assert_like_cpython(*SEQUENTIAL[name], targets=["cpu"])


def shifted(value, by=1):
    return value + by


@polymagic.polyacc
def amplify(x, offset=0.0, *, through=shifted):
    for i in range(len(x)):
        x[i] = through(x[i]) * GAIN + offset
    return x


def test_the_decorator_takes_defaults_keywords_and_functions():
    x = np.zeros(2)
    assert amplify(x) is x and x.tolist() == [2, 2]
    assert amplify(offset=1, x=x, through=math.floor).tolist() == [5, 5]
    with pytest.raises(TypeError, match=r"amplify\(x, offset, through\).*'x'"):
        amplify()


def test_globals_are_read_at_each_call(monkeypatch):
    assert amplify(np.zeros(1)) == 2
    monkeypatch.setattr(sys.modules[__name__], "GAIN", 5.0)
    assert amplify(np.zeros(1)) == 5


def test_closures_and_attributes_are_read_at_each_call():
    table, settings = np.arange(3), types.SimpleNamespace(scale=2)

    @polymagic.polyacc(target="cpu", strict=True)
    def look_up(k):
        return table[k] * settings.scale

    assert look_up(-1) == 4
    table, settings.scale = np.ones(5), 0.5
    assert look_up(4) == 0.5


def test_sizes_share_one_translation_and_dtypes_do_not():
    program = compiled("def f(x): x += 1")
    first, second, third = (program.bind([x], {})[0] for x in (np.ones(3), np.ones(70), np.ones(3, "f4")))
    assert first is second is not third


def test_a_returned_view_shares_its_arguments_memory():
    A = np.zeros((3, 4))
    compiled("def f(A): return A[1, ::-2]")(A)[:] = 1, 2
    assert A[1].tolist() == [0, 2, 0, 1]


@pytest.mark.parametrize("installed", [True, False])
def test_numba_kernels_paste_in(installed, monkeypatch):
    if installed:
        pytest.importorskip("numba")
    else:
        monkeypatch.setitem(sys.modules, "numba", None)
    source = """
        import numba as nb
        from numba import njit, prange, float32
        @njit(parallel=True)
        def f(A):
            out = np.zeros(A.shape, dtype=nb.int32)
            for i in prange(len(A)):
                for j in nb.prange(A.shape[1]):
                    out[i, j] = float32(A[i, j]) * 2
            return out
        """
    program = compiled(source, target="sim")
    out = program(np.ones((3, 40)))
    assert (out == 2).all() and out.dtype == np.int32 and is_parallel(program.last_run)


def test_prange_is_proved_and_not_trusted():
    x = np.ones(100)
    compiled("def f(x):\n for i in prange(1, len(x)): x[i] += x[i - 1]", target="sim")(x)
    assert x.tolist() == list(range(1, 101))


def test_bare_loops_run_on_the_notebooks_variables():
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    try:
        shell.run_cell("%load_ext polymagic\nimport numpy as np\nx = np.arange(5.0); total = 1").raise_error()
        cell = "y = np.zeros(5)\nfor i in range(5):\n    y[i] = 2 * x[i]\n    total += x[i]"
        shell.run_cell(f"%%polyacc --quiet\n{cell}").raise_error()
        found = shell.user_ns
        assert (found["y"].tolist(), found["total"], found["i"]) == ([0, 2, 4, 6, 8], 11, 4)
    finally:
        shell.restore_sys_module_state()
        InteractiveShell.clear_instance()


@pytest.mark.parametrize("update", ["t += v", "t = t + v"])
def test_a_narrow_accumulator_wraps_and_is_pointed_out(update):
    program, x = compiled(f"def f(x):\n t = 0\n for v in x: {update}\n return t"), np.full(3, 100, np.uint8)
    with pytest.warns(RuntimeWarning, match="`f`, line 4: `t` becomes np.uint8") as caught:
        assert fingerprint(program(x)) == fingerprint(program(x[::-1])) == fingerprint(np.uint8(44))
    assert [each.filename for each in caught] == [__file__]
    assert any("line 4: `t` becomes np.uint8" in note for note in program.plan(x).notes)
    assert not program.plan(x.astype(np.int64)).notes


@pytest.mark.parametrize(
    ("line", "cause", "hint"),
    [
        ("y = np.random.permutation(3)", "np.random.permutation", "pass it in"),
        ("print(x[0])", "print", "afterwards"),
        ("y = {}", "dict", "array"),
        ("y = [v for v in x]", "comprehension", "np.array"),
        ("y = []; y.append(1)", "y.append", "array"),
        ("y = f(x)", "recursive", "loop"),
        ("y = enumerate(x)", "iterator", "`for`"),
        ("y = x if x[0] else 0", "may be", "one type"),
        ("y = missing", "`missing` is not defined", "define it"),
    ],
)
def test_a_refusal_has_its_line_and_a_hint(line, cause, hint):
    with pytest.raises(polymagic.SourceError) as caught:
        compiled(f"def f(x):\n x[0] = 1\n {line}")(np.ones(3))
    assert caught.value.line == 4 and cause in str(caught.value) and hint in caught.value.hint


@pytest.mark.parametrize(
    "bad",
    [[1.0, 2.0], np.ma.masked_array([1.0, 2.0], [0, 1]), np.ones(2, np.dtype(float).newbyteorder()), np.ones(2, object), np.ones(2, "m8[s]")],
    ids=["list", "masked", "byte-swapped", "object", "durations"],
)  # fmt: skip
def test_a_bad_array_is_named(bad):
    with pytest.raises(TypeError, match="`data`"):
        compiled("def f(data): return data[1]")(bad)


def test_an_unaligned_array_works():
    x = np.zeros(25, np.uint8)[1:].view(np.float64)
    compiled("def f(x):\n for i in range(len(x)): x[i] = i")(x)
    assert not x.flags.aligned and x.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "source",
    [
        "def f(x):\r\n    for i in range(2):\r\n        x[i + 1] = 1\r\n",
        "def f(x):\n\tfor i in range(2):\n\t\tx[i + 1] = 1",
        "\ufeffdef f(x):\n    for i in range(2):\n        x[i + 1] = 1",
        "    def f(x):\n        for i in range(2):\n            x[i + 1] = 1",
    ],
    ids=["CRLF", "tabs", "BOM", "indented"],
)
def test_pasted_text_keeps_its_meaning_and_its_lines(source):
    program, x = polymagic.compile(source), np.zeros(3)
    program(x)
    assert x.tolist() == [0, 1, 1]
    with pytest.raises(IndexError, match="line 3"):
        program(np.zeros(2))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("out[k[i] + 40] = 1", IndexError, "index 40 "),
        ("out[i] = k[k[i] - 41]", IndexError, "index -41 "),
        ("out[i] = 1 // int(k[i])", ZeroDivisionError, "zero"),
        ("out[i] = 1 / float(k[i])", ZeroDivisionError, "zero"),
        ("out[i] = math.sqrt(k[i] * k[i] - 1)", ValueError, "domain"),
        ("out[i] = int(k[i]) + 1 + (2**63 - 1)", OverflowError, "64 bits"),
        ("out[i] = (2 - int(k[i] != 0)) * 2**62", OverflowError, "64 bits"),
    ],
)
def test_an_error_as_it_runs_has_its_line(statement, error, message, target):
    memory, k = np.zeros(50), np.full(40, 1 if "- 41" in statement else -1)
    k[17] = 0
    with pytest.raises(error, match=f"line 4.*{message}"):
        compiled(f"def f(k, out):\n for i in range(len(k)):\n  {statement}", target=target)(k, memory[5:45])
    assert not memory[:5].any() and not memory[45:].any()


def root_after(first, update):
    return f"""
        def f(x, out):
            for i in range(len(out)):
                total, term = {first}, 0.0
                for v in x:
                    {update}
                out[i] = math.sqrt(total)
        """


@pytest.mark.parametrize("update", ["total += v * v", "total = max(total, v)", "if v > 0: total += abs(v)"])
def test_the_root_of_a_total_that_is_never_negative_is_not_checked(update):
    source = root_after("0.0", update)
    assert_like_cpython(source, "f8(9), f8(40)")
    assert "require" not in str(compiled(source).bind((np.ones(9), np.ones(40)), {})[0].function)


@pytest.mark.parametrize(
    ("first", "update"),
    [
        ("-99.0", "total += v * v"),
        ("0.0", "total += v"),
        ("0.0", "total -= v * v"),
        ("0.0", "total += term; term = v"),
        ("0.0", "if v < 0: total = v; break"),
        ("0.0", "if v < 0: total = v; continue"),
        ("0.0", "total += np.sqrt(v * 0.0) ** -1"),
    ],
)
def test_the_root_of_a_total_that_may_be_negative_raises(first, update):
    with pytest.raises(ValueError, match="domain"):
        compiled(root_after(first, update))(np.full(3, -1.0), np.zeros(40))


def test_a_variable_that_was_never_assigned_raises():
    program = compiled("def f(n):\n for i in range(n): pass\n return i")
    assert program(3) == 2
    with pytest.raises(UnboundLocalError, match="line 4"):
        program(0)

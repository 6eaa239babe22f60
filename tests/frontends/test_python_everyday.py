"""Lists, comprehensions, lambdas, records and the like give what CPython gives, or are refused."""

import collections
import dataclasses
import math
import textwrap
import types
import typing

import numpy as np
import pytest

import polymagic
from polymagic.frontends.python import consumers
from tests.oracle import arguments, bits, is_parallel

IMPORTS = "import collections, itertools, math, numpy as np\nWEIGHTS = [0.25, 0.5]\n"


def fingerprint(value):
    if isinstance(value, tuple | list):
        return type(value).__name__, tuple(map(fingerprint, value))
    return type(value), getattr(value, "dtype", None), np.shape(value), bits(np.array(value))


def both(source, **options):
    """The compiled `f` and CPython's. Its source starts on line 3."""
    text = IMPORTS + textwrap.dedent(source).strip()
    exec(text, variables := {})
    return polymagic.compile(text, function="f", strict=True, **options), variables["f"]


def assert_alike(source, *calls, target="serial"):
    program, plain = both(source, target=target)
    for call in calls:
        got, want = arguments(call), arguments(call)
        assert fingerprint((program(*got), got)) == fingerprint((plain(*want), want)), call
    return program.last_run


PROGRAMS = {
    "lists": (
        """
        def filled(v):
            out = [0] * 2
            out[1] = v
            return out

        def f(x, k):
            sums, counts = [0.0] * 3, [0, 0, 0]
            grid = [[0] * 2 for _ in range(2)]
            for i in range(len(x)):
                sums[i % 3] += x[i]
                if x[i] > 0:
                    counts[k] += 1
                    continue
                counts[0], counts[1] = counts[1], counts[0] + 2
                grid[i % 2][k % 2] += x[i]
            own, copy = filled(k), counts[:]
            own[0] = copy[-1] = 7
            first, *rest = sums
            return sums, counts, grid, own, copy, first, rest + WEIGHTS, (k,) * 2, [k] == (k,), x[:2] * WEIGHTS
        """,
        ["f4(11), 2", "f4(2), -3"],
    ),
    "comprehensions": (
        """
        def f(x, A, n):
            i = 5
            total = sum(x[i] * x[i] for i in range(n) if i != 2)
            pairs = sum((A[i, j] for i in range(len(A)) for j in range(i)), 0.5)
            least = min((abs(v) for v in x[:n]), default=-1)
            best = max(range(len(x)), key=lambda k: x[k])
            flags = any(v > 1.5 for v in x[:n]), all([v < 1.9 for v in x]), any(x[:n] > 9)
            small = [k * n for k in range(4) if k != 1]
            sizes = tuple(len(a) for a in (x, A))
            return i, total, pairs, least, best, flags, small, sizes, sum(x), max(x), math.prod(A.shape), sum(A[k] for k in range(2))
        """,
        ["f4(40), f8(5, 5), 40", "f4(3), f8(2, 2), 0"],
    ),
    "arrays of comprehensions": (
        """
        def f(x, n):
            table = np.array([[i * x[j] for j in range(1, n)] for i in range(n)])
            points = np.array([(v, i) for i, v in enumerate(x)])
            none = np.array([i for i in range(n - 9)], dtype=np.int32)
            return table, points, none, np.max([i % 3 for i in range(n)]), np.array([x[:2] * k for k in range(3)])
        """,
        ["f8(6), 4"],
    ),
    "lambdas": (
        """
        cube, halve = lambda v: v * v * v, lambda v: v / 2

        def twice(g, v):
            return g(g(v))

        def scaler(k):
            return lambda v, by=2: v * k + by

        def f(x, k):
            shift, triple = lambda v: v + k, scaler(3)
            for i in range(len(x)):
                x[i] = twice(lambda v: shift(v) * i, x[i]) + triple(x[i], by=i)
            for g in (cube, halve, shift):
                x[0] = g(x[0])
            return triple(x)
        """,
        ["f8(5), 2"],
    ),
    "products and unrolled loops": (
        """
        def f(A, x, n):
            import itertools as it
            from math import floor

            t, i = 0, -1
            for i, j in np.ndindex(n, 2):
                if j == i:
                    continue
                t = t * 3 + i - j
            for index in np.ndindex(*A.shape):
                A[index] += floor(t / 7)
            for k, (a, b) in enumerate(it.product(range(1, n), (2, 5))):
                t += k * a * b
            for v, w in it.product(x, repeat=2):
                x[0] = v - w
                if v > w + 1:
                    break
            for each in (A, x, A * 2, A):
                if n == 3:
                    continue
                each *= 2
                if n == 0:
                    break
            else:
                t += 1
            return t, i
        """,
        ["f8(3, 4), f8(4), 4", "f8(1, 2), f8(2), 0", "f8(3, 4), f8(4), 3"],
    ),
    "grids, shapes and del": (
        """
        def f(n, m):
            I, J = np.mgrid[0:n, 1:m:2]
            y, x = np.ogrid[-1:1:n * 1j, 0:m:0.7]
            z = I * 2.0
            I.shape = z.shape = I.size
            z[0] = 5
            t = z + 1
            del z, n
            return I, J, y, x, t, np.mgrid[0:1:3j], np.mgrid[2:m], np.zeros((*J.shape, 2) + (1,) * 2)
        """,
        ["3, 6", "1, 2"],
    ),
}


@pytest.mark.parametrize(("source", "calls"), PROGRAMS.values(), ids=PROGRAMS)
def test_it_gives_what_cpython_gives(source, calls):
    assert_alike(source, *calls)


def test_a_stencil_over_a_list_and_ndindex_is_one_kernel():
    source = """
        def f(A, out):
            weights = [0.25, 0.5, 0.25]
            for i, j in np.ndindex(out.shape):
                out[i, j] = sum(w * A[i + k, j] for k, w in enumerate(weights))
        """
    run = assert_alike(source, "f8(10, 8), f8(8, 8)", target="sim")
    assert is_parallel(run) and len(run.launches) == 1


def test_the_extreme_of_each_row_is_parallel():
    source = "def f(A): return np.array([max(abs(v) for v in row) for row in A], np.float32)"
    run = assert_alike(source, "f8(40, 5)", target="sim")
    assert is_parallel(run) and len(run.launches) == 1


def test_bare_loops_give_back_their_own_variables_only():
    program = polymagic.compile(
        "import numpy as np\nt = [0]\nfor i, j in np.ndindex(2, 3): t[0] += j", strict=True
    )
    assert program() == {"t": [6], "i": 1, "j": 2}


def test_a_sum_of_pythons_floats_is_compensated_where_pythons_is(monkeypatch):
    monkeypatch.setattr(consumers, "COMPENSATES", True)
    program, _ = both("def f(x): return sum(float(v) for v in x), sum(x), sum(i for i in range(len(x)))")
    assert fingerprint(program(np.array([1.0, 1e100, 1.0, -1e100]))) == fingerprint((2.0, np.float64(0), 6))
    assert_alike("def f(x): return sum(x, 0.5), sum((v * x for v in x), x)", "f4(3)")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = [0, 0]; b = a; a[0] = 1; return b", "another name"),
        ("a = b = [0, 0]; a[0] = 1; return b[0]", "another name"),
        ("a = [[0] * 2] * 2; a[0][0] = 1; return a[1][0]", "another name"),
        ("a = [[0], [1]]; a[0] = a[1]; a[0][0] = 5; return a[1][0]", "another name"),
        ("a = [[0], [1]]\n for row in a: row[0] = 2", "another name"),
        ("a = [0]; b = (lambda v: v)(a); a[0] = 1; return b[0]", "another name"),
        ("a = [0]; return a, a", "another name"),
        ("a = WEIGHTS; a[0] = 1", "another name"),
        ("WEIGHTS[0] = 1", "cannot be changed"),
        ("a = (x, x); a[0] = 1", "cannot be changed"),
        ("a = [1, 2]\n for v in a: a[1] = 5", "changed by a loop over it"),
        ("a = [1]; a += [2]", "cannot grow"),
        ("a = [0] * len(x)", "fixed length"),
        ("a = [v for v in x]", "fixed length"),
        ("k = 1; g = lambda: k; k = 2; return g()", "assigned again"),
        ("gs = [lambda: k for k in range(2)]; return gs[0]()", "assigned again"),
        ("for k, a in ((0, x), (1, x)):\n  if k == 0: g = lambda: k\n return g()", "assigned again"),
        ("return np.array([x[:i] for i in range(len(x))])", "differ in shape"),
        ("x.shape = (1, 3)", "assigned a shape"),
        ("a = x + 1; b = a; a.shape = (1, 3); return b", "assigned a shape"),
        ("a = 1; del a; return a", "before it is assigned"),
        ("y = cmath.pi; import cmath", "not defined"),
        ("import no_such_module", "import"),
    ],
)
def test_what_would_differ_is_refused(body, cause):
    with pytest.raises(polymagic.SourceError, match=cause):
        both(f"def f(x):\n {body}")[0](np.ones(3))


def test_errors_are_pythons():
    source = """
        def f(n):
            a = [0, 0]
            a[n] = 1
            for i in np.ndindex(n):
                pass
            return min(k for k in range(n))
        """
    program, _ = both(source)
    for n, error, line in [(2, IndexError, 5), (-1, ValueError, 6), (0, ValueError, 8)]:
        with pytest.raises(error, match=f"line {line}"):
            program(n)


class Point(typing.NamedTuple):
    x: float
    y: float = 2.0


@dataclasses.dataclass
class Body:
    position: np.ndarray
    origin: Point
    method: str
    options: typing.Any
    unused: dict = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, slots=True)
class Options:
    rate: float
    steps: list


def test_records_are_read_at_each_call():
    @polymagic.polyacc(strict=True)
    def f(body):
        x, y = body.origin
        if body.method == "up":
            body.position += body.options.rate * body.options.steps[-1]
        return Point(body.origin.x + y), body.position[0] * x

    got, want = (Body(np.ones(3), Point(1.0), "up", Options(0.5, [1, 2])) for _ in "12")
    changes = [{}, {"origin": Point(3.0, 4.0)}, {"method": "down"}, {"method": "up"}]
    for change in [*changes, {"options": types.SimpleNamespace(steps=(3,), rate=2)}]:
        vars(got).update(change), vars(want).update(change)
        assert fingerprint(f(got)) == fingerprint(f.__wrapped__(want)) and type(f(got)[0]) is Point
        f.__wrapped__(want)
        assert got.position.tolist() == want.position.tolist()


def test_a_property_hides_a_field_and_assignments_are_refused():
    class Shadowed:
        def __init__(self):
            vars(self).update(a=1, b=2, own=self)

        a = property(lambda self: 5)

    assert both("def f(r): return r.a")[0](Shadowed()) == 5
    pair = collections.namedtuple("Pair", "a b")(np.ones(2), 2)
    for body, record in [("r.a += 1", Shadowed()), ("r.b = 1", Shadowed()), ("r.a += 1", pair)]:
        with pytest.raises(polymagic.SourceError):
            both(f"def f(r): {body}")[0](record)


def test_a_series_keeps_its_labels():
    pandas = pytest.importorskip("pandas")
    plain = pandas.Series(np.array([1.5, math.nan, 4.0], "f4"))
    labelled = plain.set_axis([2, 0, 1])
    source = "def f(s): return s.iloc[-1], len(s), s.to_numpy() * 2, np.asarray(s)[0], max(v for v in s)"
    program, oracle = both(source)
    assert all(
        fingerprint(program(s)) == fingerprint(oracle(s)) for s in (plain, labelled, plain[::2], plain * 2)
    )
    program, _ = both("def f(s, k): return s[k]")
    assert fingerprint(program(plain, 2)) == fingerprint(plain[2])
    with pytest.raises(KeyError):
        program(plain, -1)
    for other in (labelled, plain[1:]):
        with pytest.raises(polymagic.SourceError, match="labels"):
            program(other, 1)
    for body in (
        "return s + s",
        "return s.sum()",
        "return np.mean(s)",
        "s[0] = 1",
        "return s[:1]",
        "return s",
    ):
        with pytest.raises(polymagic.SourceError):
            both(f"def f(s): {body}")[0](plain)

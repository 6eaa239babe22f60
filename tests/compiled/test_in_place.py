"""What cannot be compiled runs in Python, in its place, and the whole gives what CPython gives."""

import ast
import contextlib
import importlib.util
import io
import pickle
import random
import sys
import textwrap
import traceback
import warnings

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

import polymagic
from polymagic.commands import main
from polymagic.compiled import piece, routines
from polymagic.frontends.python import pieces
from tests.differential.python import programs
from tests.differential.python.generator import ARRAYS, Generator
from tests.oracle import bits, is_parallel

IMPORTS = "import contextlib, functools, json, numpy as np\n"


def text_of(source):
    """Line 1 is the imports."""
    return IMPORTS + textwrap.dedent(source).strip() + "\n"


def compiled(source, target="serial", **options):
    return polymagic.compile(text_of(source), function="f", target=target, **options)


def imported(folder, source):
    (path := folder / "kernels.py").write_text(text_of(source))
    spec = importlib.util.spec_from_file_location("kernels", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def fingerprint(value):
    if isinstance(value, dict):
        value = tuple(value.items())
    if isinstance(value, tuple | list):
        return type(value), *map(fingerprint, value)
    if isinstance(value, np.ndarray | np.generic | float):
        return type(value), np.asarray(value).dtype, np.shape(value), bits(np.array(value))
    return type(value), value


def outcome(function, *args):
    """The result or the error, the arguments afterwards, and what was printed."""
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings(action="ignore"):
        try:
            result = function(*args)
        except Exception as error:
            result = type(error), str(error), traceback.extract_tb(error.__traceback__)[-1].lineno
    return fingerprint((result, args)), printed.getvalue()


def ramp(n=400):
    return np.arange(n) / 7


def compiled_lines(program):
    return [each.lines for each in program.last_split().pieces if each.nanoseconds]


# Each has the lines of its pieces, and takes `ramp()`.
CASES = {
    "a solve between array statements": (
        """
        def f(x):
            A = np.zeros((20, 20))
            for i in range(20):
                for j in range(20):
                    A[i, j] = x[i] * j + 900 * (i == j)
            y = np.linalg.solve(A, A.T)
            t = y * y + 1
            y = t - y
            print(f"{y[0, 0]:.3f}", len(y), sep="|")
            return np.fft.fft(y)
        """,
        [(4, 6), (8, 9)],
    ),
    "break, continue and else around a piece": (
        """
        def f(x):
            log = []
            for step in range(9):
                if step == 1:
                    continue
                for i in range(len(x)):
                    x[i] += step
                log.append((step, i, x[3]))
                if x[0] > 8:
                    break
            else:
                log.append(None)
            return log
        """,
        [(7, 8)],
    ),
    "side exits of a range": (
        """
        def f(x):
            log = []
            for t in range(4000, 0, -3):
                x[t % 7] += 1
                if t % 5 == 0:
                    continue
                if t % 301 == 0:
                    print(t, x[0])
                    x[0] = -1
                x[0] *= 0.5
                if t < 10:
                    log.append(t)
                    break
                if x[1] > 1e9:
                    return None
            return log, t
        """,
        [(4, 16)],
    ),
    "a side exit of a while": (
        """
        def f(x):
            k = 0
            while k < 3000:
                k += 1
                x[1:] = 0.5 * (x[1:] + x[:-1])
                if k % 1000 == 0:
                    print(k, 1 / (k - 3000))
        """,
        [(4, 8)],
    ),
    "an import and a del in a loop": (
        """
        def f(x):
            t = {}
            for i in range(len(x)):
                import math
                t = x[i] = math.sqrt(i)
                del t
            print(math.pi)
            return t
        """,
        [],
    ),
    "a return from inside a piece": (
        """
        def f(x):
            for limit in json.loads("[1000, 30, 2]"):
                for i in range(len(x)):
                    for j in range(3):
                        if x[i] * j > limit:
                            return i, x[i]
                    x[i] += 1
                print("not below", limit)
        """,
        [(4, 8)],
    ),
    "lists and aliases stay what they are": (
        """
        def f(x):
            seen = {}
            for i in range(len(x)):
                x[i] += 1
            a = b = x * 2
            same = x
            for i in range(len(x)):
                a[i] += 1
            items = [x[0], 2]
            for i in range(len(x)):
                x[i] += 1
            alias = items
            items.append(seen)
            return a is b, same is x, alias is items, items, b
        """,
        [(4, 9), (11, 12)],
    ),
    "closures see what pieces assign": (
        """
        def f(x):
            k, total = 2, 0
            def scaled(v):
                return v * k
            def peek():
                nonlocal k
                k += 1
                return total
            found = []
            for _ in range(3):
                for i in range(len(x)):
                    total += scaled(x[i])
                found.append(peek())
            for k in range(len(x)):
                x[k] = scaled(x[k])
            return found, scaled.__qualname__
        """,
        [(12, 13)],
    ),
    "a global": (
        """
        count = 0
        def f(x):
            global count
            count = 0
            for v in x:
                count += int(v)
            return json.dumps(globals()["count"])
        """,
        [(6, 7)],
    ),
    "an unbound variable": (
        """
        def f(x):
            print("before")
            for i in range(len(x)):
                if x[i] < 0:
                    found = i
            print("after", i)
            return found
        """,
        [(4, 6)],
    ),
    "a handler sees the state at the error": (
        """
        def f(x):
            big = np.zeros(20_000)
            try:
                for i in range(len(big)):
                    big[i] = 1 / (i - 15_000)
            except ZeroDivisionError as error:
                return i, big, str(error)
        """,
        [(5, 6)],
    ),
    "an error has Python's message and line": (
        """
        def f(x):
            print("first")
            for i in range(len(x)):
                x[i] = 0
                x[i + 1] += 1
            print("never")
        """,
        [(4, 6)],
    ),
    "integers grow past 64 bits": (
        """
        def f(x):
            product = json.loads("1")
            for i in range(1, len(x)):
                product *= i
            return product
        """,
        [(4, 5)],
    ),
    "what NumPy refuses": ("def f(x):\n    x[0] = 5\n    k = np.zeros(400, int)\n    k += x", []),
    "errstate": (
        """
        def f(x):
            with np.errstate(divide="raise"), contextlib.suppress(FloatingPointError):
                for i in range(len(x)):
                    x[i] = 1 / (x[i] - 1)
            return i
        """,
        [(4, 5)],
    ),
    "recursion with loops": (
        """
        def f(x, depth=2):
            for i in range(len(x)):
                x[i] += depth
            return depth and f(x[::2], depth - 1) + fib(12)
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)
        """,
        [(3, 4)],
    ),
    "helpers with stars, and a cache": (
        """
        @functools.cache
        def weight(k):
            return k + 0.5
        def add(*arrays, **options):
            x, by = arrays[0], options["by"]
            for i in range(len(x)):
                x[i] += by
        def f(x):
            return [add(x, by=weight(k)) for k in json.loads("[1, 2, 1]")], weight.cache_info().hits
        """,
        [(7, 8)],
    ),
    "methods, attributes and properties": (
        """
        class Field:
            reads = 0
            def __init__(self, u):
                self.u, self.dt = u, 0.5
            @property
            def rate(self):
                self.reads += 1
                return self.reads
            def step(self):
                for i in range(len(self.u)):
                    self.u[i] += self.dt
                for i in range(len(self.u)):
                    self.u[i] += self.rate
        def f(x):
            field = Field(x)
            field.step()
            field.dt = 2
            field.step()
            return field.reads
        """,
        [(11, 12)],
    ),
    "a generator": (
        """
        def states(x):
            while True:
                for i in range(len(x)):
                    x[i] *= 1.5
                yield x[7]
        def f(x):
            stream = states(x)
            return next(stream), x[7], next(stream)
        """,
        [(4, 5)],
    ),
    "a variable of several types": (
        """
        def f(x):
            found = []
            for k in (1, 0.5, np.float32(2), "no", True):
                if k != "no":
                    for i in range(len(x)):
                        t = k * 2
                        x[i] += t
                    found.append(t)
            return found
        """,
        [(6, 8)],
    ),
    "locals": ("def f(x):\n    for i in range(len(x)):\n        x[i] = i\n    return sorted(locals())", []),
}


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_that_of_cpython(name, tmp_path):
    source, lines = CASES[name]
    plain, program = imported(tmp_path, source).f, compiled(source)
    for _ in range(2):
        assert outcome(program, ramp()) == outcome(plain, ramp())
    assert sorted(set(compiled_lines(program))) == lines


@pytest.mark.parametrize("name", ["closures see what pieces assign", "recursion with loops", "a global"])
def test_a_decorated_function_does_the_same(name, tmp_path):
    source, lines = CASES[name]
    module = imported(tmp_path, source)
    expected = outcome(module.f, ramp())
    module.f = polymagic.polyacc(module.f, target="serial")
    assert outcome(module.f, ramp()) == expected and sorted(set(compiled_lines(module.f))) == lines
    assert outcome(pickle.loads(pickle.dumps(module.f)), ramp()) == expected


def test_a_nested_function_is_not_taken_for_an_edited_one(tmp_path):
    source = "def f(x):\n def g():\n  for i in range(len(x)): x[i] = np.sqrt(x[i])\n  print()\n g()"
    module = imported(tmp_path, source)
    assert outcome(polymagic.polyacc(module.f, target="serial"), ramp()) == outcome(module.f, ramp())


class Tagged(np.ndarray):
    pass


@pytest.mark.parametrize(
    "data",
    [lambda: [1.0, 2.0] * 50, lambda: {0: 1, 1: 2}, lambda: np.ma.masked_array([1.0, 2.0], [1, 0]), lambda: np.ones(2, np.dtype(float).newbyteorder()),
     lambda: (1 << 70, 1)],
    ids=["list", "dict", "masked", "byte-swapped", "huge"],
)  # fmt: skip
def test_an_argument_that_cannot_be_compiled_affects_only_its_statements(data, tmp_path):
    source = "def f(x, data):\n for i in range(len(x)): x[i] += 1\n for i in range(len(x)): x[i] += data[1] + data[0] // (1 << 62)"
    source = source if isinstance(data(), tuple) else source.partition(" + data[0]")[0]
    program = compiled(source)
    assert outcome(program, ramp(), data()) == outcome(imported(tmp_path, source).f, ramp(), data())
    assert compiled_lines(program) == [(3, 3)]
    assert [each.line for each in program.plan(ramp(), data()).interpreted] == [4]
    with pytest.raises((TypeError, OverflowError), match="`data"):
        program.using(strict=True)(ramp(), data())


def test_a_subclass_keeps_its_class():
    assert type(compiled("def f(x):\n json.dumps(0)\n return x * 2 + 1")(ramp().view(Tagged))) is Tagged


@pytest.mark.parametrize("decorator", ["functools.cache", "starred", "np.vectorize"])
def test_any_decorator_works(decorator):
    starred = "def starred(g):\n def wrapper(*args): return g(*args)\n return wrapper\n"
    program = compiled(f"{starred}@{decorator}\ndef f(x): return 3 * x")
    assert program(2.0) == 6 and program.plan(2.0).notes
    if decorator != "functools.cache":  # which pickles only by its name
        assert pickle.loads(pickle.dumps(program)).using(target="cpu")(2.0) == 6


FOREIGN = [
    "log.append(json.dumps(len(log)))",
    "print(len(log), bits_of(x))",
    "table = {'x': x}; x = table['x']",
    "with contextlib.suppress(KeyError): {}[0]",
    "log.append(bits_of(A))",
]


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_with_python_at_random_places(seed, monkeypatch):
    monkeypatch.setattr(routines, "LEAST_REPEATED", 1500)
    rng = random.Random(seed)
    generator = Generator(rng)
    tree = ast.parse(generator.function())
    function = [node for node in tree.body if isinstance(node, ast.FunctionDef)][-1]
    blocks = [node.body for node in ast.walk(function) if isinstance(node, ast.For | ast.While | ast.If)]
    for block in [function.body, *rng.choices(blocks or [function.body], k=rng.randint(1, 2))]:
        block.insert(rng.randrange(len(block)), ast.parse(f"if 1:\n {rng.choice(FOREIGN)}").body[0])
    function.body.insert(0, ast.parse("log = []").body[0])
    function.body.insert(-1, ast.parse("print(log)").body[0])
    source = f"{IMPORTS}import zlib\nbits_of = lambda a: zlib.crc32((a == a).tobytes() + (a > 0).tobytes())\n{ast.unparse(tree)}"
    exec(source, variables := {})
    program = polymagic.compile(source, function="f", target="serial")
    for sizes in ({"n": 32, "m": 7}, {"n": 5, "m": 6}):
        layouts = dict.fromkeys(ARRAYS, "dense")
        ours, theirs = (programs._arguments(seed, generator.dtype, layouts, sizes, {})[1] for _ in range(2))
        assert outcome(program, *ours, 2) == outcome(variables["f"], *theirs, 2), source


SOLVE = """
def f(A, steps):
    options = {"shift": 2.0}
    X = np.linalg.solve(np.eye(len(A)), A)
    shift = options["shift"]
    for step in range(steps):
        for i in range(X.shape[0]):
            for j in range(X.shape[1]):
                X[i, j] = X[i, j] + shift
        json.dumps(step)
    for k in range(len(A)):
        for m in range(A.shape[1]):
            A[k, m] = 1
    return X
"""


def test_the_run_and_the_plan_cover_every_piece():
    program, A = compiled(SOLVE, "sim"), np.ones((40, 50))
    before = program.plan(A, 3)
    assert [loop.name for loop in before.loops] == ["k", "m"] and "partial" in repr(before)
    program(A, 3)
    run, plan = program.last_run, program.plan(A, 3)
    assert (run.target, run.fallback, len(run.launches)) == ("sim", None, 4) and is_parallel(run)
    assert 3 * run.counters.stores == 4 * run.counters.arrays["X"].stores > 0
    assert len(run.counters.launches) == 4
    assert [(loop.name, loop.verdict) for loop in plan.loops] == [(name, "parallel") for name in "ijkm"]
    assert [each.line for each in plan.interpreted] == [3, 4, 5, 10] and "partial" not in repr(plan)
    assert "line 4 runs in Python: `np." in repr(pickle.loads(pickle.dumps(plan)))
    assert program.code("cuda", A, 3).count("__global__") == 2
    assert "line 10 runs in Python" in "\n".join(program.explore(A, 3).session.explored.plan.notes)
    with pytest.raises(ValueError, match="cannot be tuned"):
        program.using(target="cpu").tune(A, 3)


def test_the_plan_has_the_cause_even_if_its_line_is_too_small_to_try():
    program = compiled("def f(x):\n k = x[0].hex()\n return x * len(k)")
    program(ramp())
    assert program.plan(ramp()).interpreted[0].line == 3


def test_a_schedule_goes_to_the_pieces_that_have_its_loops():
    program, A = compiled(SOLVE, "cpu", schedule="tile(i=4, j=8); tile(step=2)"), np.ones((40, 50))
    assert (program(A, 1) == 3).all()
    assert [len(each.pipeline.steps) for each in program.last_split().pieces] == [1, 0]
    assert "`tile(step=2)` is not applied" in repr(program.plan(A, 1))
    with pytest.raises(polymagic.ScheduleError, match="no loop `ii`"):
        program.using(schedule="tile(ii=4)")(A, 1)


def test_a_benchmark_checks_it_and_leaves_no_trace(capsys):
    program = compiled(
        "calls = []\ndef f(x):\n calls.append(print(1))\n for i in range(len(x)): x[i] += len(x)\n return 'done', calls[0]"
    )
    timings = program.benchmark(ramp, [400], targets=["serial"], repeats=2, progress=False)
    assert [(each.status, len(each.samples)) for each in timings.results] == [("ok", 2)] and timings.results[
        0
    ].check
    assert not capsys.readouterr().out and not program.__wrapped__.__globals__["calls"]


def test_each_run_of_a_benchmark_draws_the_same_numbers():
    draws = "rng.random() + np.random.rand() + random.random()"
    program = compiled(
        f"import random\nrng = np.random.default_rng()\ndef f(x):\n {{}}\n return x + ({draws})"
    )
    timings = program.benchmark(ramp, [9], targets=["serial"], repeats=2, progress=False)
    assert [each.status for each in timings.results] == ["ok"]


def test_a_hot_loop_warns_once_and_a_short_one_never():
    program = compiled("def f(x):\n seen = {}\n for i in range(len(x)):\n  x[i] += 1\n  seen[i] = x[i]")
    with warnings.catch_warnings(record=True, action="always") as caught:
        for n in (100, 100, 5000, 5000, 6000):
            program(ramp(n))
    assert [(each.category, each.filename) for each in caught] == [(polymagic.FallbackWarning, __file__)]
    assert "Line 6: `seen`" in str(caught[0].message) and "array" in str(caught[0].message)
    assert program.last_run.fallback is None


@pytest.fixture
def counts(monkeypatch):
    """How often pieces were translated, and their arguments gathered in full."""
    found = {"translate": 0, "gather": 0}

    def counting(owner, name):
        original = getattr(owner, name)

        def counted(*args):
            found[name] += 1
            return original(*args)

        monkeypatch.setattr(owner, name, counted)

    counting(pieces, "translate")
    counting(pieces.Piece, "gather")
    return found


@pytest.mark.filterwarnings("ignore::polymagic.FallbackWarning")
@pytest.mark.parametrize(
    ("body", "translations", "gathers"),
    [
        ("y = x[i % 9] * 2 + x[:3]", 1, 1),
        ("for j in range(3): x[j] += 1", 0, 0),
        ("for j in range(400): x[j] += i", 1, 6),
        ("v = x[: 300 + i % 700]\n  json.dumps(0)\n  for j in range(len(v)): v[j] = 0", 1, 80),
    ],
    ids=["small arrays", "a short loop", "a long loop", "changing shapes"],
)
def test_a_hot_loop_does_little_but_run(counts, body, translations, gathers):
    compiled(f"def f(x):\n for i in json.loads(str(list(range(700)))):\n  {{}}\n  {body}")(ramp(1000))
    assert counts["translate"] <= translations + 1 and counts["gather"] <= gathers + 1


@pytest.mark.filterwarnings("ignore::polymagic.FallbackWarning")
@pytest.mark.parametrize(
    ("body", "least", "most"),
    [
        ("{}; x[:] = x" + " * 1" * 20, 1, 64),
        ("if i % 2: {}", 1, 64),
        ("if i % 1000 == 0: {}", 3, 3),
        ("{}; k = i\n  while k % 3: k -= 1", 1, 128),
        ("{}; k = 0\n  while k < 2000: k += 1", 2000, 2000),
        ("{}\n  for j in range(i // 999): x[j] += 1", 1, 64),
        ("{}\n  for j in range(len(x) // 1): x[j] += 1", 2000, 2000),
    ],
    ids=["small arrays", "many exits", "few exits", "short while", "long while", "short range", "long range"],
)
def test_a_piece_runs_only_while_it_pays(monkeypatch, body, least, most):
    runs, run = [], piece.CompiledPiece.run
    monkeypatch.setattr(piece.CompiledPiece, "run", lambda *args: runs.append(1) or run(*args))
    compiled(f"def f(x):\n for i in range(2000):\n  {body}")(ramp(1000))
    assert least <= len(runs) <= most


@pytest.mark.filterwarnings("ignore::polymagic.FallbackWarning")
@pytest.mark.parametrize("steps", [1, 100])
def test_a_repeated_call_repeats_its_bits(steps):
    program = compiled(
        "def f(x, steps):\n sums = []\n for _ in json.loads(str([0] * steps)):\n  t = (x * 3).sum(); sums.append(t)\n return sums"
        if steps > 1
        else "def f(x, steps):\n {}\n t = (x * 3).sum()\n return [t]"
    )
    x = np.resize([2.0**60, 1, -(2.0**60), 1, 0], 10_000)
    first, *others = (program(x, steps) for _ in range(1 + 100 // steps))
    assert first[0] == 12_000 != (x * 3).sum() and all(each == first for each in others)


def test_a_loop_with_rare_side_exits_is_not_hot():
    with warnings.catch_warnings(action="error"):
        compiled("def f(x):\n for i in range(2_000_000):\n  x[0] += 1\n  if i % 1000 == 0: {}")(ramp())


def test_a_function_with_nothing_to_compile_loses_its_hooks():
    program = compiled("import sys\ndef f(n):\n for i in range(n): {}\n return sys._getframe().f_code")
    assert [program(3) is program.__wrapped__.__code__ for _ in range(3)] == [False, True, True]


def test_a_new_closure_needs_no_new_translation(counts):
    program = compiled(
        "def f(x, k):\n def g(v): return v + k\n for i in range(len(x)): x[i] = g(x[i])\n return x[0]"
    )
    assert [program(np.zeros(400), k) for k in range(1, 12)] == list(range(1, 12)) and counts[
        "translate"
    ] == 1


def test_a_piece_has_a_bounded_number_of_versions(counts, monkeypatch):
    monkeypatch.setattr(piece, "MOST_VERSIONS", 2)
    program = compiled("def f(x):\n {}\n for i in range(len(x)): x[i] += 1\n return x[0]")
    assert [program(np.zeros(400, code)) for code in "dfih"] == [1] * 4 and counts["translate"] == 2


def test_finding_the_runs_is_linear(counts):
    lines = "".join(f" y = np.fft.fft(x)[{k}]\n" for k in range(60))
    compiled(f"def f(x):\n{lines}")(ramp())
    assert counts["translate"] <= 2 * 60


def test_strict_names_every_line():
    source = """
        def g(v):
            return json.loads("1")
        def f(x):
            y = np.linalg.solve(x, x)
            z = np.fft.fft(y[0])
            for i in range(len(x)):
                x[i] = g(i)
            w = x if x[0] else 0
            return enumerate(x), z
        """
    with pytest.raises(polymagic.SourceError) as caught:
        compiled(source).using(strict=True)(ramp())
    assert [each.line for each in (caught.value, *caught.value.others)] == [3, 5, 6, 9]
    assert "np.fft.fft" in str(pickle.loads(pickle.dumps(caught.value)))
    with pytest.raises(polymagic.SourceError, match=r"(?s)line 3.*dict.*line 4.*`open`"):
        compiled("def f(x):\n y = {}\n open('never')", strict=True)


def test_limits_and_mistakes_are_still_errors():
    with pytest.raises(polymagic.SourceError, match="limit of 2,000"):
        compiled("def f(x):\n {}\n" + " x[0] += 1\n" * 2100)(ramp())
    with pytest.raises(polymagic.SourceError, match="`missing` is not defined"):
        compiled("def f(x): return missing")(ramp())
    with pytest.raises(NameError, match="missing"):
        compiled("def f(x):\n {}\n return missing * x")(ramp())
    with pytest.raises(TypeError, match="'x'"):
        compiled("def f(x): return {}")()


@pytest.fixture
def shell():
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_cell(f"%load_ext polymagic\n{IMPORTS}x = np.zeros(400)").raise_error()
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def test_bare_loops_run_in_place_on_the_notebooks_variables(shell):
    cell = "log: list = []\nfor t in range(n):\n    for i in range(len(x)):\n        x[i] += t\n    log.append(x[0])"
    with capture_output() as shown:
        shell.run_cell_magic("polyacc", "--target cpu -D n=3 --name again", cell)
    found, summary = shell.user_ns, shown.outputs[0].data["text/plain"]
    assert (found["log"], found["t"], found["i"]) == ([0, 1, 3], 2, 399) and "n" not in found
    assert "line 5 runs in Python" in summary and "loop i (line 3) is parallel" in summary
    assert (
        found["again"](x=np.ones(400), n=2)["log"] == [1, 2]
        and found["log"] == [0, 1, 3]
        and found["x"][0] == 3
    )
    with pytest.raises(ValueError) as caught:
        shell.run_cell_magic("polyacc", "--quiet", "for k in range(5):\n    json.loads('1' * (2 - k))")
    assert found["k"] == 2 and "json.loads('1' * (2 - k))" in "".join(traceback.format_tb(caught.tb))
    assert not hasattr(caught.value, "_render_traceback_")


def test_a_cells_function_is_timed_and_described_once(shell):
    cell = "def f(x):\n    print('hello')\n    for i in range(len(x)):\n        x[i] += 1"
    with capture_output() as shown:
        shell.run_cell_magic("polyacc", "--target serial --time", cell)
        shell.run_cell("f(x); f(x)").raise_error()
    texts = [each.data["text/plain"] for each in shown.outputs]
    assert shown.stdout.count("hello") == 2 and shell.user_ns["x"][0] == 2
    assert sum("line 2 runs in Python" in each for each in texts) == 1 and "time of a call" in texts[0]


def test_the_command_line_plans_without_running(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (path := tmp_path / "solve.py").write_text(text_of(SOLVE))
    words = ["compile", str(path), "--args", "np.ones((40, 50)), 2"]
    assert main(words) == 0 and "line 4 runs in Python" in capsys.readouterr().out
    assert main([*words, "--strict"]) == 1 and "line 10" in capsys.readouterr().err

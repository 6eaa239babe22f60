"""A repeated call skips the checks, and must behave as if it had not."""

import importlib.util
import signal
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import polymagic
from polymagic.runtime.host import process

SHIFT = """float f(int n, float a, int k, _Bool on, const double x[n], double y[n]) {
  for (int i = 0; i < n; i++) y[i] = on ? a * x[i] + k : 0;
  return a;
}"""
SCALE, TABLE, SETTINGS = 2, np.arange(4.0), types.SimpleNamespace(offset=1.0)


def inner(v):
    return v * SCALE


def outer(x, y, bias=0.0):
    for i in range(len(x)):
        y[i] = inner(x[i]) + TABLE[i] + SETTINGS.offset + abs(bias)
    return y


def checks_of(program):
    """A list that grows with each call that is checked in full."""
    seen = []
    program.before_new_call = lambda args, kwargs: seen.append(1)
    return seen


def outcome(program, changes):
    given = {"n": 4, "a": 0.5, "k": 1, "on": True, "x": np.arange(4.0), "y": np.zeros(4)}
    given |= changes(given)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            result = program(**given), program.last_run
        except Exception as error:
            result = type(error), str(error)
    return result, np.asarray(given["y"]).tolist()


def read_only(array):
    array.flags.writeable = False
    return array


def test_a_changed_argument_has_the_outcome_of_a_first_call():
    used = polymagic.compile(SHIFT, target="cpu")
    changes = [
        lambda _: {},
        lambda _: {"n": 5},
        lambda _: {"k": -7, "a": -0.0},
        lambda _: {"k": 2**31},
        lambda _: {"k": np.uint64(2**63)},
        lambda _: {"k": 1.0},
        lambda _: {"a": 1e39},
        lambda _: {"a": 3},
        lambda _: {"a": 2**60 + 2**36 + 1},
        lambda _: {"on": 1},
        lambda _: {"on": 2},
        lambda _: {"on": False},
        lambda _: {"x": np.arange(4)},
        lambda _: {"x": np.arange(4.0).astype(">f8")},
        lambda _: {"x": np.arange(8.0)[::2]},
        lambda _: {"x": np.ma.array(np.arange(4.0))},
        lambda _: {"y": np.zeros(3)},
        lambda _: {"y": np.zeros(40, "u1")[8:].view("f8")},
        lambda _: {"y": np.zeros(33, "u1")[1:].view("f8")},
        lambda _: {"y": read_only(np.zeros(4))},
        lambda _: {"x": (both := np.arange(8.0))[:4], "y": both[4:]},
        lambda _: {"x": (both := np.arange(8.0))[:4], "y": both[1:5]},
        lambda given: {"y": given["x"]},
        lambda _: {"extra": 1},
    ]
    for change in changes * 2:
        assert outcome(used, change) == outcome(used.using(), change)


@pytest.mark.parametrize("target", ["auto", "cpu", "serial"])
def test_only_the_first_call_of_each_form_is_checked(target):
    program = polymagic.compile(SHIFT, target=target)
    checks = checks_of(program)
    for k in range(6):
        x, y = np.arange(3.0 + k % 2), np.zeros(3 + k % 2)
        assert program(k / 2, k, True, x, y=y) == k / 2
        assert (y == k / 2 * x + k).all()
    assert len(checks) == 2


def test_an_array_that_changes_in_place_is_noticed():
    program, x = polymagic.compile("def f(x):\n    x[-1] = 7\n    return x.size"), np.zeros(4)
    assert program(x) == program(x) == 4
    x.resize(6, refcheck=False)
    assert program(x) == 6 and x[5] == 7
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        program(x)


def test_changed_globals_helpers_and_attributes_are_noticed(monkeypatch):
    program, x = polymagic.polyacc(outer, target="cpu"), np.arange(4.0)
    checks = checks_of(program)

    def negated(v):
        return -v - 1

    def agrees():
        return all((program(x, y := np.zeros(4)) == outer(x, np.zeros(4))).all() and y.any() for _ in "12")

    assert agrees() and len(checks) == 1
    for name, value in [("SCALE", 3), ("TABLE", np.ones(4)), ("SETTINGS", SETTINGS)]:
        monkeypatch.setitem(globals(), name, value)
        assert agrees() and len(checks) == 1
    monkeypatch.setattr(SETTINGS, "offset", 5.0)
    assert agrees() and len(checks) == 1
    for name, value in [("SCALE", 0.5), ("TABLE", np.arange(9)[::2]), ("inner", negated), ("abs", negated)]:
        monkeypatch.setitem(globals(), name, value)
        assert agrees()
    monkeypatch.delitem(globals(), "TABLE")
    with pytest.raises(polymagic.SourceError, match="TABLE"):
        program(x, np.zeros(4))


def test_a_closure_and_a_parameter_that_is_named_like_a_global():
    step = 1

    @polymagic.polyacc
    def f(SCALE, pair, z):
        return inner(SCALE) + step + pair[1], z * 2

    assert f(SCALE, (0, 1), 1j) == (6, 2j)
    assert f(5, (0, 2), 1 + 0j) == (13, 2)
    step = 10
    assert f(5, (0, 2), 1j) == (22, 2j)
    assert f(5, (0, 0.5, 1), 1j) == (20.5, 2j)


def test_returned_arrays_are_those_of_this_call():
    program = polymagic.compile("def f(x):\n    return x, x[1:], x * 2")
    for k in range(3):
        whole, part, new = program(x := np.arange(3) * (k + 1j))
        assert whole is x and np.shares_memory(part, x)
        assert (part == x[1:]).all() and (new == 2 * x).all()


def test_a_failure_leaves_nothing_behind_for_the_next_call():
    program = polymagic.compile("double f(int k, double *x, int *at) { return x[at[0]] + 6 / k; }")
    x, at = np.arange(3.0), np.zeros(1, "i4")
    for _ in range(2):
        assert program(2, x, at + 1) == 4
        with pytest.raises(IndexError, match="`x`"):
            program(2, x, at + 3)
        with pytest.raises(ZeroDivisionError):
            program(0, x, at)


def test_an_interrupt_during_a_request_reaches_the_caller(monkeypatch):
    program = polymagic.compile("#include <time.h>\nint f(int x) { return x + (time(0) > 0); }")
    program(1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(process, "serve", lambda *_: signal.raise_signal(signal.SIGINT))
        program(1)
    assert program(1) == 2


def test_small_calls_from_many_threads_do_not_mix():
    program = polymagic.compile("def f(x, k):\n    return x + k, k")

    def right(seed):
        x = np.arange(2 + seed % 3)
        results = [program(x, seed + k) for k in range(300)]
        return all((new == x + seed + k).all() and back == seed + k for k, (new, back) in enumerate(results))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(right, range(12)))


def imported(path, text):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def applying(helper):
    @polymagic.polyacc(target="cpu")
    def apply(x):
        return helper(x)

    return apply


def test_a_helper_that_autoreload_gives_new_code_is_translated_again(tmp_path):
    old, new = (imported(tmp_path / f"m{k}.py", f"def g(x):\n    return x + {k}\n").g for k in (1, 20))
    program = applying(old)
    assert program(0) == program(0) == 1
    old.__code__ = new.__code__
    assert program(0) == program(0) == 20


@pytest.mark.parametrize(
    "edited",
    ["def h(x):\n    return 0\ndef g(x):\n    return x + 1\n", "def g(x):\n    return x + 20\n", "def"],
)
def test_a_helper_whose_file_was_edited_but_not_reloaded_is_refused(tmp_path, edited):
    module = imported(path := tmp_path / "m.py", "def g(x):\n    return x + 1\n")
    path.write_text(edited)
    with pytest.raises(polymagic.SourceError, match="has been edited since `g` was imported"):
        applying(module.g)(0)

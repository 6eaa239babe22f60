"""A decorated function gives what Python would, or is refused by the decorator's name."""

import importlib.util
import sys

import numpy as np
import pytest

import polymagic

DECORATORS = """import functools, math, numpy as np, polymagic
def clipped(g):
    @functools.wraps(g)
    def wrapper(x):
        return g(x) if x < 2 else g(x) * 0
    return wrapper
def twice(g):
    def wrapper(x):
        return g(g(x))
    return wrapper
def plus(k):
    def decorate(g):
        @functools.wraps(g)
        def wrapper(y, by=k):
            return g(y) + by
        return wrapper
    return decorate
def disguised(g):
    @functools.wraps(math.sqrt)
    def wrapper(x):
        return -g(x)
    return wrapper
def same(g):
    return g
def starred(g):
    @functools.wraps(g)
    def wrapper(*args):
        return -g(*args)
    return wrapper
def logged(g):
    def wrapper(x):
        print(x)
        return g(x)
    return wrapper
def guarded(g):
    def wrapper(x):
        try:
            return g(x)
        finally:
            pass
    return wrapper
def short(g):
    return lambda x: -g(x)
class Counted:
    def __init__(self, g):
        self.g = g
    def __call__(self, x):
        return -self.g(x)
"""
NUMBA = "import numba, numba as nb\nfrom numba import njit, jit, njit as fast, float32\n"


def source(decorators, on_helper):
    lines = "".join(f"@{each}\n" for each in decorators.split(" @"))
    callers = "def f(x):\n    return g(x) + 1\n" * on_helper
    return f"{lines}def {'g' if on_helper else 'f'}(x):\n    return x * 3 + 0.1\n{callers}"


def imported(folder, text):
    (path := folder / "kernels.py").write_text(text)
    spec = importlib.util.spec_from_file_location("kernels", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.f


@pytest.fixture(params=["cell", "decorator"])
def build(request, tmp_path):
    if request.param == "cell":
        return lambda text: polymagic.compile(text, function="f", target="serial", strict=True)
    return lambda text: polymagic.polyacc(imported(tmp_path, text), target="serial", strict=True)


on_either = pytest.mark.parametrize("on_helper", [True, False], ids=["helper", "itself"])


@on_either
@pytest.mark.parametrize(
    "decorators",
    [
        "clipped",
        "twice @twice",
        "plus(2) @plus(3) @clipped",
        "disguised",
        "same",
        "short",
        "twice @polymagic.polyacc",
    ],
)
def test_what_python_would_call_is_compiled(build, tmp_path, decorators, on_helper):
    program = build(DECORATORS + source(decorators, on_helper))
    plain = source(decorators.replace("polymagic.polyacc", "same"), on_helper)
    exec(DECORATORS + plain, variables := {})
    assert [program(x) for x in (1.0, 5.0)] == [variables["f"](x) for x in (1.0, 5.0)]


@on_either
@pytest.mark.parametrize(
    "decorator",
    ["starred", "logged", "guarded", "Counted", "functools.singledispatch", "functools.cache",
     "functools.lru_cache(maxsize=2)", "np.vectorize"],
)  # fmt: skip
def test_any_other_decorator_is_named(build, decorator, on_helper):
    with pytest.raises(polymagic.SourceError) as caught:
        build(DECORATORS + source(decorator, on_helper))(1.0)
    assert f"`@{decorator}`" in caught.value.cause


def test_a_wrapper_made_by_a_call_is_followed_or_named(build):
    text = DECORATORS + "def g(x):\n    return x + 1\ndef f(x):\n    return g(x)\ng = {}(g)\n"
    assert build(text.format("twice"))(0) == 2
    with pytest.raises(polymagic.SourceError, match="`starred`"):
        build(text.format("starred") + "\n")(0)


HARMLESS = ["njit", "fast()", "numba.jit(nopython=True, nogil=True)", "nb.njit(parallel=True, fastmath=True)"]
CONVERTING = ["njit('float32(float32)')", "njit(locals={'x': float32})", "jit(error_model='numpy')"]


@on_either
@pytest.mark.parametrize("decorator", HARMLESS + CONVERTING)
def test_numbas_jit_is_ignored_unless_it_changes_results(build, decorator, on_helper):
    pytest.importorskip("numba")
    check_jit(lambda: build(NUMBA + source(decorator, on_helper)), decorator, on_helper)


@pytest.mark.parametrize("imports", [NUMBA, "fast = None\n"], ids=["imported", "not imported"])
@pytest.mark.parametrize(
    "decorator", [*HARMLESS, "njit(cache=True)", *CONVERTING, "njit(float32[:](float32))"]
)
def test_a_cell_needs_no_numba_for_that(monkeypatch, imports, decorator):
    monkeypatch.setitem(sys.modules, "numba", None)
    decorator = decorator if imports == NUMBA else decorator.replace("fast(", "njit(")
    check_jit(lambda: polymagic.compile(imports + source(decorator, True), function="f"), decorator, True)


def check_jit(build, decorator, on_helper):
    if "float32" in decorator or "error_model" in decorator:
        with pytest.raises(polymagic.SourceError) as caught:
            build()(1.0)
        assert f"`@{decorator}`" in caught.value.cause and "signature" in caught.value.hint
    else:
        assert build()(1.0) == 1.0 * 3 + 0.1 + on_helper


def test_a_decorator_of_your_own_is_not_taken_for_numbas():
    program = polymagic.compile(f"{DECORATORS}njit = twice\n{source('njit', False)}", function="f")
    assert program(np.float64(0)) == 0.1 * 3 + 0.1


@pytest.mark.parametrize("decorator", ["starred", "functools.cache"])
def test_a_decorator_is_named_from_above_others(build, decorator):
    with pytest.raises(polymagic.SourceError, match=f"`@{decorator}`.* makes of `g`"):
        build(DECORATORS + source(f"{decorator} @twice", True))(1.0)


def test_a_function_with_registered_variants_is_refused(build):
    variant = "@f.register\ndef _(x: float):\n    return -x\n"
    with pytest.raises(polymagic.SourceError, match="singledispatch"):
        build(DECORATORS + source("functools.singledispatch", False) + variant)(1.0)


def test_an_unknown_decorator_is_named():
    with pytest.raises(polymagic.SourceError, match="`@vectorize`"):
        polymagic.compile(source("vectorize", False))

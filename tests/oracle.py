"""gcc as the oracle for C, and seeded arrays to compare on."""

import collections
import contextlib
import ctypes
import io
import re
import shutil
import subprocess
import tempfile
import warnings
from unittest import SkipTest, mock

import numpy as np

import polymagic
from polymagic.runtime.host import team

TARGETS = ("serial", "cpu", "sim")
RESULTS = {
    "void": None,
    "int": ctypes.c_int,
    "long": ctypes.c_long,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}


def arguments(text, seed=0):
    """`f8(3, 4)` and `f4(...)` are random floats; `i4(..., hi=9)`, `i8`, `u1` and `u4` random integers."""
    rng = np.random.default_rng(seed)
    names = {d: lambda *shape, d=d: rng.uniform(-2, 2, shape).astype(d) for d in ("f4", "f8")}
    for d in ("i1", "i2", "i4", "i8", "u1", "u4", "u8"):
        names[d] = lambda *shape, d=d, lo=0, hi=100: rng.integers(lo, hi, shape).astype(d)
    return eval(f"({text},)", {"np": np, **names})


def shared_library(source, *command):
    if not shutil.which(command[0]):
        raise SkipTest(f"{command[0]}, which gives the expected bits, is not installed")
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O0", "-ffp-contract=off", "-w", "-shared", "-fPIC", "-", "-lm", "-o", f"{folder}/f.so"]
        subprocess.run([*command, *flags], input=source.encode(), check=True)
        return ctypes.CDLL(f"{folder}/f.so")


def to_c(value):
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    if isinstance(value, np.generic):
        return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())
    return ctypes.c_long(value) if isinstance(value, int) else ctypes.c_double(value)


def by_gcc(source):
    """The function `f`. Pass NumPy scalars for `float` parameters."""
    function = shared_library(source, "gcc", "-xc", "-fwrapv").f
    function.restype = RESULTS[re.search(r"(\w+) f\(", source)[1]]
    return lambda *args: function(*map(to_c, args))


def bits(value):
    """Every NaN is the same, since its payload is not promised."""
    value = np.asarray(value.base if isinstance(getattr(value, "base", None), np.ndarray) else value)
    return (
        np.where(value != value, np.nan, value).astype(value.dtype).tobytes()
        if value.dtype.kind == "f"
        else value.tolist()
    )


_EAGER_TEAMS = collections.defaultdict(list)


def on_every_thread():
    """A brief loop would run its tasks in order, which hides a race."""
    return mock.patch.multiple(team, _BRIEF=0, _idle=_EAGER_TEAMS)


def assert_like_gcc(source, *calls, targets=TARGETS):
    """Returns the simulator's `Run` for each call."""
    oracle, compiled, runs = by_gcc(source), polymagic.compile(source, function="f"), []
    for target in targets:
        program = compiled.using(target=target, threads=3)
        for text in calls:
            got, want = arguments(text), arguments(text)
            with (
                warnings.catch_warnings(action="ignore", category=polymagic.FallbackWarning),
                on_every_thread(),
            ):
                results = program(*got), oracle(*want)
            for position, (a, b) in enumerate([results, *zip(got, want, strict=True)]):
                assert bits(a) == bits(b), (
                    f"{'result' if not position else f'argument {position}'} on {target} for {text}"
                )
            runs += [program.last_run] * (target == "sim")
    return runs


def assert_prints_like_gcc(source, targets=TARGETS):
    """Compare what a file's `main` prints and returns. Returns the `Run` on the last target."""
    if not shutil.which("gcc"):
        raise SkipTest("gcc, which gives the expected output, is not installed")
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O0", "-ffp-contract=off", "-fwrapv", "-w", "-xc", "-", "-lm", "-o", f"{folder}/main"]
        subprocess.run(["gcc", *flags], input=source.encode(), check=True)
        want = subprocess.run([f"{folder}/main"], capture_output=True, encoding="utf-8", check=False)
    compiled = polymagic.compile(source, function="main")
    for target in targets:
        program = compiled.using(target=target, threads=3)
        with (
            warnings.catch_warnings(action="ignore", category=polymagic.FallbackWarning),
            on_every_thread(),
            contextlib.redirect_stdout(io.StringIO()) as out,
            contextlib.redirect_stderr(io.StringIO()) as err,
        ):
            status = program() % 256
        got = out.getvalue(), err.getvalue(), status
        assert got == (want.stdout, want.stderr, want.returncode), f"on {target}: {got}, not {want}"
    return program.last_run


def is_parallel(run):
    return run.fallback is None and run.counters.working_threads > 1

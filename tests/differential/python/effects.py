"""Random control flow with side effects in it, which must come in CPython's order and with its values."""

import contextlib
import io
import random
import warnings
from unittest import mock

import numpy as np

import polymagic
from polymagic.compiled import frames, routines
from tests.oracle import is_parallel

NUMBERS = "a", "b", "s", "x[3]", "y[-1]"
EFFECTS = (
    "print({v}, {w}, sep='|')",
    "log.append(({v}, x.copy()))",
    "table[a % 3] = {v}",
    "a = len(table) + len(log) % 5",
    "s = float(json.dumps(float({v})))",
    "y = np.fft.fftshift(y)",
    "x[1] = note(log, {v})",
    "alias = pair; pair.reverse(); log.append(list(alias))",
    "with contextlib.suppress(KeyError): print(table[b % 4])",
)
WORK = (
    "a = (a * 3 + {k}) % 17",
    "b = (b + a + {k}) % 11",
    "s = s * 0.5 + x[{k} % 8]",
    "x[{k} % 8] += b",
    "x[1:] = x[:-1] * 0.5 + {k}",
    "y = y * 0.25 + x",
    "x, y = y, x",
    "for m in range(8): y[m] = x[m] + a",
    "b = bump(x, {k})",
    "pair[0] = pair[1] * 0.5 + {k}",
    "pair = [s, x[0] + 1]",
    "s = sum(w * x[m] for m, w in enumerate(pair)) % 7",
    "y = np.array([(lambda v: v + a)(x[m]) for m in range(8)])",
)
RISKS = "s = 1 / (a - 7)", "y[b] = 1", "assert a != 9"
HEAD = """\
import contextlib, json, numpy as np
def note(log, v):
    log.append(v)
    return len(log)
def bump(z, k):
    for m in range(len(z)):
        z[m] += 1
        if m == k:
            print("at", m, z[0])
    return k % 5
def f(x, y, log, n):
    alias = pair = [1.0, 2.0]
    a, b, s, table = 1, 2, 0.5, {}
"""


class Writer:
    def __init__(self, rng):
        self.rng, self.loops = rng, 0

    def simple(self, choices, counters):
        v, w = self.rng.choices([*NUMBERS, *counters], k=2)
        return self.rng.choice(choices).format(v=v, w=w, k=self.rng.choice(["a", *counters]))

    def block(self, counters):
        lines = [line for _ in range(self.rng.randint(2, 4)) for line in self.statement(counters)]
        return [f"    {line}" for line in lines]

    def statement(self, counters):
        rng, roll = self.rng, self.rng.random()
        if roll < (0.6, 0.15, 0)[len(counters)]:
            self.loops += 1
            inner = self.block([*counters, name := f"i{self.loops}"])
            if rng.random() < 0.3:
                return [f"{name} = 0", f"while {name} < n:", f"    {name} += 1", *inner]
            ends = rng.choice(["n", "1, n", "n, 0, -2", "a, n + 6, 3"])
            return [f"for {name} in range({ends}):", *inner, *["else: log.append(a)"] * (rng.random() < 0.1)]
        if (roll := rng.random()) < 0.4:
            leaves = ["break", "continue", "return a, s, y"] if counters else []
            body = [self.simple(EFFECTS if rng.random() < 0.8 else WORK, counters)]
            body += [rng.choice(leaves)] if leaves and rng.random() < 0.3 else []
            test = f"{rng.choice(['a', 'b', *counters])} % {rng.randint(2, 6)} == 1"
            return [f"if {test}:", *(f"    {line}" for line in body)]
        if roll < 0.44:
            risky = f"    for m in range(n): {self.simple(WORK[:4], ['m'])}; {rng.choice(RISKS)}"
            return ["try:", risky, "except Exception as error: print(repr(error), m, a, x)"]
        return [self.simple(RISKS if roll < 0.46 else EFFECTS if roll < 0.52 else WORK, counters)]


def _outcome(function, n):
    x, y, log = np.arange(8.0), np.ones(8), []
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings(action="ignore"):
        try:
            result = function(x, y, log, n)
        except Exception as error:
            result = error
    with np.printoptions(floatmode="unique"):
        return printed.getvalue(), repr((result, x, y, log))


def check(seed, targets=("cpu", "sim")):
    """Compare one function with CPython, with pieces however small, and say whether one ran in parallel."""
    rng = random.Random(seed)
    source = HEAD + "\n".join([*Writer(rng).block([]), "    return a, b, s, y, table, pair, alias"])
    exec(source, variables := {})
    program, parallel = polymagic.compile(source, function="f", target=rng.choice(targets)), False
    with (
        mock.patch.multiple(routines, LEAST_REPEATED=1, _LEAST_ONCE=1, _FEWEST_ELEMENTS=1),
        mock.patch.multiple(frames, LEAST_REPEATED=1, _PAYS_WITH_LOOP=rng.choice([1, 50_000])),
    ):
        for n in (9, 0, 14):
            got, want = _outcome(program, n), _outcome(variables["f"], n)
            assert got == want, f"seed {seed}, n={n}: {got} for {want}\n\n{source}"
            parallel |= program.last_run.target == "sim" and is_parallel(program.last_run)
    return parallel

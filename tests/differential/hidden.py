"""Random nests whose parallelism is hidden, or only seems to be there, against gcc.

Their subscripts have strides, digits, rings, triangles and shares that are often a little off, and each is
called with many small sizes, so that its guard passes for some and fails for others.
"""

import random
import warnings

import numpy as np

import polymagic
from tests.oracle import bits, by_gcc, is_parallel, on_every_thread

CALLS, LENGTH = 14, 1 << 16
HEAD = "long f(int n, int m, int d, int s, int t, double *X, double *Y, double *B, const int *K)"
LOOP = "for (int i = 0; i < n; i++)"


class Writer:
    """`n` and `m` are sizes, `d` is positive, and `s` and `t` are anything. `A` is the middle of `X`."""

    def __init__(self, rng):
        self.rng = rng

    def one(self, *choices):
        return self.rng.choice(choices)

    def slip(self):
        return self.one(*[""] * 6, " + 1", " - 1")

    def update(self, index):
        other = self.one(*[index] * 6, f"{index} + 1", f"{index} + t")
        test = self.one("", "", "", "if (B[i] > 0) ", "if (i != t) ")
        return test + self.one(
            f"A[{index}] = A[{other}] / 2 + i;", f"A[{index}] = B[i];", f"A[{index}] += B[i];"
        )

    def strides(self):
        inner = self.one(
            "j * t", "j * t", "j * d", "j * t + k", "j * t + k * d", "(s > 0 ? j : -j) * t", "j * j"
        )
        loops = f"{LOOP} for (int j = {self.one(0, 0, 1, 'i')}; j < m; j++) for (int k = 0; k < {self.one(1, 2, 'd')}; k++)"
        return f"{loops} {self.update(self.one('i * s', '(n - i) * s', 'i * s * d') + ' + ' + inner)}"

    def digits(self):
        x = self.one("i", "i", "i", "(i + t)", "(2 * i)")
        low = self.one(f"{x} % d", f"{x} - q * d", f"{x} % (d + 1)")
        index = self.one(
            "r * (n / d) + q", "r * s + q", "q * s + r", "(q % (m + 1) * d + r) * s + q / (m + 1)", "r + q"
        )
        return f"{LOOP} {{ int q = {x} / d, r = {low}; {self.update(index + self.slip())} }}"

    def ring(self, counter, size):
        x = f"{counter} + {self.one('s', 't', 'K[0]', 'K[c]', 1)}"
        size += self.one(*[""] * 5, " + d")
        return self.one(
            f"({x}) % ({size})",
            f"(({x}) % ({size}) + {size}) % ({size})",
            f"(({x}) & ({size} - 1))",
            f"({x} < {size} ? {x} : {x} - ({size}))",
        )

    def rings(self):
        column = self.one(self.ring("j", "m"), "j")
        index = f"{self.one('c * 999 + ', '')}{self.ring('i', 'n')} * {self.one('m', 'm', 's')} + {column}"
        return f"for (int c = 0; c < 2; c++) {LOOP} for (int j = 0; j < m; j++) {self.update(index)}"

    def colours(self):
        k = self.one(2, 2, 3)
        near = f"A[(i + 1) % n] + A[(i + n - {self.one(1, 1, 2)}) % n]"
        loop = self.one(f"for (int i = c; i < n; i += {k})", f"{LOOP} if (i % {k} == c)")
        return f"for (int c = 0; c < {k}; c++) {loop} A[i] = {near};"

    def triangles(self):
        row = self.one(f"for (int j = 0; j < i{self.slip()}; j++)", f"for (int j = i{self.slip()}; j < n; j++)",
                       f"for (int j = 0; j < n; j++) if (j {self.one('<', '<=', '>', '>=')} i)")  # fmt: skip
        if self.rng.random() < 0.5:
            start = self.one("i * (i + 1) / 2", "i * (i - 1) / 2", "i * n - i * (i + 1) / 2", "i * i")
            return f"{LOOP} {row} {self.update(start + ' + j')}"
        outer = self.one(LOOP, "for (int i = n - 1; i >= 0; i--)", "for (int i = 1; i < n; i += 2)")
        step, gap = self.one("k++", "k--", "k += 2", "k += t"), self.one("", "", "k++;", "k += i;", "k--;")
        return f"{self.one('int', 'long')} k = s; {outer} {{ {row} {{ {self.update('k')} {step}; }} {gap} }} result = k;"

    def shares(self):
        low, high = self.one(
            ("i * m / n", "(i + 1) * m / n"),
            ("i * s", "(i + 1) * s < m ? (i + 1) * s : m"),
            ("i * d", "i == n - 1 ? m : i * d + d"),
            ("K[i]", "K[i + 1]"),
            ("i", "m"),
        )
        step, index = (
            self.one("j++", "j++", "j += n", "j += d"),
            self.one("j", "j", "j * s", "m - j", "j + i * t"),
        )
        bounds = f"int low = {low}, high = ({high}){self.slip()};"
        return f"{LOOP} {{ {bounds} for (int j = low; j < high; {step}) {self.update(index)} }}"

    def delays(self):
        value = self.one("B[i]", "B[i + 1] * 2", "A[i]", "i", "K[i] > 3 ? B[i] : 1", "b + 1", "7")
        moves = [
            f"{self.one('', '', 'if (K[i] > 2) ')}a = b;",
            f"b = {value};",
            self.one("", "k = i;", "k = K[i];"),
        ]
        steps = [*moves, "A[i] = a + 2 * b + B[k];", self.one("", "", "if (B[i] > 1) continue;")]
        self.rng.shuffle(steps)
        loop = self.one(LOOP, "for (int i = n; i > 0; i -= d)")
        return (
            f"double a = 1, b = s; int k = m; {loop} {{ {' '.join(steps)} }} Y[0] = a; Y[1] = b; result = k;"
        )

    def choices(self):
        flag = self.one("s", "s > 2", "w", "K[i] % 2", "i < m")
        body = self.one(
            f"double *p = {flag} ? A : Y, *q = {self.one('p', 'Y', 'w ? p : B')}; p[i{self.slip()} + 1] = q[i + 1] + w;",
            f"double x = B[i]; if ({flag}) A[i] += x; else A[{self.one('i / 2', 'i - 1', '0')}] += A[i] + x;",
        )
        return f"{LOOP} for (int w = 0; w < 2; w++) {{ {body} }}"

    def extremes(self):
        test, value = self.one("<", "<=", ">", ">="), self.one("B[i]", "B[i] * s", "K[i]", "B[i] + 0.0")
        guard, also = (
            self.one("", "", "i % d && "),
            self.one("", "", "A[i] = best;", "Y[i] = B[i];", "result += K[i];"),
        )
        body = self.one(
            f"if ({guard}{value} {test} best) {{ best = {value}; at = {self.one('i', 'K[i]', 'at + 1')}; }}",
            f"if ({guard}B[i] {test} B[at]) at = i{self.one('', '', ' + 1')};",
            f"if ({guard}{value} {test} A[K[i] % d]) A[K[i] % d] = {value};",
        )
        loop = self.one("for (int i = 0; i < 20 * n; i++)", "for (int i = 20 * n; i > 0; i -= 2)")
        return f"double best = t; int at = m; {loop} {{ {body} {also} }} Y[0] = best; result += at;"

    def function(self):
        kinds = self.strides, self.digits, self.rings, self.colours, self.triangles, self.shares
        code = self.one(*kinds, *kinds, *[self.delays, self.choices, self.extremes] * 2)()
        return (
            f"{HEAD} {{\n  long result = 0; double *A = X + {LENGTH // 2};\n  {code}\n  return result;\n}}\n"
        )


def _arguments(seed):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    n, m, d = rng.choice([0, 1, 2, 5, 8, 12, 16, 16, 24]), rng.choice([0, 1, 3, 4, 8, 25]), rng.randint(1, 4)
    t = rng.choice([0, 1, 2, 3, -1, -2, d, n, -n])
    s = rng.choice([0, 1, 5, -3, m, n // d, d, m * t, -m * t, (m - 1) * t, m * t * 2]) + rng.choice(
        [0, 0, 1, -1]
    )
    floats = [np.round(values.uniform(-2, 2, size)) + 0 for size in (LENGTH, 999, 999)]
    floats[2][values.integers(0, 999, 300)] = rng.choice([0.0, 1.0, 1.0, -0.0, np.nan])
    table = values.integers(0, 40, 999).astype("i4")
    table = np.cumsum(table % 2, dtype="i4") if rng.random() < 0.6 else table
    return [n, m, d, max(-200, min(s, 200)), t, *floats, table]


def check(seed, targets=("cpu", "sim")):
    """Raise `AssertionError` at the first disagreement. Return whether any call ran in parallel."""
    source = Writer(random.Random(seed)).function()
    oracle, doing, parallel = by_gcc(source), "compiling", False
    try:
        with warnings.catch_warnings(action="ignore", category=polymagic.FallbackWarning), on_every_thread():
            compiled = polymagic.compile(source, threads=3)
            for program in (compiled.using(target=target) for target in targets):
                for call in range(seed * CALLS, (seed + 1) * CALLS):
                    got, want = _arguments(call), _arguments(call)
                    doing = f"on {program.options.target} with n, m, d, s, t = {got[:5]}"
                    assert program(*got) == oracle(*want), "the result differs"
                    for name, a, b in zip("XY", got[5:], want[5:], strict=False):
                        assert bits(a) == bits(b), f"{name} differs"
                    parallel |= program.last_run.target == "sim" and is_parallel(program.last_run)
            doing = "planning"
            compiled.plan(*got)
    except Exception as error:
        raise AssertionError(
            f"seed {seed}, {doing}: {type(error).__name__}: {error}\n\n{source}\n"
            f"To repeat it: python -m tests.differential --of hidden {seed} {seed}"
        ) from error
    return parallel

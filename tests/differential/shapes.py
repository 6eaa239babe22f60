"""Random C kernels in the shapes of applications: short rows, edges, pairs, and loops that end on data."""

import random
import warnings

import numpy as np

import polymagic

from ..oracle import bits, by_gcc, on_every_thread

LENGTH, CALLS = 60_000, 4
HEAD = """#include <math.h>
static int clamp(int i, int n) {{ return i < 0 ? 0 : i >= n ? n - 1 : i; }}
static int mirror(int i, int n) {{ return i < 0 ? -i : i >= n ? 2 * n - 2 - i : i; }}
static int ring(int i, int n) {{ if (i < 0) i += n; if (i >= n) i -= n; return i; }}
double f(int h, int w, int d, int r, {0} *A, {0} *B, {0} *C, int *K) {{
  double total = 0;
  {1}
  return total;
}}
"""


class Writer:
    def __init__(self, rng):
        self.rng, self.type = rng, rng.choice(["float", "double"])
        self.d, self.r = self.one("d", "d", "3", "2"), self.one("r", "r", "1", "2")

    def one(self, *choices):
        return self.rng.choice(choices)

    def edge(self, i, n):
        return self.one(
            f"clamp({i}, {n})", f"mirror({i}, {n})", f"ring({i}, {n})", f"({i} + {n}) % {n}",
            f"({i} + 2 * {n}) % {n}", f"(({i} + 64) & 63)", f"clamp({n} - 1 - ({i}), {n})", f"clamp(2 * ({i}), {n})",
        )  # fmt: skip

    def term(self, x, y):
        return self.one(
            f"{x} * {y}", f"{x} - {y}", f"{x} / (1 + {y} * {y})", f"sqrt(fabs({x})) + {y}",
            f"({x} < {y} ? {x} : {y} * 2)", f"(int)({x} * 9) + {y}",
        )  # fmt: skip

    def filters(self):
        t, r, d = self.type, self.r, self.one("1", self.d)
        tests = "y + a >= 0 && y + a < h && x + b >= 0 && x + b < w"
        inside = f"A[((y + a) * w + x + b) * {d} + c]"
        tap = self.one(
            *[
                f"s += C[a + b + 20] * A[({self.edge('y + a', 'h')} * w + {self.edge('x + b', 'w')}) * {d} + c];"
            ]
            * 3,
            f"if ({tests}) s += {inside};",
            f"if (!({tests}) || (a == 0 && b == 0)) continue; if ({inside} > s) s = {inside};",
            f"s += {tests} ? {inside} : C[0];",
            f"if (x + b != 0 && x != w - 1) s -= A[{self.edge('x + b', 'w')}];",
        )
        across = self.one("int x = 0; x < w; x++", "int x = 0; x < w; x++", "int x = w - 1; x >= 1; x--")
        return (
            f"for (int y = 0; y < h; y++) for ({across}) for (int c = 0; c < {d}; c++) {{ {t} s = 0;\n"
            f"    for (int a = -{self.one(r, '0')}; a <= {self.one(r, '0')}; a++) for (int b = -{r}; b <= {r}; b++) {{ {tap} }}\n"
            f"    {self.one('B', 'B', 'B', 'A')}[(y * w + x) * {d} + c] = s; }}"
        )

    def windows(self):
        """Loops that run from one side of a pixel to the other, in a type that may wrap at the edge."""
        r, kind = self.r, self.one("int", "int", "long", "unsigned")
        low, high = self.one(
            (f"x - {r}", f"x + {r}"),
            ("x", "x + 3"),
            ("x - 2", "x"),
            (f"x < {r} ? 0 : x - {r}", f"x + {r} && b < w"),
        )
        return (
            f"for (int y = 0; y < h; y++) for (int x = 0; x < w; x++) for (int a = y - {r}; a <= y + {r}; a++)\n"
            f"    for ({kind} b = {low}; b <= {high}; b++) {self.one('A', 'B', 'B')}[y * w + x] += "
            f"A[{self.edge('a', 'h')} * w + {self.edge('(int)b', 'w')}] * C[b - x + 9];"
        )

    def rows(self):
        t, d, row = self.type, self.d, f"i * {self.d} + j"
        each = f"for (int j = 0; j < {d}; j++)"
        step = self.one(
            f"{each} v[j] = {self.term('v[j]', f'v[{d} - 1 - j]')};",
            f"{each} for (int k = j + 1; k < {d}; k++) if (v[k] < v[j]) {{ {t} u = v[k]; v[k] = v[j]; v[j] = u; }}",
            f"for (int k = 0; k < w; k++) {each} v[j] += {self.term('v[j] / 64', f'C[k * {d} + j]')};",
            f"v[K[i] % {d}] += 1;",
            f"{each} for (int k = 0; k < j; k++) v[j] -= v[k] * C[j * {d} + k];",
        )
        end = self.one(
            f"B[{row}] = v[j]",
            f"A[{row}] += v[j]",
            "B[j] += v[j]",
            "total += v[j]",
            f"B[K[i] * {d} + j] -= v[j]",
        )
        return f"for (int i = 0; i < h * w; i++) {{ {t} v[{d}];\n    {each} v[j] = A[{row}];\n    {step}\n    {each} {end}; }}"

    def pairs(self):
        t, d = self.type, self.d
        each = f"for (int c = 0; c < {d}; c++)"
        others = self.one("int j = 0; j < i; j++", "int j = i + 1; j < 9 * w; j++", "int j = 0; j <= i; j++")
        also = self.one("", "", "total += s;", "if (s > 2) continue;", "K[j] += s > 1;")
        return (
            f"for (int i = 0; i < 9 * w; i++) for ({others}) {{ {t} gap[{d}], s = 0.5;\n"
            f"    {each} {{ gap[c] = A[i * {d} + c] - A[j * {d} + c]; s += gap[c] * gap[c]; }} {also}\n"
            f"    {each} {{ B[i * {d} + c] += gap[c] / s; B[j * {d} + c] -= {self.term('gap[c]', 's')}; }} }}"
        )

    def wandering(self, depth):
        """A statement on `u`, `v` and `k`, which may leave the loop around it."""
        test = self.one("u > v", "u * u > 3", "k % 3 == 1", "k > 7 && v < 0", "n & 1")
        plain = (
            f"u = {self.term('u', 'v')};",
            f"v = {self.term('v', 'u')} / 2;",
            "k += 2;",
            "n = n % 2 ? 3 * n + 1 : n / 2;",
        )
        if not depth:
            return self.one(*plain)
        first, second = self.wandering(depth - 1), self.wandering(depth - 1)
        return self.one(
            *plain, f"if ({test}) break;", f"if ({test}) continue;", f"if ({test}) {{ {first} }} else {{ {second} }}",
            f"if ({test}) {{ {first} goto end; }}", f"for (int q = 0; q < r; q++) {{ {first} {second} }}",
            "if (k > 4) v += C[k % 50];", "if (n % 5) k += 40 / (n % 5);",
        )  # fmt: skip

    def searches(self):
        body = " ".join(self.wandering(2) for _ in range(self.rng.randint(2, 4)))
        loop = self.one(
            f"for (int t = 0; t < 4 * r; t++) {{ {body} }}",
            f"while (k++ < K[i] && u < 9) {{ {body} }}",
            f"do {{ {body} }} while (++k < 12 && n != 1);",
        )
        loop = loop.replace("(int)(u * 9)", "u").replace("(int)(v * 9)", "v")
        return (
            f"for (int i = 0; i < h * w; i++) {{ {self.type} u = A[i], v = C[i]; int k = 0; unsigned n = i + 1;\n"
            f"    {loop} u += 1;\n    end: B[i] = {self.one('u + k', 'v', 'k + n % 7', 'u - v')}; }}"
        )

    def chains(self):
        t, x = self.type, self.term(self.term("A[i]", "C[i]").join("()"), f"A[i * {self.d} + 1]")
        update = self.one(
            "total += x;", "s = s / 2 + x; B[i] = s;", "if (x > s) { s = x; K[0] = i; }", "B[(int)fabs(x) % 9] += x;",
            "B[i + 1] = B[i] / 4 + x; total += x * s;", "B[r] += x; B[i] -= 1;", "if (x > 0) s += sqrt(x); x = s; B[i] = x;",
        )  # fmt: skip
        return f"{t} s = 0; for (int i = 0; i < h * w; i++) {{ {t} x = {x}; {update} }} total += s;"

    def gathers(self):
        return (
            f"for (int y = 0; y < h; y++) for (int x = 0; x < w; x++) {{ {self.type} at = x * 3.0f / w + C[y] * C[y];\n"
            "    int k = at; at -= k; B[y * w + x] = (1 - at) * (1 - at) * A[k] + at * at / (2 + at) * "
            f"{self.one('A[k + 1]', 'A[K[x] + k]', '(x > k ? A[x - k - 1] : 0)', '(at > 0.5 ? A[k * y] : at)')}; }}"
        )

    def segments(self):
        """Loops between bounds that come from data."""
        kind = self.one("int", "long", "unsigned", "unsigned long")
        head = self.one(
            f"{kind} k = K[i]; k < K[i + 1] + 9; k++", f"{kind} k = 30 + w; k > K[i]; k--",
            f"{kind} k = K[i] + 1; k != 40; k++", f"{kind} k = K[i] + 1; k <= w; k++, n += 2",
        )  # fmt: skip
        body = self.one(
            "s += A[k] * C[k - 1];", "if (A[k + K[i]] + 1 > A[k]) A[k] = A[k + K[i]] / 2;",
            "B[n++] += A[k]; if (A[k] > 1.9) break;", f"s -= A[{self.edge('(int)k - 3', '30')}];",
        )  # fmt: skip
        return f"for (int i = 0; i < 9 * h; i++) {{ int n = 0; {self.type} s = 0; for ({head}) {{ {body} }} B[i] += s + n; }}"

    def sweeps(self):
        """Steps in time over a ring or a strip, between buffers that keep their roles or are swapped."""
        t, is_ring, reach = self.type, self.one(0, 1), self.one(1, 1, 2)
        rows = "int i = 0; i < h; i++" if is_ring else f"int i = {reach}; i < h - {reach}; i++"
        up, down = (f"(i + h - {reach}) % h", "(i + 1) % h") if is_ring else (f"i - {reach}", "i + 1")
        across = self.one("j", "(j + 1) % w")

        def sweep(new, old, older):
            terms = f"{old}[({up}) * w + j] + {old}[({down}) * w + {across}] - {older}[i * w + j]"
            return f"for ({rows}) for (int j = 0; j < w; j++) {new}[i * w + j] = ({terms}) / 2;"

        step = self.one(
            f"{sweep('B', 'A', 'A')}\n    {sweep('A', 'B', 'C')}",
            f"{sweep('B', 'A', self.one('A', 'B'))} {t} *was = A; A = B; B = was;",
            f"{sweep('C', 'B', 'A')} {t} *was = A; A = B; B = C; C = was;",
        )
        return f"for (int t = 0; t < 3 * r + d - 1; t++) {{ {step} }} total = A[w + 1] + 2 * B[3 * w];"

    def function(self):
        kinds = (
            self.filters,
            self.filters,
            self.windows,
            self.rows,
            self.pairs,
            self.searches,
            self.searches,
            self.chains,
            self.sweeps,
            self.segments,
            self.gathers,
        )
        return HEAD.format(self.type, self.one(*kinds)())


def _arguments(seed, dtype):
    rng, values = random.Random(seed // 2), np.random.default_rng(seed)
    d, r = rng.randint(1, 5), rng.choice([0, 1, 2, 3, 5])
    h, w = values.choice([6, 7, 19, 40, 97]), values.choice([6, 8, 33, 64, 75])
    floats = values.uniform(-2, 2, (3, LENGTH)).astype(dtype)
    return [int(h), int(w), d, r, *floats, values.integers(0, 20, LENGTH).astype("i4")]


def check(seed, targets=("cpu",)):
    """Raise `AssertionError` at the first disagreement. Return whether any call had vectors."""
    writer = Writer(random.Random(seed))
    source, dtype = writer.function(), {"float": "f4", "double": "f8"}[writer.type]
    oracle, doing = by_gcc(source), "compiling"
    try:
        with warnings.catch_warnings(action="ignore", category=polymagic.FallbackWarning), on_every_thread():
            compiled = polymagic.compile(source, function="f", threads=3)
            for program in (compiled.using(target=target) for target in targets):
                for call in range(seed * CALLS, (seed + 1) * CALLS):
                    got, want = _arguments(call, dtype), _arguments(call, dtype)
                    doing = f"on {program.options.target} with h, w, d, r = {got[:4]}"
                    assert bits(program(*got)) == bits(oracle(*want)), "the result differs"
                    for name, a, b in zip("ABCK", got[4:], want[4:], strict=True):
                        assert bits(a) == bits(b), f"{name} differs"
            doing = "listing its steps"
            steps = compiled.code("steps", *got, arch="cpu")
    except Exception as error:
        raise AssertionError(
            f"seed {seed}, {doing}: {type(error).__name__}: {error}\n\n{source}\n"
            f"To repeat it: python -m tests.differential --of shapes {seed} {seed}"
        ) from error
    return "vectorize(" in steps or "ahead(" in steps

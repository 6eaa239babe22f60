"""Random nests of the shapes that get tiles, shared memory, reductions or fusion, against gcc.

They are larger than a tile, which the interpreter of the other tests is too slow for.
"""

import contextlib
import random
import warnings
from unittest import mock

import numpy as np

import polymagic
from polymagic.lower.gpu import cooperation, kernels, versions
from polymagic.schedule.auto.gpu import alternatives
from polymagic.schedule.auto.gpu import kernels as shapes
from tests.oracle import bits, by_gcc, on_every_thread

DTYPES = {"float": "f4", "double": "f8", "int": "i4", "unsigned": "u4", "long": "i8", "short": "i2"}
MATRICES, VECTORS = ("A", "B", "C", "D"), ("x", "y", "z")
# Subscripts add up to two counters and an offset, and count from this far in.
MARGIN = 4


class Writer:
    def __init__(self, rng):
        self.rng, self.type = rng, rng.choice([*DTYPES, "float", "double"])
        self.flat, self.deepest = rng.random() < 0.3, 0

    def subscript(self, var, others=(), shifts=(0,)):
        """Always within 0 and `s`."""
        rng = self.rng
        if others and rng.random() < 0.25:
            var = f"{var} + {rng.choice(others)}"
        text = f"{var} + {MARGIN + rng.choice(shifts)}"
        return f"s - 1 - ({text})" if rng.random() < 0.04 else text

    def element(self, names, counters, inner=(), shifts=(0,)):
        subscripts = [self.subscript(var, [v for v in inner if v != var], shifts) for var in counters]
        return self.at(self.rng.choice(names[len(counters) == 1]), subscripts)

    def at(self, name, subscripts):
        if len(subscripts) == 2 and self.flat:
            return f"{name}[({subscripts[0]}) * s + {subscripts[1]}]"
        return name + "".join(f"[{each}]" for each in subscripts)

    def operand(self, outer, inner):
        rng = self.rng
        counters = [rng.choice(outer), rng.choice(inner or outer)] if inner else list(outer[-2:])
        if rng.random() < 0.25:
            counters = list(outer[-2:]) if inner else counters
        rng.shuffle(counters) if rng.random() < 0.5 else None
        counters = counters[:1] if rng.random() < 0.2 else counters
        shifts = rng.choice([(0,), (0,), (-1, 0, 1), (-2, 0, 3)])
        return self.element(
            (MATRICES[:2], VECTORS[:1]), counters, inner if rng.random() < 0.4 else (), shifts
        )

    def term(self, outer, inner):
        rng = self.rng
        operands = [self.operand(outer, inner) for _ in range(rng.choice([1, 2, 2, 2, 3, 4]))]
        text = operands[0]
        for operand in operands[1:]:
            text = f"({text} {rng.choice('*+-')} {operand})"
        if rng.random() < 0.1:
            text = f"({rng.choice([*outer, *inner])} > 2 ? {text} : {self.operand(outer, inner)})"
        return f"({text} + {rng.choice([*outer, *inner])})" if rng.random() < 0.1 else text

    def loop(self, var, size, around=()):
        rng, first, stop = self.rng, self.rng.choice(["0", "0", "0", "1", "2"]), size
        if around and rng.random() < 0.3:
            other = rng.choice(around)
            first, stop = rng.choice(
                [(first, other), (first, f"{other} + 1"), (other, stop), (f"{other} + 1", stop)]
            )
            if rng.random() < 0.2:
                first, stop = (
                    f"{other} > 1 ? {other} - 1 : 0",
                    f"({other} + 3 < {size} ? {other} + 3 : {size})",
                )
        if rng.random() < 0.08:
            return f"for (int {var} = {stop} - 1; {var} >= ({first}); {var}--)"
        return f"for (int {var} = {first}; {var} < {stop}; {f'{var} += 2' if rng.random() < 0.04 else f'{var}++'})"

    def update(self, target, term):
        return self.rng.choice(
            [
                f"{target} += {term};",
                f"{target} += {term};",
                f"{target} = {target} / 2 - {term};",
                f"if ({term} < {target}) {target} = {term};",
                f"{{ {self.type} v = {term}; {target} = v > {target} ? v : {target}; }}",
            ]
        )

    def condition(self, counters):
        rng = self.rng
        a, b = rng.choice(counters), rng.choice([*counters, "5"])
        return rng.choice([""] * 8 + [f"if ({a} != {b}) ", f"if ({a} % 3) ", f"if (x[{a}] > 0) "])

    def inner_loops(self, outer):
        rng = self.rng
        kind = rng.choice(["long"] * 5 + ["short", "window", "two"])
        self.deepest = max(self.deepest, len(outer) + {"long": 1, "two": 2}.get(kind, 0))
        if kind == "long":
            return self.loop("k", "p", outer), ["k"]
        if kind == "short":
            return f"for (int k = 0; k < {rng.choice([2, 3, 5])}; k++)", ["k"]
        size = "3" if kind == "window" else "q"
        return f"for (int k = 0; k < {size}; k++) for (int l = 0; l < {size}; l++)", ["k", "l"]

    def body(self, outer, output):
        """For one iteration of the parallel loops."""
        rng, places = self.rng, [f"{var} + {MARGIN}" for var in outer[-2:]]
        target = self.at(output[len(outer) == 1], places[:: rng.choice([1, 1, 1, -1])])
        kind = rng.choice(["product"] * 4 + ["map"] * 3 + ["recurrence"] * 2 + ["reduction"] * 2)
        if kind == "map":
            return f"{self.condition(outer)}{target} {rng.choice(['=', '+='])} {self.term(outer, ())};"
        if kind == "reduction":
            loops, inner = self.inner_loops(outer) if rng.random() < 0.3 else ("", [])
            total = rng.choice(
                [
                    "total",
                    "total",
                    "H[3]",
                    f"H[(unsigned)(long){self.operand(outer, inner)} % 7]",
                    f"H[{outer[-1]} % 5]",
                ]
            )
            term = f"(long){self.term(outer, inner)}"
            step = rng.choice(
                [f"{total} += {term};", f"{total} ^= {term};", f"if ({term} > {total}) {total} = {term};"]
            )
            return f"{loops} {self.condition(outer)}{step}"
        if kind == "recurrence":
            counters, loop = ([*outer, "k"], self.loop("k", "p")) if len(outer) == 1 else (outer[-2:], "")
            counters = counters[:: rng.choice([1, 1, -1])]
            shifts = [(0, 0), *rng.sample([(0, -1), (-1, 0), (-1, -1), (0, -2), (0, 1), (1, 0)], 2)]
            shifts = [(0, b) for _, b in shifts] if loop and rng.random() < 0.7 else shifts
            here, *near = (
                self.at(output[0], [f"{v} + {MARGIN + d}" for v, d in zip(counters, each, strict=True)])
                for each in shifts
            )
            return f"{loop} {self.condition(counters)}{here} = ({' + '.join(near)}) / 2 + {self.term(counters, ())};"
        total, lines = rng.choice([target, "sum"]), []
        lines += [f"{self.type} sum = {rng.choice(['0', target])};"] * (total == "sum")
        lines += [f"{target} = 1;"] * (total != "sum" and rng.random() < 0.4)
        for _ in range(rng.choice([1, 1, 1, 2])):
            loops, inner = self.inner_loops(outer)
            lines.append(
                f"{loops} {self.condition([*outer, *inner])}{self.update(total, self.term(outer, inner))}"
            )
        lines += [f"{target} = {total} * 3 + {self.operand(outer, ())};"] * (
            total == "sum" or rng.random() < 0.3
        )
        return " ".join(lines)

    def code(self):
        rng = self.rng
        outer = rng.choice([["i"], ["i", "j"], ["i", "j"]])
        self.deepest, nests = len(outer) + 1, []
        for output in [("C", "y"), rng.choice([("D", "z"), ("C", "y"), ("B", "x")])][: rng.choice([1, 1, 2])]:
            loops = [
                self.loop(var, size, outer[:k])
                for k, (var, size) in enumerate(zip(outer, "nm", strict=False))
            ]
            nests.append(f"{' '.join(loops)} {{\n    {self.body(outer, output)}\n  }}")
        code = "\n  ".join(nests)
        return f"for (int t = 0; t < 2; t++) {{\n  {code}\n  }}" if rng.random() < 0.15 else code

    def wants_alternatives(self, seed):
        return seed % 4 == 3

    def compiled(self, source):
        return polymagic.compile(source, threads=3)

    def function(self):
        code = self.code()
        arrays = [f"{self.type} *{name}" if self.flat else f"{self.type} {name}[s][s]" for name in MATRICES]
        arrays += [f"{self.type} *{name}" for name in VECTORS]
        head = f"long f(int n, int m, int p, int q, int s, {', '.join(arrays)}, long *H)"
        return f"{head} {{\n  long total = 5;\n  {code}\n  return total;\n}}\n"


def arguments(seed, dtype, sizes, aligned):
    values = np.random.default_rng(seed)
    s = (2 * max(*sizes, 5) + 3 * MARGIN) // 4 * 4 + (not aligned)

    def array(*shape):
        count, skip = int(np.prod(shape)), int(values.integers(0, 2)) * (not aligned)
        data = (
            values.uniform(-1, 1, count + skip) if dtype[0] == "f" else values.integers(-9, 10, count + skip)
        )
        return (data * (3 if dtype[0] == "f" else 1)).astype(dtype)[skip:].reshape(shape)

    return [*sizes, s, *(array(s, s) for _ in MATRICES), *(array(s) for _ in VECTORS), np.arange(8)]


@contextlib.contextmanager
def _as_if_huge():
    """No launch fits 32 bits, and a grid has so few blocks that they stride."""
    with (
        mock.patch.object(versions, "_LIMIT", 0),
        mock.patch.multiple(kernels, MOST_BLOCKS=2, REDUCING_BLOCKS=2),
    ):
        yield


@contextlib.contextmanager
def _as_if_long():
    """Sizes that a test can afford get the alternatives: smaller tiles, teams, slices and persistent blocks."""
    with (
        mock.patch.multiple(alternatives, _TEAM=32, _SHORTEST_ROW=3, _FEWEST_STEPS=2),
        mock.patch.multiple(cooperation, STEPS=16, _FEWEST_SLICES=2, _SLICE_ITERATIONS=1),
        mock.patch.object(shapes, "_LONG", 3),
    ):
        yield


def check(seed, targets=("cpu", "sim"), kind=Writer, device=None, make_oracle=by_gcc):
    """Raise `AssertionError` at the first disagreement. Return whether a kernel used shared memory."""
    rng = random.Random(seed)
    source = (writer := kind(rng)).function()
    oracle = make_oracle(source)
    large = [rng.choice([128, 140, 257, 300] if writer.deepest < 4 else [64, 70]), rng.choice([64, 131, 150])]
    large += [rng.choice([32, 37, 70]), rng.choice([2, 5, 18] if writer.deepest < 4 else [2, 5])]
    calls = [
        (large, rng.random() < 0.6),
        ([rng.choice([0, 1, 2, 5, 33]) for _ in "nmpq"], rng.random() < 0.5),
    ]
    doing, shared = "compiling", False
    try:
        with (
            _as_if_huge() if rng.random() < 0.25 else contextlib.nullcontext(),
            _as_if_long() if writer.wants_alternatives(seed) else contextlib.nullcontext(),
            warnings.catch_warnings(),
            on_every_thread(),
        ):
            warnings.simplefilter("ignore", polymagic.FallbackWarning)
            compiled = writer.compiled(source)
            source += f"// schedule: {compiled.schedule}\n" if compiled.schedule else ""
            for target in targets:
                program = compiled.using(target=target, device=device)
                for sizes, aligned in calls:
                    doing = f"on {target} with n, m, p, q = {sizes}, {'' if aligned else 'not '}aligned"
                    got, want = (arguments(seed, DTYPES[writer.type], sizes, aligned) for _ in range(2))
                    results = program(*got), oracle(*want)
                    for name, a, b in zip(
                        ["the result", *MATRICES, *VECTORS, "H"],
                        [results[0], *got[5:]],
                        [results[1], *want[5:]],
                        strict=True,
                    ):
                        assert bits(a) == bits(b), f"{name} differs"
                    shared |= any(launch.shared_bytes for launch in program.last_run.launches)
    except Exception as error:
        raise AssertionError(
            f"seed {seed}, {doing}: {type(error).__name__}: {error}\n\n{source}\n"
            f"To repeat it: python -m tests.differential --of {kind.__module__.split('.')[-1]} {seed} {seed}"
        ) from error
    return shared

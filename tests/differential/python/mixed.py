"""Random Python in which numbers of different types meet: at branches, in loops, in helpers and in `min`.

Each function is called several times with other kinds of arguments, and must give CPython's values, types
and exceptions. It may refuse an operation, since the generator does not know the types either.
"""

import random
import warnings

import numpy as np

import polymagic
from tests.oracle import bits

DTYPES = ["u1", "u1", "i1", "i4", "i4", "i8", "f4", "f4", "f8", "f8", "?"]
CONSTANTS = "0 0 0 1 -1 2 100 200 300 0.0 0.0 0.1 -2.5 1e3 True False math.inf -math.inf 2**40".split()
SCALARS = [0, 3, -2, 250, 1000, 0.0, 0.1, True, np.float32(0.3), np.int16(-7), np.float64(2)]
VARIABLES = "pqr"


class Writer:
    """In an `observed` function every value is stored, so CPython's exceptions must all be raised."""

    def __init__(self, rng):
        self.rng, self.observed, self.helpers = rng, rng.random() < 0.4, []

    def leaf(self, names, at):
        elements = [f"{array}[{k}]" for array in "AB" for k in at] * 2
        return self.rng.choice([*names, *elements, *self.rng.sample(CONSTANTS, 3)])

    def condition(self, names, at):
        rng, (x, y) = self.rng, (self.leaf(names, at) for _ in "xy")
        plain = [f"{x} {rng.choice(['<', '<=', '>', '==', '!='])} {y}"] * 3 + [
            x,
            f"not {x}",
            f"0 < {x} <= {y}",
        ]
        return rng.choice([*plain, *(f"{k} % 3" for k in at if k != "0")])

    def value(self, names, at, depth=2):
        rng = self.rng
        if not depth or rng.random() < 0.15:
            return self.leaf(names, at)
        x, y = self.value(names, at, depth - 1), self.value(names, at, rng.randrange(depth))
        choices = [f"{rng.choice(['min', 'max'])}({x}, {y})"] * 4 + [f"({x} {rng.choice('++-*')} {y})"] * 4
        choices += [
            f"({x} if {self.condition(names, at)} else {y})",
            f"({x} {rng.choice(['and', 'or'])} {y})",
        ] * 2
        choices += [f"({x} {rng.choice(['/', '//', '%'])} {y})", f"({x} < {y})", f"({x} < {y} < 50)"]
        choices += [
            f"{rng.choice(['-', 'abs', 'float', 'np.float32', 'np.negative'])}({x})",
            f"np.add({x}, {y})",
        ]
        choices += [f"{helper}({x}, {y})" for helper in self.helpers] + [f"({x}, {y})[{rng.choice(at)} % 2]"]
        return rng.choice(choices)

    def helper(self):
        names, name = ["x", "y"], f"helper{len(self.helpers)}"
        first, second = (self.value(names, ["0"], 1) for _ in "xy")
        text = f"def {name}(x, y):\n    if {self.condition(names, ['0'])}:\n        return {first}\n    return {second}"
        self.helpers.append(name)
        return text.replace("A[0]", "x").replace("B[0]", "y")

    def statement(self, at, depth):
        rng, names, name = self.rng, [*VARIABLES, "s"], self.rng.choice(VARIABLES)
        term = rng.choice([self.value(names, at, 1), f"{rng.choice('AB')}[{at[-1]}]"])
        kind = rng.choice(
            ["assign", "update", "update", "extreme", "store", "cell"] + ["if", "loop", "loop"] * (depth < 3)
        )
        if kind == "if":
            lines = [f"if {self.condition(names, at)}:", *self.block(at, depth + 1)]
            if at != ["0"] and rng.random() < 0.2:
                lines.append(f"    {rng.choice(['break', 'continue'])}")
            return lines + (["else:", *self.block(at, depth + 1)] if rng.random() < 0.4 else [])
        if kind == "loop":
            counter, stop = f"i{depth}", rng.choice(["n", "n", "n", "3", *at[1:]])
            body = self.block([*at, counter], depth + 1)
            if rng.random() < 0.15:
                return [f"{counter} = -1", f"while {counter} + 1 < {stop}:", f"    {counter} += 1", *body]
            return [f"for {counter} in range({stop}):", *body]
        if kind == "store":
            return [f"out[{at[-1]}] = {self.value(names, at)}"]
        if kind == "cell":
            return [rng.choice([f"cell += {term}", f"cell[...] = {term}", f"out[{at[-1]}] = cell * 2"])]
        if kind == "extreme":
            order, function = rng.choice(["<", "<=", ">", ">="]), rng.choice(["min", "max"])
            forms = [f"{name} = {function}({name}, {term})", f"{name} = {function}({term}, {name})"]
            forms += [
                f"if {term} {order} {name}: {name} = {term}",
                f"{name} = {name} if {name} {order} {term} else {term}",
            ]
            lines = [rng.choice(forms)]
        elif kind == "update":
            lines = [f"{name} {rng.choice(['+=', '+=', '-=', '*='])} {term}"]
        else:
            other = rng.choice(VARIABLES)
            lines = [rng.choice([f"{name} = {self.value(names, at)}", f"{name}, {other} = {other}, {name}"])]
        return [*lines, f"out[{at[-1]}] += float({name})"] if self.observed else lines

    def block(self, at, depth):
        count = self.rng.choice([1, 1, 2] if depth else [2, 3, 4])
        return [f"    {line}" for _ in range(count) for line in self.statement(at, depth)]

    def function(self):
        helpers = [self.helper() for _ in range(self.rng.choice([0, 1, 2]))]
        starts = ", ".join(self.rng.choice([*CONSTANTS, "s", "s", "A[0]"]) for _ in VARIABLES)
        head = [
            "import math, numpy as np",
            *helpers,
            "def f(n, A, B, s, cell, out):",
            f"    p, q, r = {starts}",
        ]
        results = ", ".join(self.rng.choice([name, name, self.value([name], ["0"], 1)]) for name in VARIABLES)
        return "\n".join([*head, *self.block(["0"], 0), f"    return {results}", ""])


def _arguments(seed, n, dtypes, scalar):
    rng = np.random.default_rng(seed)
    values = rng.choice([0, 0, 1, 2, 3.5, -1, -7.25, 0.05, 99, 120, 201, 255], (2, max(n, 3) + 1))
    A, B = (
        row.astype("i8" if dtype[0] != "f" else "f8").astype(dtype)
        for row, dtype in zip(values, dtypes, strict=True)
    )
    return n, A, B, scalar, np.array(1.5), np.zeros(len(A))


def _outcome(function, *call):
    arguments = _arguments(*call)
    try:
        with warnings.catch_warnings(action="ignore"):
            results = function(*arguments)
    except (ArithmeticError, ValueError, TypeError) as error:
        return error
    return [(type(each), bits(np.array(each))) for each in (*results, *arguments[-2:])]


def _is_excused(got, want, observed):
    """What docs/python.md says of Python's integers, and of a value that is never used."""
    if isinstance(got, OverflowError) and any(words in str(got) for words in ("64 bits", "2**53")):
        return True
    return isinstance(want, Exception) and (isinstance(got, Exception) or not observed)


def check(seed, targets=("cpu", "sim")):
    """Raise `AssertionError` at the first disagreement. Return whether no call was refused."""
    rng = random.Random(seed)
    source = (writer := Writer(rng)).function()
    exec(source, variables := {})
    programs, compiled = {}, polymagic.compile(source, function="f", strict=True)
    accepted = True
    for _ in range(2):
        dtypes, scalar, target = rng.choices(DTYPES, k=2), rng.choice(SCALARS), rng.choice(targets)
        program = programs.setdefault(target, compiled.using(target=target))
        for k, n in enumerate([rng.choice([6, 300]) if source.count("for ") < 2 else 6, 0, 1, 4, 2]):
            call = seed + k, n, dtypes, scalar
            try:
                got, want = _outcome(program, *call), _outcome(variables["f"], *call)
                assert got == want or _is_excused(got, want, writer.observed), (
                    f"{got!r:.900}\ninstead of\n{want!r:.900}"
                )
            except polymagic.SourceError:
                accepted = False
                break
            except Exception as error:
                raise AssertionError(
                    f"seed {seed}, on {target} with {_arguments(*call)!r:.600}: {type(error).__name__}: {error}\n\n"
                    f"{source}\nTo repeat it: python -m tests.differential --of mixed {seed} {seed}"
                ) from error
    return accepted

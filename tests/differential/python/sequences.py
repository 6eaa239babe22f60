"""Call one seed's function again and again, changing what it takes from outside in between, beside CPython.

There are few names and few values, so that different places often have the same name and hold the very same
object. A compiler that tells places apart by either gets the next change wrong.
"""

import linecache
import random
import types
import warnings

import numpy as np

import polymagic
from polymagic.notebook.cell import run_cell
from polymagic.notebook.magic import line_parser
from tests.oracle import TARGETS, bits, is_parallel

CALLS = 30
NAMES = ("k", "a", "b")
LEAVES, BRANCHES = ("g0", "g1", "g2"), ("h0", "h1")
ATTRIBUTES = ("cfg.k", "cfg.inner.k", "twin.k", "Conf.k", "conf.k", "other.k")
# Each is refused by its name, in a program that calls what it decorates.
OPAQUE = ("functools.cache", "functools.singledispatch", "starred")
VALUES = (
    (2, 3, 5),
    (0.5, 2.0, 3.0),
    (np.float64(2), np.float64(3), np.float64(-0.0)),
    (True, np.float32(2), 2),
)

OTHER = """k = a = {}
def g(x, a=a, *, b=k):
    return x * k + a - 3 * b
"""
START = """import functools, types
def starred(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return -function(*args, **kwargs)
    return wrapper
def same(function):
    return function
class Conf:
    k = {}
conf, twin = Conf(), types.SimpleNamespace(k={})
cfg = types.SimpleNamespace(k={}, inner=types.SimpleNamespace(k={}), T=ARRAYS[0])
T = ARRAYS[1]
"""


class Generator:
    """Every helper is `(x, a=..., *, b=...)`, or has those defaults by other names, so any can replace any."""

    def __init__(self, rng):
        self.rng, self.family = rng, rng.choice([0, 0, 1, 2])
        self.opaque = rng.choice(OPAQUE) if rng.random() < 0.15 else None

    def value(self):
        """Mostly of one type, since another type is another translation, which would hide a stale one."""
        family = self.family if self.rng.random() < 0.95 else self.rng.randrange(len(VALUES))
        return f"VALUES[{family}][{self.rng.randrange(3)}]"

    def expression(self, x, callees=()):
        """Each term has its own weight, so two that are swapped show."""
        rng = self.rng
        terms = [*rng.sample(NAMES, rng.randint(1, 3)), *rng.sample([*ATTRIBUTES, "T[1]", "cfg.T[0]"], 2)]
        for callee in callees:
            terms.append(f"{callee}({x}{rng.choice(['', '', ', k', ', b=a'])})")
        rng.shuffle(terms)
        return " + ".join([x, *(f"{term} * {rng.randint(2, 999)}" for term in terms)])

    def head(self, name):
        first = self.rng.choice("aak")
        return f"def {name}(x, {first}={self.value()}, *, b={self.value()}):"

    def factory(self, name, is_decorator):
        rng, free = self.rng, self.rng.choice("kka")
        lines = [f"def change(value):\n    nonlocal {free}\n    {free} = value", "SETTERS.append(change)"]
        inner = f"{self.head('inner')}\n    return {self.expression('x', ['function'] * is_decorator)}"
        if is_decorator:
            inner = "@functools.wraps(function)\n" * rng.randint(0, 1) + inner
            inner = f"def decorate(function):\n{_indented(inner, 'return inner')}"
        lines += [inner, "return decorate" if is_decorator else "return inner"]
        return f"def {name}({free}):\n{_indented(*lines)}"

    def decorators(self):
        choices = [f"around0({self.value()})", f"around1({self.value()})", "same", "polyacc"]
        return "".join(f"@{each}\n" for each in self.rng.sample(choices, self.rng.choice([0, 0, 1, 2])))

    def helper(self, name, callees=()):
        if not callees and self.rng.random() < 0.5:
            return f"{name} = make{self.rng.randrange(2)}({self.value()})"
        opaque = f"@{self.opaque}\n" * bool(self.opaque and name == BRANCHES[1])
        return f"{opaque}{self.decorators()}{self.head(name)}\n    return {self.expression('x', callees)}"

    def module(self):
        rng = self.rng
        parts = [START.format(*(self.value() for _ in range(4)))]
        parts += [self.factory(f"{name}{k}", name == "around") for name in ("make", "around") for k in (0, 1)]
        parts += [self.helper(name) for name in LEAVES]
        parts.append("cfg.g, pair = g0, (g1, g2)")
        leaves = [*LEAVES, "cfg.g", "pair[0]", "pair[1]", "other.g"]
        parts += [self.helper(name, rng.sample(leaves, rng.randint(1, 2))) for name in BRANCHES]
        body = self.expression("A[i]", [*rng.sample([*leaves, "given"], 2), rng.choice(BRANCHES)])
        parts.append(
            f"def f(A, given, {rng.choice('kka')}={self.value()}, *, b={self.value()}):\n"
            f"    for i in range(len(A)):\n        A[i] = ({body}) % 1009\n    return {self.expression('0.0')}\n"
        )
        return "\n".join(parts)

    def change(self):
        rng, value = self.rng, self.value()
        function = rng.choice([*LEAVES, *BRANCHES[:1], "other.g", "f", "f", "f"])
        often = [
            f"{rng.choice(NAMES)} = {value}",
            f"{rng.choice([*ATTRIBUTES, 'other.a'])} = {value}",
            f"if SETTERS: SETTERS[{rng.randrange(60)} % len(SETTERS)]({value})",
            f"for change in SETTERS: change({value})",
            f"{function}.__defaults__ = ({value},)",
            f"{function}.__kwdefaults__ = dict(b={value})",
            f"{function}.__kwdefaults__['b'] = {value}",
            f"{rng.choice(['T', 'cfg.T'])} = ARRAYS[{rng.randrange(3)}]",
            f"T[1] = {value}",
        ]
        one, another = rng.sample(LEAVES, 2)
        seldom = [
            f"{one}, {another} = {another}, {one}",
            f"{one} = {another}",
            f"cfg.g = {one}",
            "pair = pair[::-1]",
            f"{one} = make{rng.randrange(2)}({value})",
            f"{one} = around{rng.randrange(2)}({value})(other.g)",
            f"{one}.__defaults__ = ({self.value()}, {value})",
            f"twin = {rng.choice(['cfg', 'cfg.inner', 'conf', 'Conf'])}",
        ]
        return rng.choice(often if rng.random() < 0.9 else seldom)

    def call(self, form):
        array = f"ARRAYS[{self.rng.randrange(3)}]"
        return f"f({array}, {form.format(self.value(), self.value())})"


def _indented(*blocks):
    return "\n".join(f"    {line}" for block in blocks for line in block.split("\n"))


def _run(text, file, variables):
    """As a notebook runs a cell, whose source `inspect` can then find."""
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    exec(compile(text, file, "exec"), variables)


def _world(other_text, globals_text, polyacc):
    other = types.ModuleType("other")
    other.VALUES = VALUES
    _run(other_text, "<sequence other>", vars(other))
    arrays = [np.linspace(k, 9, 40) for k in range(3)]
    variables = {"VALUES": VALUES, "ARRAYS": arrays, "SETTERS": [], "other": other, "polyacc": polyacc}
    exec(globals_text, variables)
    return variables


def check(seed, targets=TARGETS):
    """Raise `AssertionError` at the first disagreement. Return whether the simulator ran in parallel."""
    generator = Generator(rng := random.Random(seed))
    target, in_cell = rng.choice(targets), rng.random() < 0.5
    other, source = OTHER.format(generator.value()), generator.module()
    first = "\n".join(f"{name} = {generator.value()}" for name in NAMES)
    defines = {name: generator.value() for name in NAMES if in_cell and rng.random() < 0.3}
    forms = rng.sample(["g0", "other.g, {}", "g1, {}, b={}", "given=g2, b={}"], 2)
    theirs, ours = _world(other, first, lambda function: function), _world(other, first, polymagic.polyacc)
    # In CPython a define is a global that is never changed, and `unseen` has the notebook's own.
    unseen = {name: theirs[name] for name in defines} | {"VALUES": VALUES}
    theirs |= {name: eval(value, theirs) for name, value in defines.items()}
    exec(source, theirs)
    line = [
        "--quiet",
        "--no-fast-math",
        "--no-strict" if generator.opaque else "--strict",
        "--target",
        target,
        *(f"-D{name}={value}" for name, value in defines.items()),
    ]
    steps, parallel = [f"# {'%%polyacc ' + ' '.join(line) if in_cell else f'@polyacc on {target}'}"], False
    try:
        if in_cell:
            run_cell(source, line_parser().parse_args(line), ours)
        else:
            _run(source, "<sequence>", ours)
            ours["f"] = polymagic.polyacc(ours["f"], target=target, strict=not generator.opaque)
        for _ in range(CALLS):
            for _ in range(rng.choice([0, 1, 1, 3])):
                steps.append(change := generator.change())
                exec(change, ours)
                exec(change, unseen if change.partition(" = ")[0] in defines else theirs)
            steps.append(call := generator.call(rng.choice(forms)))
            with warnings.catch_warnings(action="ignore"):
                got, want = eval(call, ours), eval(call, theirs)
            assert (type(got), bits(got)) == (type(want), bits(want)), f"it returns {got!r} for {want!r}"
            assert list(map(bits, ours["ARRAYS"])) == list(map(bits, theirs["ARRAYS"])), "the arrays differ"
            assert all(ours[name] is unseen[name] for name in defines), "a define has changed a global"
            parallel |= target == "sim" and is_parallel(ours["f"].last_run)
    except Exception as error:
        story = "\n".join(["# other", other, "# the notebook", first, source, *steps])
        raise AssertionError(
            f"seed {seed}, at the last step: {type(error).__name__}: {error}\n\n{story}\n"
            f"To repeat it: python -m tests.differential --of sequences {seed} {seed}"
        ) from error
    return parallel

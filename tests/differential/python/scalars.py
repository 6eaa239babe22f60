"""Scalar operations on edge values, compared in value, in type, and in the class of what they raise.

A seed is one batch: one type on the left, every type on the right, and a share of the operations for each
pair. So the first `len(TYPES)` seeds meet every pair, and the first `SEEDS` every operation on every pair.
"""

import cmath
import itertools
import math
import random
import re
import warnings

import numpy as np

import polymagic

TYPES = [
    bool,
    int,
    float,
    complex,
    *(np.dtype(code).type for code in "? i1 u1 i2 u2 i4 u4 i8 u8 f d F D".split()),
]
BINARY = [
    *(f"x {operator} y" for operator in "+ - * / // % ** << >> & | ^ < <= > >= == !=".split()),
    *(f"np.{name}(x, y)" for name in "minimum maximum fmin fmax hypot arctan2 copysign fmod".split()),
    *(
        f"np.{name}(x, y)"
        for name in "add subtract multiply divide floor_divide mod power logical_xor".split()
    ),
    *(f"math.{name}(x, y)" for name in "pow atan2 hypot fmod copysign log remainder".split()),
    "divmod(x, y)[1]",
    "np.where(x, x, y)",
    "np.clip(x, y, 100)",
    "a = np.full(1, y); a[0] = x; a[0]",
    "a = np.full(1, y); a[:] = x; a[0]",
    "a = np.full(1, y); a[0] += x; a[0]",
    "a = np.full(1, y); a[:] = np.full(1, x); a[0]",
    "(np.full(1, y) + x)[0]",
]
UNARY = [
    *(f"{operator} x" for operator in ("-", "+", "~", "not")),
    *(
        f"x {rest}"
        for rest in "**2 **3 **0 **-1 **0.5 **2.0 //3 %3 //-3 %-3 /3 /4 <<3 >>70 +1 *0.1 <300 ==-1".split()
    ),
    *(f"x.{attribute}" for attribute in ("real", "imag")),
    *(f"{name}(x)" for name in "abs round int float complex bool".split()),
    *(
        f"math.{name}(x)"
        for name in "sqrt exp expm1 log log1p log2 sin tan acos atanh acosh cosh erf".split()
    ),
    *(
        f"math.{name}(x)"
        for name in "gamma lgamma floor ceil trunc fabs isnan isinf isfinite degrees".split()
    ),
    *(
        f"np.{name}(x)"
        for name in "sqrt exp log sin arccos tanh floor rint round abs sign square conj".split()
    ),
    *(
        f"np.{name}(x)"
        for name in "negative isnan isinf isfinite logical_not deg2rad rad2deg real imag".split()
    ),
    *(f"np.{type_.__name__}(x)" for type_ in TYPES[4:]),
    "cmath.phase(x)",
]
ROUNDS = 16
SEEDS = ROUNDS * len(TYPES)

_IMPORTS = "import cmath, math, numpy as np"
_INEXACT = re.compile(r"\*\*|pow|exp|log|sin|cos|tan|erf|gamma|hypot|phase|abs")
_FLOATS = [0.0, -0.0, 1.0, -1.0, 0.1, 2.5, -7.5, 300.0, 1e19, math.inf, -math.inf, math.nan]


def edges(type_):
    kind = np.dtype(type_).kind
    if kind in "iu":
        limits = np.iinfo(type_)
        values = [0, 1, -1, 2, 3, -7, 64, 300, 2**53 + 1, limits.min, limits.max]
        values = [value for value in values if limits.min <= value <= limits.max]
    elif kind == "f":
        values = [*_FLOATS, np.finfo(type_).max, np.finfo(type_).smallest_subnormal]
    elif kind == "c":
        values = [0j, 1j, -1, 0.1 + 2.5j, -7.5 - 0.3j, complex(math.inf, 1), complex(0, math.nan)]
    else:
        values = [False, True]
    return [type_(value) for value in values]


def check(seed):
    """Raise `AssertionError` with one disagreement for each operation and pair of types that has any."""
    share, left = divmod(seed % SEEDS, len(TYPES))
    cases = [(text, 0) for text in UNARY[(share + left) % ROUNDS :: ROUNDS]]
    for right in range(len(TYPES)):
        cases += [(text, right) for text in BINARY[(share + left + 3 * right) % ROUNDS :: ROUNDS]]
    xs, ys = edges(TYPES[left]), [edges(type_) for type_ in TYPES]
    samples = [
        {"x": x, **{f"y{right}": values[k % len(values)] for right, values in enumerate(ys)}}
        for x, k in itertools.product(xs, range(max(map(len, ys))))
    ]
    with warnings.catch_warnings(action="ignore"):
        wrong = _Batch(cases, samples, random.Random(seed).choice(["serial", "cpu"])).run()
    assert not wrong, "\n".join(
        [*wrong, f"To repeat it: python -m tests.differential --of scalars {seed} {seed}"]
    )
    return False


class _Batch:
    """One program has all the cases, a line each, and an array chooses those that a call runs."""

    def __init__(self, cases, samples, target):
        self.cases, self.samples, self.target = cases, samples, target
        self.wrong = {}
        self.lines = {k: _line(k, text, right) for k, (text, right) in enumerate(cases)}
        self.expected = {k: list(_by_cpython(k, line, samples)) for k, line in self.lines.items()}

    def run(self):
        program = self._compile()
        seen = set()
        for position, sample in enumerate(self.samples):
            wanted = {}
            for k in self.lines:
                want, operands = self.expected[k][position], self._operands(k, sample)
                if (key := (k, repr(operands))) not in seen and _is_promised(
                    self.cases[k][0], *operands, want
                ):
                    seen.add(key)
                    wanted[k] = want
            # Those that should raise go alone, and so does each of the rest if any of them raises.
            quiet = [k for k, want in wanted.items() if not isinstance(want, type)]
            together = self._call(program, sample, quiet)
            for k, want in wanted.items():
                got = (
                    together
                    if k in quiet and isinstance(together, dict)
                    else self._call(program, sample, [k])
                )
                got = got[f"r{k}"] if isinstance(got, dict) else got
                if not _agree(self.cases[k][0], *self._operands(k, sample), got, want):
                    self._report(k, sample, f"{got!r} instead of {want!r}")
        return list(self.wrong.values())

    def _compile(self):
        while True:
            source = "\n".join([_IMPORTS, *(f"if chosen[{k}]: {line}" for k, line in self.lines.items())])
            program = polymagic.compile(source, lang="python", target=self.target, strict=True)
            try:
                program(chosen=np.zeros(len(self.cases), bool), **self.samples[0])
            except polymagic.SourceError as error:
                k = list(self.lines)[error.line - 2]
                del self.lines[k]
                if not _may_be_refused(
                    self.cases[k][0], *self._operands(k, self.samples[0]), self.expected[k]
                ):
                    self._report(k, self.samples[0], f"refused: {str(error).splitlines()[0]}")
            else:
                return program

    def _call(self, program, sample, chosen):
        mask = np.zeros(len(self.cases), bool)
        mask[chosen] = True
        try:
            return program(chosen=mask, **sample)
        except (ArithmeticError, ValueError) as error:
            return type(error)

    def _operands(self, k, sample):
        text, right = self.cases[k]
        return sample["x"], sample[f"y{right}"] if text in BINARY else 1

    def _report(self, k, sample, what):
        x, y = self._operands(k, sample)
        self.wrong.setdefault(k, f"`{self.cases[k][0]}` for x = {x!r}, y = {y!r}: {what}")


def _line(k, text, right):
    *steps, value = re.sub(r"\ba\b", f"a{k}", re.sub(r"\by\b", f"y{right}", text)).split("; ")
    return "; ".join([*steps, f"r{k} = {value}"])


def _by_cpython(k, line, samples):
    """A value or an exception's class for each sample."""
    code = compile(line, "<case>", "exec")
    names = [name for name in code.co_names if name in samples[0]]
    for sample in samples:
        variables = {"np": np, "math": math, "cmath": cmath, **{name: sample[name] for name in names}}
        x, y = variables["x"], variables[names[-1]]
        if re.search(r"(\*\*|<<) y", line) and type(y) is int and y > 1000 and type(x) in (bool, int):
            # CPython would fill the memory with digits. The last bit is all that the sign depends on.
            variables[names[-1]] = 1000 + y % 2
        try:
            exec(code, variables)
        except (ArithmeticError, ValueError, TypeError) as error:
            yield next(c for c in type(error).__mro__ if c.__module__ == "builtins")
        else:
            yield variables[f"r{k}"]


def _is_complex(*values):
    return any(isinstance(value, complex | np.complexfloating) for value in values)


def _may_be_refused(text, x, y, expected):
    """Python refuses the types too, or docs/python.md leaves them out."""
    if TypeError in [want for want in expected if isinstance(want, type)]:
        return True
    if text == "np.round(x)" and isinstance(x, bool | np.bool_):
        return True
    if _is_complex(x, y):
        return not re.fullmatch(
            r"x ([-+*/]|[=!]=) y|x \*\*[023]|[-+] x|(np\.)?(abs|conj|complex\d*)\(x\)", text
        )
    return "np.fmod" in text and isinstance(expected[0], np.integer)


def _is_promised(text, x, y, want):
    """NumPy leaves it to the machine what an integer becomes of a float that it cannot hold."""
    if not isinstance(want, np.integer):
        return True
    value = float(x) + (float(y) if "+=" in text else 0)
    limits = np.iinfo(want.dtype)
    through_float = isinstance(x, float | np.floating) or ("+=" in text and np.result_type(x, y).kind == "f")
    return not through_float or limits.min <= value < limits.max


def _agree(text, x, y, got, want):
    weak = not (isinstance(x, np.generic) or isinstance(y, np.generic))
    # The differences that docs/python.md states.
    if type(want) is int and not -(2**63) <= want < 2**63:
        want = OverflowError
    if weak and "**" in text and got is ValueError:
        return type(want) is complex or (x < 0 and want is OverflowError) or (type(y) is int and y < 0)
    if weak and got is OverflowError and re.match("x /[^/]", text) and max(abs(x), abs(y)) > 2**53:
        return True
    if isinstance(want, type) or isinstance(got, type):
        return got is want
    if type(got) is not type(want):
        return False
    if isinstance(want, np.ndarray):
        return _agree(text, x, y, got[()], want[()])
    if not isinstance(want, float | complex | np.inexact):
        return got == want
    if _is_complex(want) and re.search("multiply|square", text) and np.isfinite(want):
        return abs(got - want) <= 2 * np.finfo(want).eps * abs(want)  # NumPy's own loops may fuse
    if _is_complex(want) and re.search(r"power|\*\*", text):
        with np.errstate(all="ignore"):
            exponent = np.complex128(y) * np.log(np.complex128(x))
            # The last place of a large exponent is many places of the power.
            if (
                16 < abs(exponent) < 1e4
                and 0 < abs(got - want) <= 2 * np.finfo(want).eps * abs(exponent * want) < math.inf
            ):
                return True
        if got == want == 0 and np.isnan(exponent.imag):
            return True  # the imaginary part has the sign of that NaN, which depends on the machine
    return all(_close(text, *parts) for parts in [(got.real, want.real), (got.imag, want.imag)])


def _close(text, got, want):
    if got != got or want != want:
        return got != got and want != want
    if got == want:
        # Which of two zeros NumPy's minimum and the like give depends on the instruction set.
        return math.copysign(1, got) == math.copysign(1, want) or re.search("min|max|clip", text)
    return _INEXACT.search(text) and abs(got - want) <= 16 * np.finfo(type(want)).eps * abs(want) < math.inf

"""Random array programs. Statements are proposed blindly, and kept if NumPy can run them.

Variables only ever hold small multiples of a quarter, whose sums are exact in any order, so they must agree
with NumPy exactly. What rounds is returned at once, and nothing is computed from it.
"""

import functools
import re
import warnings

import numpy as np

# A capital in braces is an operand, which for V is a variable. The other names are in `Generator.word`.
EXACT = """
{A} + {B}; {A} - {B}; {A} * {B}; {A} + {c}; {c} * {A}; -{A}; abs({A}); {A} ** 2; {A} // 2; {A} % 3; {A} > {B}; {A} == {c}
np.maximum({A}, {B}); np.fmin({A}, {c}); np.where({mask}, {A}, {B}); np.clip({A}, -1, {c}); {A}.astype({dtype}); {A}.copy()
{A}.sum({axes}); {A}.sum({axes}, keepdims=True); {A}.max({axes}); {A}.min({axis}, keepdims=True); {A}.argmax({axis})
np.argmin({A}); np.any({mask}, {axes}); np.count_nonzero({A}, {axes}); {A}.cumsum({axis}); np.cumsum({A}); np.median({A}, {axis})
{A} @ {B}; {A}.T @ {B}; np.dot({A}, {B}); np.outer({A}, {B}); np.add.outer({A}, {B}); np.einsum("ij,ij->j", {A}, {B}); np.trace({A})
{A}[{mask}]; {V}[{V} > {c}]; {V}[{V} > 0].sum(); {A}[{index}]; {A}[:, {index}]; {A}[{index}, {index}]; np.take({A}, {index}, {axis})
np.roll({A}, {shift}, {axis}); np.diff({A}, axis={axis}); np.concatenate(({A}, {B}), {axis}); np.stack([{A}, {B}], {axis})
np.repeat({A}, 2, {axis}); np.tile({A}, 2); np.pad({A}, (1, 2), "{mode}"); np.triu({A}, {shift}); np.nonzero({A})[0]; {A}.flatten()
np.zeros_like({A}); np.eye(n, m); np.arange(n); np.arange(0, m / 2, 0.5); np.bincount(k); np.histogram({A}, 4, (-2, 2))[0]
np.searchsorted(np.arange(m), {A}); np.meshgrid({A}, {B})[1]; {A}[:, None] - {B}; {A}.real; {A}.conj() * 1
"""
VIEWS = """
{V}; {A}[{slice}]; {A}[{slice}]; {A}[:, {slice}]; {A}[{slice}, {slice}]; {A}[{at}]; {A}[{at}]; {A}[..., {at}]; {A}.T; {A}[None]
np.flip({A}, {axis}); {A}.reshape(-1); {A}.ravel(); {A}.reshape(m, n); np.swapaxes({A}, 0, -1); np.expand_dims({A}, {axis})
"""
ROUNDED = """
{A}.mean({axes}); {A}.var({axes}); np.std({A}, {axis}, keepdims=True); np.linalg.norm({A}, axis={axis}); np.tanh(({A} * 0.25).real)
({A} / 3).cumsum({axis}); abs({A} / 3).sum({axes}); abs({A} / 3) @ abs({B}); {A} / (abs({B}) + 1); np.interp({A}, [0, 3], [1, 2])
"""
WRITES = """
{V}[...] = {A}; {V}[{slice}] = {A}; {V}[{at}] = {A}; {V}[{at}] = {c}; {V}[..., {at}] += {c}; {V} += {A}; {V} -= {A}; {V} *= {c}
{V}[1:] = {V}[:-1]; {V}[:-1] += {V}[1:]; {V}[...] = {V}[::-1] + {A}; {V}[{mask}] = {c}; {V}[{V} > 0] -= 1; {V}[{index}] = {A}
{V}[{index}] += {c}; {V}[{V} < 1] = {W}[{V} < 1]; np.add.at({V}, {index}, 1); np.add({A}, {B}, out={V}); {V}.fill({c})
{V} = {V} + {A}; {V} = {W}; {V}, {W} = {W}, {V}
"""
WORDS = {
    "c": "0 1 2 -1 0.5 np.float32(2) np.int8(3) m",
    "dtype": "np.float32 float int np.int32 bool",
    "axis": "0 0 -1 1",
    "axes": "None None 0 -1 1 (0,-1)",
    "shift": "1 -1 2 m",
    "mode": "constant edge wrap reflect",
    "slice": "1: :-1 1:-1 ::2 ::-1 :m 1:3 : m:0:-2",
    "at": "0 -1 1 m-1",
    "index": "k k k[::-1] -k k[:2] [0,-1] k[:,None] np.arange(m)",
}
IN_LOOPS = {"at": "{i}", "slice": "{i}:{i}+2 :{i} {i}:", "shift": "{i}", "c": "{i}"}
LARGEST, MOST_ELEMENTS = 256, 2000


def _templates(text):
    return [each.strip() for each in re.split("[;\n]", text.strip())]


def _tame(types, **variables):
    """Raise unless some variables keep their `types`, and hold small multiples of a quarter or are not finite."""
    for name, given in variables.items():
        value = np.asarray(given)
        if types.setdefault(name, (value.dtype, value.ndim)) != (value.dtype, value.ndim):
            raise Untame
        numbers = np.stack([value.real, value.imag]).astype(float)
        finite = numbers[np.isfinite(numbers)]
        is_exact = (abs(finite) <= LARGEST).all() and (finite * 4 % 1 == 0).all()
        # Products of complex numbers differ in which part of an infinity becomes NaN.
        is_plain = value.dtype.kind != "c" or finite.size == numbers.size
        if not (is_exact and is_plain and value.size <= MOST_ELEMENTS and value.ndim < 4):
            raise Untame


class Untame(Exception):
    pass


class Generator:
    """Writes `f(*parameters)`. Each of the `calls` makes arguments, and the first must raise nothing."""

    def __init__(self, rng, parameters, arrays, calls):
        self.rng, self.parameters, self.calls = rng, parameters, calls
        self.variables, self.counters = list(arrays), []
        self.lines, self.rounded, self.numbers, self.types = [], [], [], {}
        self.depth = self.count = 0
        # A program of few constructs has them meet more often.
        share = rng.choice([0.15, 0.4, 1])
        self.templates = {
            text: rng.sample(found := _templates(text), round(share * len(found)))
            for text in (EXACT, VIEWS, WRITES, ROUNDED)
        }

    def word(self, name, depth):
        rng = self.rng
        if name in "VW":
            return rng.choice(self.variables + self.variables[-2:])
        if name == "mask":
            return f"({self.word('A', depth)} {rng.choice('<>')} {rng.choice('01')})"
        if name in "AB":
            is_nested = depth < 2 and rng.random() < 0.35
            return (
                f"({self.filled(rng.choice([EXACT, VIEWS]), depth + 1)})" if is_nested else self.word("V", 0)
            )
        if name == "c" and self.numbers and rng.random() < 0.5:
            return rng.choice(self.numbers)
        if self.counters and name in IN_LOOPS and rng.random() < 0.6:
            return rng.choice(IN_LOOPS[name].split()).format(i=rng.choice(self.counters))
        return rng.choice(WORDS[name].split())

    def filled(self, templates, depth=0):
        template = self.rng.choice(self.templates[templates])
        names = dict.fromkeys(re.findall(r"{(\w+)}", template))
        return template.format(**{name: self.word(name, depth) for name in names})

    def runs(self, line, names):
        """Whether a statement may come next. It must keep some variables tame."""
        lines = [*self.lines, (self.depth, line, f"; tame({', '.join(f'{n}={n}' for n in names)})")]
        body = "".join(f"{'    ' * (1 + depth)}{text}{test}\n" for depth, text, test in lines)
        pairs = zip(self.parameters, map(np.asarray, self.calls[0]()), strict=True)
        types = {name: (value.dtype, value.ndim) for name, value in pairs}
        variables = {"np": np, "tame": functools.partial(_tame, types)}
        exec(f"def f({', '.join(self.parameters)}):\n{body}", variables)
        for call in self.calls:
            try:
                with warnings.catch_warnings(action="ignore"):
                    warnings.simplefilter("error", np.exceptions.ComplexWarning)
                    variables["f"](*call())
            except Untame:
                return False
            except Exception as error:
                # A subscript of an element that is never used need not raise.
                if call is self.calls[0] or type(error) is not ValueError:
                    return False
        self.lines, self.types = lines, types
        return True

    def statement(self):
        kind = self.rng.choices([EXACT, VIEWS, WRITES, ROUNDED], [5, 2, 4, not self.depth])[0]
        self.count += 1
        for _ in range(30):
            text, name = self.filled(kind), f"t{self.count}"
            if kind is WRITES and self.runs(text, self.variables):
                return
            if kind is not WRITES and self.runs(f"{name} = {text}", [name] if kind is not ROUNDED else []):
                is_array = name in self.types and self.types[name][1]
                return (
                    self.rounded if kind is ROUNDED else self.variables if is_array else self.numbers
                ).append(name)

    def block(self, length):
        for _ in range(length):
            if self.depth == 2 or self.rng.random() > 0.15:
                self.statement()
                continue
            counter, outer = "ij"[self.depth], (self.variables[:], self.numbers[:], self.counters[:])
            if self.rng.random() < 0.75:
                self.lines.append((self.depth, f"for {counter} in range({self.rng.choice('nm2')}):", ""))
                self.counters.append(counter)
            else:
                self.lines.append(
                    (self.depth, f"if {self.rng.choice(['n > 0', 'n != m', 'n + m > 3'])}:", "")
                )
            self.depth += 1
            self.lines.append((self.depth, "pass", ""))
            self.block(self.rng.randint(2, 4))
            self.depth -= 1
            self.variables, self.numbers, self.counters = outer

    def function(self):
        """The source, and the names of its results."""
        given = len(self.variables)
        self.block(self.rng.randint(4, 8))
        made = self.variables[given:]
        results = [name for name in made if name in made[-2:] or self.rng.random() < 0.4]
        results += self.numbers + self.rounded
        lines = [*self.lines, (0, f"return ({''.join(f'{name}, ' for name in results)})", "")]
        body = "".join(f"{'    ' * (1 + depth)}{text}\n" for depth, text, _ in lines)
        return f"def f({', '.join(self.parameters)}):\n{body}", results

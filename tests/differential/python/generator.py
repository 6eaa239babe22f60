"""Random Python functions as text. Subscripts are in bounds by construction, for all sizes from 0."""

import itertools
from dataclasses import dataclass, replace

# Each array's dimensions, by the name of their size. `pick` holds subscripts from -n to n - 1, and is only
# read.
ARRAYS = {"A": "nm", "B": "nm", "C": "nm", "x": "n", "y": "n", "u": "m", "v": "m"}
SWAPS = ("AB", "BC", "xy", "uv")
# The slices of one group have the same length, whatever the size.
SLICES = (
    (":", "::-1", "0:"),
    ("1:", ":-1", ":0:-1", "-2::-1"),
    ("1:-1", "2:", ":-2"),
    ("::2", "::-2"),
    ("1::2", ":-1:2"),
    (":3", "-3:"),
)


@dataclass(frozen=True)
class Scope:
    """`counters` has a name and a size for each variable that lies in `range(size)`.

    In a nest that is meant to be parallel, only the element `owned` is written.
    """

    counters: tuple = ()
    readable: tuple = ("s",)
    writable: tuple = ("s",)
    owned: str | None = None
    depth: int = 0

    def with_scalar(self, name):
        return replace(self, readable=(*self.readable, name), writable=(*self.writable, name))

    def over(self, size):
        return [name for name, own in self.counters if own == size]


def indented(lines):
    return [f"    {line}" for line in lines]


class Generator:
    def __init__(self, rng):
        self.rng = rng
        self.dtype = rng.choice(["float64", "float64", "float32", "int64", "int32"])
        self.whole = self.dtype.startswith("int")
        self._kept = []  # loop variables that are returned
        self._numbers = itertools.count()

    def function(self):
        kinds = {self._parallel: 5, self._tangle: 4, self._slices: 3, self._time_steps: 2}
        body = [line for _ in range(self.rng.choice([1, 1, 2])) for line in self._one_of(kinds)(Scope())]
        start = ["n, m = A.shape", "s = T(1)", "where = -1", *(f"{name} = -7" for name in self._kept)]
        end = f"return s, {' + 100 * '.join(['where', *self._kept])}, A"
        head = ["import numpy as np", f"T = np.{self.dtype}", f"def f({', '.join(ARRAYS)}, pick, k):"]
        return "\n".join([*head, *indented([*start, *body, end]), ""])

    # Nests

    def _parallel(self, scope):
        array = self.rng.choice(list(ARRAYS))

        def nest(inner, sizes):
            if sizes:
                return self._loop(inner, sizes[0], lambda deeper: nest(deeper, sizes[1:]), reads_not=array)
            owned = f"{array}[{', '.join(inner.over(size)[-1] for size in ARRAYS[array])}]"
            return self._block(replace(inner, owned=owned, writable=()), ("continue",))

        return nest(scope, self.rng.sample(ARRAYS[array], len(ARRAYS[array])))

    def _tangle(self, scope):
        """Anything may depend on anything."""
        jumps = ("continue", "break", "return")
        return self._loop(scope, self.rng.choice("nm"), lambda inner: self._block(inner, jumps))

    def _time_steps(self, scope):
        first, second = self.rng.choice(SWAPS)
        body = self.rng.choice([self._parallel, self._slices])(scope)
        body.append(f"{first}, {second} = {second}, {first}")
        name = self._name("t")
        if self._chance(0.6):
            return [f"for {name} in range({self.rng.choice(['3', 'k'])}):", *indented(body)]
        return [f"{name} = 0", f"while {name} < k:", *indented([*body, f"{name} += 1"])]

    def _loop(self, scope, size, make_body, reads_not=None):
        rng, name, item = self.rng, self._name("i"), self._name("e")
        ranges = [size] * 4 + [f"1, {size} - 1", f"{size} - 1, -1, -1", f"1, {size}, 2", f"0, {size}, k + 1"]
        ranges += [f"{size} - 1, 0, -3", f"k, {size}"]
        for outer in scope.over(size):
            ranges += [outer, f"{outer} + 1, {size}"]
        for outer in scope.over("n"):
            ranges += [f"min(abs(pick[{outer}]), {size})", f"pick[{outer}] % 3, {size}"]
        vectors = [array for array, sizes in ARRAYS.items() if sizes == size and array != reads_not]
        inner = replace(scope, counters=(*scope.counters, (name, size)), depth=scope.depth + 1)
        if self._chance(0.75):
            items = f"range({rng.choice(ranges)})"
            head = f"for {name} in {f'reversed({items})' if self._chance(0.15) else items}:"
        else:
            vector = rng.choice(vectors)
            vector = rng.choice([vector, f"{vector}[1:]", f"reversed({vector})", f"{vector}[::2]"])
            items = rng.choice([f"enumerate({vector})", f"zip(range({rng.choice(ranges)}), {vector})"])
            head = f"for {name}, {item} in {items}:"
            inner = replace(inner, readable=(*inner.readable, item))
        if self._chance(0.2):
            self._kept.append(name)
        return [head, *indented(make_body(inner))]

    # Statements: each maker returns some lines, and the scope that follows them.

    def _block(self, scope, jumps, nested=False):
        makers = {
            self._private: 3,
            self._update: 3 if scope.writable else 0,
            self._guarded: 0 if nested else 3,
            self._jump: 3,
            self._inner_loop: 4 if scope.depth < (3 if scope.owned else 2) else 0,
            self._while: 0 if nested else 1,
            self._live_out: 1,
            self._exchange: 0 if scope.owned else 2,
            self._row: 2 if scope.over("n") and not scope.owned else 0,
            self._local_array: 0 if nested else 0.7,
        }
        lines, before = [], scope
        for _ in range(self.rng.randint(0, 1 if nested else 2)):
            more, scope = self._one_of(makers)(scope, jumps)
            lines += more
        # The last statement uses what the block assigned, or most of the block would be dead code.
        value = " + ".join([self._value(scope), *scope.readable[len(before.readable) :]])
        target = scope.owned or self._element(scope)
        return [*lines, f"{target} {self.rng.choice(['=', '=', '+=', '-='])} {self._damped(value)}"]

    def _private(self, scope, jumps):
        names = self._name("t"), self._name("t")
        if self._chance(0.6):
            return [f"{names[0]} = {self._value(scope)}"], scope.with_scalar(names[0])
        lines = [f"{', '.join(names)} = {self._value(scope, 1)}, {self._value(scope, 1)}"]
        lines += [f"if {self._condition(scope)}:", f"    {', '.join(names)} = {names[1]}, {'-'.join(names)}"]
        return lines, scope.with_scalar(names[0]).with_scalar(names[1])

    def _update(self, scope, jumps):
        name = self.rng.choice(scope.writable)
        return [f"{name} = {self._damped(name)} + {self._value(scope, 1)}"], scope

    def _live_out(self, scope, jumps):
        store = f"where = {self.rng.choice(scope.counters)[0]}"
        return self.rng.choice([[store], [f"if {self._condition(scope)}:", f"    {store}"]]), scope

    def _guarded(self, scope, jumps):
        lines = [f"if {self._condition(scope)}:", *indented(self._block(scope, jumps, nested=True))]
        if self._chance(0.4):
            lines += ["else:", *indented(self._block(scope, jumps, nested=True))]
        return lines, scope

    def _jump(self, scope, jumps):
        jump, condition = self.rng.choice(jumps), self._condition(scope)
        if jump == "return":
            jump, condition = f"return s, {scope.counters[-1][0]}, B", f"{self._element(scope)} > 1.8"
        return [f"if {condition}:", f"    {jump}"], scope

    def _inner_loop(self, scope, jumps):
        name, size = self._name("t"), self.rng.choice("nm")
        jumps = ("break", "break", *jumps)

        def body(inner):
            if not scope.owned and self._chance(0.6):
                return self._block(inner, jumps, nested=True)
            jump = self._jump(inner, jumps)[0] if self._chance(0.4) else []
            return [*jump, f"{name} += {self._value(inner, 1)}"]

        lines = [f"{name} = T(0)", *self._loop(scope, size, body)]
        if self._chance(0.3):
            lines += ["else:", f"    {name} -= 1"]
        return lines, scope.with_scalar(name)

    def _while(self, scope, jumps):
        value, trips = self._name("t"), self._name("c")
        body = [f"{trips} += 1", *self._jump(scope, ("break", "continue"))[0], f"{value} = {value} * 2 + 1"]
        lines = [f"{value}, {trips} = {self._element(scope)}, 0", f"while abs({value}) < 6 and {trips} < 4:"]
        lines += indented(body) + ["else:", f"    {value} += {trips}"] * self._chance(0.5)
        return lines, scope.with_scalar(value)

    def _exchange(self, scope, jumps):
        first, second = self._element(scope), self._element(scope)
        return [f"{first}, {second} = {second}, {first} + 1"], scope

    def _row(self, scope, jumps):
        if self._chance(0.6):
            return self._slices(scope, self.rng.choice(["m", "m", "n"])), scope
        row, item = self._name("r"), self._name("e")
        lines = [f"{row} = {self._view(scope, 'm', [self.rng.choice(SLICES)])}", f"for {item} in {row}:"]
        return [*lines, f"    s = {self._damped('s')} + {item}", f"{row} += 1"], scope

    def _local_array(self, scope, jumps):
        array, name, counter = self._name("L"), self._name("t"), self.rng.choice(scope.counters)[0]
        lines = [f"{array} = np.{self.rng.choice(['zeros', 'ones'])}(3, T)"]
        lines += [f"{array}[{counter} % 3] += {self._value(scope, 1)}", f"{name} = {array}[0] - {array}[-1]"]
        return lines, scope.with_scalar(name)

    def _slices(self, scope, sizes=None):
        rng = self.rng
        sizes = sizes or rng.choice(["nm", "nm", "n", "m"])
        groups = [rng.choice([SLICES[0], *SLICES]) for _ in sizes]
        operands = [self._view(scope, sizes, groups) for _ in range(rng.randint(1, 3))]
        if sizes == "nm" and self._chance(0.5):
            column = f"{self._view(scope, 'n', groups[:1])}[:, None]"
            operands.append(rng.choice([column, self._view(scope, "m", groups[1:])]))
        value = rng.choice([" + ", " - "]).join(operands)
        value = rng.choice([value, self._damped(value), f"np.maximum({value}, s)", "s"])
        return [f"{self._view(scope, sizes, groups)} {rng.choice(['=', '=', '+=', '-='])} {value}"]

    # Expressions

    def _view(self, scope, sizes, groups):
        slices = {size: self.rng.choice(group) for size, group in zip(sizes, groups, strict=True)}
        fitting = [
            array
            for array, own in ARRAYS.items()
            if set(sizes) <= set(own) and all(size in sizes or scope.over(size) for size in own)
        ]
        array = self.rng.choice(fitting)
        keys = [slices.get(size) or self._subscript(scope, size) for size in ARRAYS[array]]
        return f"{array}[{', '.join(keys)}]"

    def _subscript(self, scope, size):
        i = self.rng.choice(scope.over(size))
        forms = [f"{i} - 1", f"-1 - {i}", f"{i} - {size}", f"({i} + k) % {size}", f"{i} // 2", "0", "-1"]
        forms += [f"min({i} + 1, {size} - 1)", f"pick[{i}]" if size == "n" else f"{i} * {i} % m"]
        return self.rng.choice(forms) if self._chance(0.35) else i

    def _element(self, scope):
        """Outside an owned element, the output of a parallel nest is left alone."""
        output = scope.owned and scope.owned[0]
        array = self.rng.choice([a for a, own in ARRAYS.items() if a != output and all(map(scope.over, own))])
        keys = [self._subscript(scope, size) for size in ARRAYS[array]]
        plain = f"{array}[{', '.join(keys)}]"
        return self.rng.choice(
            [plain, plain, f"{array}[{']['.join(keys)}]", f"{array}.T[{', '.join(keys[::-1])}]"]
        )

    def _value(self, scope, depth=2):
        rng = self.rng
        if depth == 0:
            return rng.choice(scope.readable) if self._chance(0.25) else self._element(scope)
        left, right = self._value(scope, depth - 1), self._value(scope, rng.randrange(depth))
        return rng.choice(
            [
                f"({left} {rng.choice('+-')} {right})",
                f"({rng.choice([2, -3] if self.whole else [0.3, -0.7])} * {left} + {right})",
                f"({left} + {rng.choice(scope.counters)[0]})",
                f"{rng.choice(['min', 'max'])}({left}, {right})",
                f"({left} if {self._condition(scope)} else {right})",
                f"({left} {rng.choice(['//', '%'])} {rng.choice([3, -2])} - {right})",
            ]
        )

    def _damped(self, value):
        return f"({value}) % 101" if self.whole else f"({value}) / 3"

    def _condition(self, scope, compound=True):
        rng = self.rng
        if compound and self._chance(0.2):
            return rng.choice([" and ", " or ", " and not "]).join(
                self._condition(scope, False) for _ in "ab"
            )
        order = rng.choice(["<", "<=", ">", ">="])
        (one, size), (other, _) = rng.choice(scope.counters), rng.choice(scope.counters)
        return rng.choice(
            [
                f"{self._element(scope)} {order} {rng.choice([0, 1, self._element(scope)])}",
                f"-1 < {self._element(scope)} <= 1",
                f"{one} {rng.choice([order, '==', '!='])} {rng.choice([other, 'k', 2])}",
                f"({one} - {rng.choice([other, 3])}) % {rng.randint(2, 4)} == 1",
                f"{one} {order} {size} // 2",
            ]
        )

    def _one_of(self, weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def _name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def _chance(self, probability):
        return self.rng.random() < probability

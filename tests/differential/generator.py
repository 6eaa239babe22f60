"""Random functions. Chance alone seldom makes a parallel nest, so most are built to be one."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from .accesses import Array, Arrays, Counter, Dimension, plus
from .tree import (
    SIZES,
    Advance,
    Assign,
    Binary,
    Call,
    Cast,
    Declare,
    Element,
    For,
    Function,
    If,
    Jump,
    Point,
    Return,
    Select,
    Switch,
    While,
)

MAX_DEPTH = 3


@dataclass(frozen=True)
class Scope:
    """What a statement may use.

    In a nest that is meant to be parallel, `owned` is this iteration's element of the array `output`. No
    other element of it is touched, and no other parameter is written.
    """

    counters: tuple = ()
    readable: tuple = ("alpha",)
    writable: tuple = ()
    local_arrays: tuple = ()
    output: Array | None = None
    owned: Element | None = None
    jumps: tuple = ()

    def with_scalar(self, name):
        return replace(self, readable=(*self.readable, name), writable=(*self.writable, name))


class Generator:
    """Builds one function. `loops` lists the sizes around each loop's body, for an estimate of the work."""

    def __init__(self, rng):
        self.rng = rng
        self.types = rng.choice([["double"], ["double"], ["float"], ["int"], ["double", "float", "int"]])
        self.arrays = Arrays(rng, self.types)
        self.loops = []
        self._outer = []  # scalars and counters declared at the top, all of which reach the result
        self._numbers = itertools.count()

    def function(self):
        body = []
        for _ in range(self.rng.choice([1, 1, 2, 2, 3])):
            scope = Scope(readable=("alpha", *(declared.name for declared in self._outer)))
            kinds = [self._parallel, self._wavefront, self._time_steps, self._tangle]
            body.append(self.rng.choices(kinds, [8, 3, 2, 5])[0](scope))
        if self._chance(0.06):
            body.append(self._stray())
        if self._chance(0.1):
            body.insert(self.rng.randint(0, len(body)), self._search(Scope()))
        result = None
        for declared in self._outer:
            name = declared.name
            result = name if result is None else Binary("+", Binary("*", result, 0.75), name)
        arrays = tuple(array.declaration for array in (*self.arrays.data, *self.arrays.tables.values()))
        return Function(arrays, (*self._outer, *body), result)

    # Nests

    def _parallel(self, scope):
        depth = self.rng.choice([1, 2, 2])

        def body(inner):
            owners = self.rng.sample(inner.counters[-depth:], depth)
            output = self.arrays.spanning(owners)
            owned = self.arrays.shifted(output, owners)
            return self._block(replace(inner, output=output, owned=owned, jumps=("continue",)))

        return self._loop(scope, body if depth == 1 else lambda inner: (self._loop(inner, body),))

    def _wavefront(self, scope):
        def body(inner):
            owners = inner.counters[-2:]
            output = self.arrays.spanning(owners)

            def near(*shifts):
                return output.at([plus(c.name, shift) for c, shift in zip(owners, shifts, strict=True)])

            shifts = [(-1, 0), (0, -1), (self.rng.randint(-1, 1), self.rng.randint(-1, 1))]
            total = self._value(replace(inner, output=output, owned=near(0, 0)), 1)
            for shift in shifts:
                total = Binary(self.rng.choice("++-"), total, near(*shift))
            return (Assign(near(0, 0), "=", Binary("/", total, 3)),)

        def plane(outer):
            return self._loop(outer, lambda inner: (self._loop(inner, body, margin=1),), margin=1)

        return self._loop(scope, lambda inner: (plane(inner),)) if self._chance(0.25) else plane(scope)

    def _time_steps(self, scope):
        return self._loop(scope, lambda inner: (self._parallel(inner), self._parallel(inner)))

    def _tangle(self, scope):
        """Anything may depend on anything."""
        if self._chance(0.5):
            scope = scope.with_scalar(self._declare_outside("s", self.rng.choice(self.types), 1))
        return self._loop(
            scope, lambda inner: self._block(replace(inner, jumps=("continue", "break", "return", "return")))
        )

    def _search(self, scope):
        """Returns from inside a nest, some way into it."""

        def body(inner):
            inner = replace(inner, jumps=("return",))
            return (*self._store(inner)[0], *self._jump(inner)[0])

        return self._loop(scope, body if self._chance(0.5) else lambda inner: (self._loop(inner, body),))

    def _stray(self):
        """Goes out of bounds, but only at large sizes, and stores what it loaded."""
        size, name = self.rng.choice(SIZES), self._name("i")
        source, target = (self.arrays.add((Dimension(size),)) for _ in range(2))
        index = self.arrays.table(size).at([name])
        subscript = self.rng.choice([plus(name, 1), plus(name, -31), Binary("+", index, name)])
        copy = If(Binary(">=", name, 30), (Assign(target.at([name]), "+=", source.at([subscript])),))
        return For(name, True, 0, Binary("<", name, size), 1, (copy,))

    def _loop(self, scope, make_body, margin=0):
        rng = self.rng
        unused = [size for size in SIZES if all(size != counter.size for counter in scope.counters)]
        size = rng.choice(unused if self._chance(0.8) else SIZES)
        low, slack = (max(margin, rng.choice([0, 0, 0, 1, 2])) for _ in range(2))
        first, end = low, plus(size, -slack)
        if scope.counters and self._chance(0.25):
            outer = rng.choice(scope.counters)
            size, gap = outer.size, rng.randint(0, 1)
            if self._chance(0.5) and outer.low + gap >= margin:
                first, end, low = plus(outer.name, gap), plus(size, -slack), outer.low + gap
            else:
                gap = gap if outer.slack >= margin else 0
                end, slack = plus(outer.name, gap), outer.slack + 1 - gap
        # `!=` ends a loop only if the counter is sure to meet the bound.
        meets = (first == 0 and (end == size or isinstance(end, str))) or (
            isinstance(first, str) and end == size
        )
        step = rng.choice([1] * 8 + [-1, -1, -1, 2, 2, 3, -2, -3])
        tests = [("<", end), ("<=", plus(end, -1))] if step > 0 else [(">", plus(first, -1)), (">=", first)]
        op, bound = (
            ("!=", tests[0][1]) if meets and abs(step) == 1 and self._chance(0.4) else rng.choice(tests)
        )

        start, declares = first if step > 0 else plus(end, -1), self._chance(0.88)
        name = self._name("i") if declares else self._declare_outside("i", "int", -7)
        if step > 1 and self._chance(0.5):
            outer_names = [counter.name for counter in scope.counters]
            step = plus(rng.choice([name, Binary("%", name, 3), *outer_names, rng.choice(SIZES)]), 1)
        counters = (*scope.counters, Counter(name, size, low, slack))
        self.loops.append([counter.size for counter in counters])
        body = make_body(replace(scope, counters=counters))
        return For(name, declares, start, Binary(op, name, bound), step, body)

    # Statements: each maker returns some, and the scope that follows them.

    def _block(self, scope, nested=False):
        room = len(scope.counters) < MAX_DEPTH
        weights = {
            self._store: 2,
            self._private: 3,
            self._live_out: 1,
            self._update: 4 if scope.writable else 0,
            self._guarded: 0 if nested else 4,
            self._jump: 4 if "break" in scope.jumps else 1,
            self._inner_loop: (4 if scope.owned else 14) if room else 0,
            self._local_array: 0 if nested else 1.2,
            self._while: 0 if nested else 1.5,
            self._switch: 0 if nested else 1.2,
            self._walk: 1.2 if room and not nested else 0,
        }
        body = []
        before = scope
        for _ in range(self.rng.randint(0, 1) if nested else self.rng.randint(1, 3)):
            statements, scope = self.rng.choices(list(weights), list(weights.values()))[0](scope)
            body += statements
        # The last statement uses what the block declared, or most of the block would be dead code.
        value = self._value(scope)
        for name in scope.readable[len(before.readable) :]:
            value = Binary("+", value, name)
        for array in scope.local_arrays[len(before.local_arrays) :]:
            value = Binary("-", value, self.arrays.anywhere(array, scope.counters))
        return (*body, self._assign(self._destination(scope), value))

    def _store(self, scope):
        target = self._destination(scope)
        if scope.local_arrays and self._chance(0.5):
            target = self.arrays.anywhere(self.rng.choice(scope.local_arrays), scope.counters)
        return [self._assign(target, self._value(scope))], scope

    def _private(self, scope):
        name = self._name("t")
        return [Declare(self.rng.choice(self.types), name, self._value(scope))], scope.with_scalar(name)

    def _live_out(self, scope):
        name = self._declare_outside("s", self.rng.choice(self.types), 2)
        return [Assign(name, "=", self._value(scope))], scope.with_scalar(name)

    def _update(self, scope):
        name = self.rng.choice(scope.writable)
        return [Assign(name, "=", Binary("+", Binary("/", name, 2), self._value(scope, 1)))], scope

    def _guarded(self, scope):
        otherwise = self._block(scope, nested=True) if self._chance(0.4) else ()
        return [If(self._condition(scope), self._block(scope, nested=True), otherwise)], scope

    def _jump(self, scope):
        keyword, condition = self.rng.choice(scope.jumps), self._condition(scope)
        if keyword == "return":
            late = Binary(">", scope.counters[0].name, 2)
            return [If(Binary("&&", late, condition), (Return(),))], scope
        return [If(condition, (Jump(keyword),))], scope

    def _switch(self, scope):
        rng = self.rng
        selector = Cast("int", self._load(scope)) if self._chance(0.5) else rng.choice(scope.counters).name
        cases = []
        for label in rng.sample([-1, 0, 1, 2, None], rng.randint(2, 3)):
            ending = rng.choice([(Jump("break"),), (Jump("break"),), (Jump("continue"),), ()])
            cases.append((label, (self._assign(self._destination(scope), self._value(scope, 1)), *ending)))
        return [Switch(Binary("%", selector, 3), tuple(cases))], scope

    def _walk(self, scope):
        """A pointer runs along a row, in either direction, perhaps resting on the way."""
        rng = self.rng
        outer = rng.sample(scope.counters, rng.randint(0, 1))
        counter, pointer, total = (
            Counter(self._name("i"), rng.choice(SIZES)),
            self._name("p"),
            self._name("t"),
        )
        array = self.arrays.spanning([*outer, counter], avoid=[scope.output])
        step = rng.choice([1, 1, -1])
        first = array.at([*(c.name for c in outer), 0 if step > 0 else plus(counter.size, -1)])
        here, advance = Element(pointer, (0,)), Advance(pointer, step)
        body = [Assign(total, "=", Binary("+", Binary("/", total, 2), here))]
        body += [self._assign(here, total)] if not scope.owned and self._chance(0.5) else []
        body.append(If(Binary("<", here, 1), (advance,)) if self._chance(0.25) else advance)
        loop = For(counter.name, True, 0, Binary("<", counter.name, counter.size), 1, tuple(body))
        self.loops.append([*(c.size for c in scope.counters), counter.size])
        walk = If(Binary(">", counter.size, 0), (Point(array.type, pointer, first), loop))
        return [Declare(array.type, total, 0), walk], scope.with_scalar(total)

    def _inner_loop(self, scope):
        def body(inner):
            return self._block(replace(inner, jumps=("continue", "break", "break")), nested=self._chance(0.6))

        if self._chance(0.6 if scope.owned else 0.15):
            name = self._name("t")
            loop = self._loop(scope, lambda inner: (Assign(name, "+=", self._value(inner)),))
            statements, scope = [Declare(self.rng.choice(self.types), name, 0), loop], scope.with_scalar(name)
        else:
            loop = self._loop(scope, body)
            statements = [loop]
        return statements, scope if loop.declares else replace(
            scope, readable=(*scope.readable, loop.counter)
        )

    def _local_array(self, scope):
        """Filled at once, since C leaves it undefined; padded, since C has no empty arrays."""
        array_type, name = self.rng.choice(self.types), self._name("L")
        if len(scope.counters) < MAX_DEPTH and self._chance(0.6):
            size, counter = self.rng.choice([scope.counters[-1].size, *SIZES]), self._name("i")
            array = Array(array_type, name, (Dimension(size, pad=1),))
            value = self._value(replace(scope, counters=(*scope.counters, Counter(counter, size))))
            fill = [
                For(
                    counter,
                    True,
                    0,
                    Binary("<", counter, size),
                    1,
                    (Assign(array.at([counter]), "=", value),),
                ),
                Assign(array.at([size]), "=", 1),
            ]
            self.loops.append([*(outer.size for outer in scope.counters), size])
        else:
            array = Array(array_type, name, (Dimension(None, pad=self.rng.randint(2, 3)),))
            fill = [Assign(array.at([k]), "=", self._value(scope, 1)) for k in range(array.dimensions[0].pad)]
        return [array.declaration, *fill], replace(scope, local_arrays=(*scope.local_arrays, array))

    def _while(self, scope):
        value, trips = self._name("t"), self._name("t")
        condition = Binary("&&", Binary("<", Binary("*", value, value), 30), Binary("<", trips, 4))
        body = (Assign(value, "=", plus(Binary("*", value, 2), 1)), Assign(trips, "+=", 1))
        start = Declare(self.rng.choice(self.types), value, self._load(scope))
        after = replace(scope, readable=(*scope.readable, value, trips))
        return [start, Declare("int", trips, 0), While(condition, body, do=self._chance(0.5))], after

    def _destination(self, scope):
        return scope.owned or self._element(scope)

    def _assign(self, target, value):
        # Dividing keeps most recurrences from growing; a function that overflows anyway is drawn again.
        value = (
            Binary("%", value, 101) if self.types == ["int"] else Binary("/", value, self.rng.choice([3, 4]))
        )
        return Assign(target, self.rng.choice(["=", "=", "+=", "-="]), value)

    # Expressions

    def _value(self, scope, depth=2):
        rng = self.rng
        if depth == 0:
            names = [*scope.readable[1:], rng.choice(scope.counters).name]
            return rng.choice(names) if self._chance(0.25) else self._load(scope)
        left, right = self._value(scope, depth - 1), self._value(scope, rng.randrange(depth))
        whole = self.types == ["int"]
        kinds = ["sum", "scaled", "product", "quotient", "select", "convert"]
        match rng.choices(kinds, [5, 5, 2, 1, 2, 1])[0]:
            case "sum":
                return Binary(rng.choice("+-"), left, right)
            case "scaled":
                factor = rng.choice([2, -3] if whole else [0.3, -0.7, np.float32(0.6), "alpha"])
                return Binary("+", Binary("*", factor, left), right)
            case "product":
                return Binary("*", left, self._load(scope))
            case "quotient":
                divisor = self._load(scope)
                return Binary("/", left, plus(Binary("*", divisor, divisor), 1))
            case "select":
                return Select(self._condition(scope), left, right)
        if whole:
            return Cast("int", Binary("*", "alpha", left))
        root = Call("sqrt", Call("fabs", left))
        return rng.choice([root, Cast("float", left), Binary("-", left, Cast("int", right))])

    def _load(self, scope):
        if scope.local_arrays and self._chance(0.3):
            return self.arrays.anywhere(self.rng.choice(scope.local_arrays), scope.counters)
        return scope.owned if scope.owned and self._chance(0.15) else self._element(scope)

    def _element(self, scope):
        old = [a for a in self.arrays.data if a != scope.output and a.reachable(scope.counters)]
        if old and self._chance(0.7):
            return self.arrays.anywhere(self.rng.choice(old), scope.counters)
        counters = self.rng.sample(scope.counters, min(len(scope.counters), self.rng.choice([1, 2, 2])))
        return self.arrays.anywhere(self.arrays.spanning(counters, avoid=[scope.output]), scope.counters)

    def _condition(self, scope, compound=True):
        rng = self.rng
        if compound and self._chance(0.25):
            return Binary(rng.choice(["&&", "||"]), *(self._condition(scope, False) for _ in range(2)))
        order = rng.choice(["<", "<=", ">", ">="])
        if self._chance(0.35):
            return Binary(order, self._load(scope), rng.choice([0, 1, self._load(scope)]))
        one = rng.choice(scope.counters)
        other = rng.choice([*(c.name for c in scope.counters if c != one), rng.randint(1, 4)])
        # A difference can be negative, where C's `/` and `%` part from the floor.
        mixed = Binary(rng.choice("+-"), one.name, other)
        return rng.choice(
            [
                Binary(rng.choice([order, "==", "!="]), one.name, other),
                Binary(order, Binary("*", 2, one.name), one.size),
                Binary(order, mixed, Binary("/", one.size, 2)),
                Binary(rng.choice(["==", "!="]), Binary("%", mixed, rng.randint(2, 4)), rng.randint(0, 1)),
                Binary(order, Binary("/", mixed, rng.randint(2, 3)), rng.randint(-1, 3)),
            ]
        )

    def _declare_outside(self, prefix, type_, value):
        self._outer.append(Declare(type_, self._name(prefix), value))
        return self._outer[-1].name

    def _name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def _chance(self, probability):
        return self.rng.random() < probability

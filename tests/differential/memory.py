"""Random whole programs with structs, heap memory and `goto` print what gcc's build prints.

Every subscript is in bounds and all memory is set before it is read, so any difference is our fault.
"""

import itertools
import random
from dataclasses import dataclass

from tests.oracle import assert_prints_like_gcc, is_parallel

NUMBERS = ("double", "float", "int", "long", "unsigned char", "short")
ROWS = ("row", "ragged", "spaced")
PRELUDE = """#include <stdio.h>
#include <stdlib.h>
#include <string.h>
typedef union { float real; unsigned bits; unsigned char bytes[4]; } pun;
typedef struct { int length; double *data; } span;
static double get(span s, int k) { return k < s.length ? s.data[k] : -1; }
static void *grab(size_t count, size_t size) { void *p = calloc(count, size); if (!p) exit(1); return p; }
static void swap(double **a, double **b) { double *kept = *a; *a = *b; *b = kept; }
"""


@dataclass(frozen=True)
class Array:
    """Something that takes a subscript below `n`. Only a `plain` one is a pointer that may be changed."""

    name: str
    type: str
    plain: bool = False


class Writer:
    def __init__(self, seed):
        self.rng, self.names = random.Random(seed), itertools.count()
        # The numbers in each type, as the text that leads to one, with `#` for a subscript below 2.
        self.leaves = {name: [("", name)] for name in NUMBERS} | {"pun": [(".real", "float")]}
        self.ragged, self.scratches = [], ["*spare"]
        self.top, self.arrays, self.counters, self.targets = [], [], [], []

    def fresh(self, stem):
        return f"{stem}{next(self.names)}"

    def struct(self):
        name, members, leaves = self.fresh("type"), [], []
        for _ in range(self.rng.randint(1, 3)):
            type, member, is_array = (
                self.rng.choice(list(self.leaves)),
                self.fresh("m"),
                self.rng.random() < 0.25,
            )
            members.append(f"{type} {member}{'[2]' * is_array};")
            leaves += [(f".{member}{'[#]' * is_array}{rest}", number) for rest, number in self.leaves[type]]
        self.leaves[name] = leaves
        rest, _ = self.rng.choice(leaves)
        self.top += [
            f"typedef struct {{ {' '.join(members)} }} {name};",
            f"static {name} bumped_{name}({name} v, int by) {{ v{rest.replace('#', 'by & 1')} += by; return v; }}",
        ]
        return name

    def declare(self, type):
        name, how = self.fresh("a"), self.rng.choice(["local", "global", "calloc", "malloc", "grab", *ROWS])
        self.arrays.append(
            Array(f"{name}[1]" if how in ROWS else name, type, how in ("calloc", "malloc", "grab"))
        )
        how = "row" if how == "ragged" and type != "double" else how
        self.ragged += [f"{name}[1]"] if how == "ragged" else []
        self.top += [f"{type} {name}[40];"] if how == "global" else []
        return {
            "local": f"{type} {name}[40] = {{0}};",
            "global": "",
            "calloc": f"{type} *{name} = calloc(n, sizeof({type}));",
            "malloc": f"{type} *{name} = ({type} *)malloc(n * sizeof *{name}); memset({name}, 0, sizeof({type}) * n);",
            "grab": f"{type} *{name}; {name} = grab(n, sizeof({type}));",
            "ragged": f"{type} *{name}[3]; for (int r = 0; r < 3; r++) {name}[r] = calloc(n + 9 * r, sizeof({type}));",
            "spaced": f"{type} *{name}[3], *{name}_all = grab(3 * n, sizeof({type})); for (int r = 0; r < 3; r++) {name}[r] = {name}_all + r * n;",
            "row": f"{type} *{name}[3]; for (int r = 0; r < 3; r++) {name}[r] = calloc(n, sizeof({type}));",
        }[how]

    def subscript(self):
        i = self.rng.choice(self.counters or ["3"])
        return self.rng.choice([i] * 6 + [f"n - 1 - {i}", f"({i} + 1) % n", f"{i} / 2", "2"])

    def element(self, array):
        at = self.subscript()
        return self.rng.choice([f"{array.name}[{at}]"] * 3 + [f"(*({array.name} + ({at})))"])

    def number(self):
        array = self.rng.choice(self.arrays)
        rest, type = self.rng.choice(self.leaves[array.type])
        return self.element(array) + rest.replace(
            "#", self.rng.choice(["0", "1", f"({self.subscript()}) % 2"])
        ), type

    def value(self, whole):
        """An expression, which is an integer if it must be `whole`. No float grows without bound."""
        terms = []
        for _ in range(self.rng.randint(1, 2)):
            text, type = self.number()
            if text.endswith(".real") and whole:
                text = text.removesuffix("real") + self.rng.choice(["bits", "bytes[2]"])
            elif type in ("double", "float"):
                text = f"({text} > 1)" if whole else f"{text} / 4"
            terms.append(text)
        return " + ".join([*terms, self.rng.choice([*self.counters, "1", "7"])])

    def test(self):
        return f"({self.value(whole=True)}) % {self.rng.randint(2, 5)} == 0"

    def pair(self):
        first = self.rng.choice(self.arrays)
        return first, self.rng.choice([each for each in self.arrays if each.type == first.type])

    def assignment(self):
        target, type = self.number()
        return f"{target} {self.rng.choice(['=', '+=', '-='])} {self.value(type not in ('double', 'float'))};"

    def copy(self):
        a, b = self.pair()
        source = self.element(b)
        if a.type.startswith("type") and self.rng.random() < 0.5:
            source = f"bumped_{a.type}({source}, {self.subscript()})"
        if self.rng.random() < 0.5:
            return f"{self.element(a)} = {source};"
        return f"{{ {a.type} kept = {source}, *to = &{self.element(a)}; {self.assignment()} *to = kept; }}"

    def chosen(self):
        (a, b), name = self.pair(), self.fresh("p")
        if any(each.name in self.ragged for each in (a, b)):
            return self.assignment()
        start = f"{a.type} *{name} = {self.test()} ? {a.name} : {self.rng.choice([b.name, 'NULL'])};"
        self.arrays.append(Array(name, a.type))
        body = self.block(1)
        self.arrays.pop()
        return f"{{ {start} if ({name}) {body} }}"

    def scratch(self):
        name, target = self.fresh("t"), self.element(self.arrays[0])
        fill = f"for (int k = 0; k < 5; k++) {name}[k] = k + {self.value(whole=False)};"
        read = f"get((span){{4, {name}}}, ({self.subscript()}) % 6)"
        self.scratches.append(f"*{name}")
        return f"{{ {self.rng.choice(['double *', ''])}{name} = malloc(5 * sizeof(double)); {fill} {target} = {read}; free({name}); }}"

    def bytes(self):
        (a, b), count = self.pair(), self.rng.choice(["(n - 3)", "2", "(n / 2)"])
        if self.rng.random() < 0.3:
            return f"memset({a.name} + 1, {self.rng.choice([0, 1])}, {count} * sizeof({a.type}));"
        ends = (f"{each.name} + {self.rng.randint(0, 3)}" for each in (a, b))
        return f"memmove({', '.join(ends)}, {count} * sizeof({a.type}));"

    def move(self):
        """Change where a pointer points, unless another may be pointing there."""
        a, b = self.pair()
        if not (a.plain and b.plain) or self.arrays[-1].name.startswith("p"):
            return self.assignment()
        copy = f"{a.type} *new = malloc(n * sizeof *new); memcpy(new, {b.name}, n * sizeof *new);"
        swap = f"{{ {a.type} *kept = {a.name}; {a.name} = {b.name}; {b.name} = kept; }}"
        return self.rng.choice(
            [
                f"swap(&{a.name}, &{b.name});" if a.type == "double" else swap,
                f"{{ {copy} free({a.name}); {a.name} = new; }}",
                f"{a.name} = realloc({a.name}, (n + 2) * sizeof({a.type}));",
            ]
        )

    def loop(self):
        if len(self.counters) > 1:
            return self.assignment()
        self.counters.append(i := self.fresh("i"))
        body = self.block(self.rng.randint(1, 2))
        self.counters.pop()
        return f"for (int {i} = 0; {i} < n; {i}++) {body}"

    def jump(self):
        if not self.targets:
            return self.assignment()
        return f"if (fuel > 0 && {self.test()}) {{ fuel--; goto {self.rng.choice(self.targets)}; }}"

    def show(self):
        return f'printf("%.17g ", (double)({self.value(whole=False)}));'

    def block(self, count):
        """Some statements. A jump within them may go to any of their labels, forward or back."""
        labels = {k: self.fresh("label") for k in range(count + 1) if self.rng.random() < self.labelled}
        self.targets += labels.values()
        inside = bool(self.counters)
        weights = {
            self.assignment: 2 + 6 * inside, self.copy: 3, self.loop: 1 if inside else 10, self.chosen: 0.7,
            self.scratch: 1, self.bytes: 0.2 if inside else 2, self.move: 0.2 if inside else 2,
            self.jump: 3 * bool(self.targets), self.show: 0.1 if inside else 1,
        }  # fmt: skip
        parts = [each() for each in self.rng.choices(list(weights), list(weights.values()), k=count)]
        del self.targets[len(self.targets) - len(labels) :]
        lines = (f"{labels[k]}: {part}" if k in labels else part for k, part in enumerate([*parts, ";"]))
        return "{\n" + "\n".join(lines) + "\n}"

    def program(self):
        self.labelled = self.rng.choice([0, 0.15, 0.4])
        structs = [self.struct() for _ in range(self.rng.randint(1, 2))]
        kinds = ["double", structs[-1], structs[-1], self.rng.choice(["double", "pun", *structs])]
        lines = [f"int n = {self.rng.choice([7, 33, 40])}, fuel = 9;", *map(self.declare, kinds)]
        numbers = [
            f"{a.name}[i]{rest.replace('#', 'k')}" for a in self.arrays for rest, _ in self.leaves[a.type]
        ]
        every = "for (int i = 0; i < n; i++) for (int k = 0; k < 2; k++)"
        lines.append(
            f"{every} {{ {' '.join(f'{x} = i * {c + 2} % 11 + k;' for c, x in enumerate(numbers))} }}"
        )
        lines.append(self.block(self.rng.randint(3, 6)))
        lines.append(
            f'{every} printf("{"%a " * len(numbers)}\\n", {", ".join(f"(double){x}" for x in numbers)});'
        )
        lines += [f"free({a.name});" for a in self.arrays if a.plain]
        return "\n".join(
            [
                PRELUDE,
                *self.top,
                "int main(void) {",
                f"double {', '.join(self.scratches)};",
                *lines,
                "return fuel;",
                "}",
                "",
            ]
        )


def check(seed, targets=("serial", "cpu", "sim")):
    """Raise `AssertionError` at a disagreement. Return whether the simulator ran in parallel."""
    source = Writer(seed).program()
    try:
        run = assert_prints_like_gcc(source, targets)
    except Exception as error:
        raise AssertionError(
            f"seed {seed}: {type(error).__name__}: {str(error)[:400]}\n\n{source}\n"
            f"To repeat it: python -m tests.differential --of memory {seed} {seed}"
        ) from error
    return run.target == "sim" and is_parallel(run)

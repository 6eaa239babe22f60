"""Random nests for a GPU's alternatives, against gcc: rows for teams, short steps, and products in place."""

from . import ordered, tiled


class Writer(ordered.Writer):
    def __init__(self, rng):
        super().__init__(rng)
        # Only integers may be added in any order.
        self.type = rng.choice(["int", "int", "unsigned", "long", "short", self.type])

    def wants_alternatives(self, seed):
        return True

    def total(self, target, term):
        forms = ["{t} += {x};", "if ({x} > {t}) {t} = {x};", "{t} = {x} < {t} ? {x} : {t};", "{t} -= {x};"]
        forms += ["if ({x} == 9) {t} = 1;", "{t} = {t} / 2 + {x};"] if self.rng.random() < 0.3 else []
        return self.rng.choice(forms).format(t=target, x=term)

    def row(self):
        """Passes over one row or column, which hand on scalars, elements and perhaps a private array."""
        rng, flip = self.rng, self.rng.choice([1, 1, -1])
        has_array, lines, known = rng.random() < 0.25, [], [self.cell("x", "i")]

        def at(name, k="k"):
            return self.cell(name, *["i", k][::flip])

        if has_array:
            size = rng.choice(["s", "320"])
            lines.append(f"{self.type} own[{size}]; for (int k = 0; k < m; k++) own[k] = {at('A')} + k;")
        for number in range(rng.randint(1, 3)):
            loop = self.loop("k", "m", ["i"] * (not has_array))
            term = f"({at(rng.choice('ABC'))} - {rng.choice([*known, *['own[m - 1 - k]'] * has_array])})"
            if rng.random() < 0.15:
                loop += f" for (int l = 0; l < {rng.choice('pq')}; l++)"
                term = f"({term} * {self.cell('D', 'k', 'l')})"
            guard = self.condition(["i", "k"])
            match rng.choice(["scalar", "scalar", "element", "map"]):
                case "scalar":
                    lines.append(f"{self.type} t{number} = {rng.choice([*known, '0'])};")
                    lines.append(f"{loop} {guard}{{ {self.total(f't{number}', term)} }}")
                    lines += [f"t{number} = t{number} / 2 + 1;"] * (rng.random() < 0.3)
                    known.append(f"t{number}")
                case "element":
                    lines.append(f"{loop} {guard}{{ {self.total(self.cell('z', 'i'), term)} }}")
                    known.append(self.cell("z", "i"))
                case _:
                    lines.append(f"{loop} {guard}{at('C')} += {term};")
        body = "\n    ".join([*lines, f"{self.cell('y', 'i')} += {known[-1]};"])
        body = f"for (int r = 0; r < q; r++) {{ {body} }}" if rng.random() < 0.15 else body
        return f"{self.loop('i', rng.choice('npq'))} {{\n    {body}\n  }}"

    def steps(self):
        """A sequential loop around totals, scalar code and sweeps."""
        rng, x, y = self.rng, self.cell("x", "i"), self.cell("y", "i")
        parts = [
            f"{self.loop('i', 'n', ['t'])} {{ {self.total('sum', x)} }}",
            f"{self.loop('i', 'n', ['t'])} {y} = {self.cell('x', 'n - i')} / 2 + sum;",
            f"{self.loop('i', 'n', ['t'])} {x} = {self.cell('y', 'i + 1')} / 2 - t;",
            f"{self.loop('i', 'q')} {self.loop('j', 'm', ['i'])} {self.cell('A', 'i', 'j')} += {x};",
            f"sum = sum / 4 + {self.cell('y', 't')};",
            f"if (t % 3 == 1) {self.cell('x', 't')} = sum;",
        ]
        body = "\n    ".join(rng.sample(parts, rng.randint(2, 5)))
        return f"{self.type} sum = 1;\n  {self.loop('t', 'p')} {{\n    {body}\n  }}\n  {self.cell('z', '0')} = sum;"

    def in_place(self):
        """A product that overwrites an operand, and may or may not read what it has written."""
        rng, here = self.rng, self.cell("B", "i", "j")
        total, first = rng.choice([here, "sum"]), rng.choice(["i + 1", "i + 1", "i + 2", "i", "0"])
        term = f"{self.cell('A', *rng.choice(['ik', 'ki']))} * {self.cell('B', 'k', rng.choice(['j', 'j', 'j + 1']))}"
        return (
            f"{self.loop('i', 'p')} {self.loop('j', 'm')} {{ {self.type} sum = {here};\n"
            f"    for (int k = {first}; k < p; k++) {total} += {term} / 64;\n    {here} = {total} / 2; }}"
        )

    def code(self):
        self.deepest = 4
        return self.rng.choice([self.row] * 4 + [self.steps] * 2 + [self.in_place])()


def check(seed, targets=("sim",)):
    return tiled.check(seed, targets, Writer)

"""The parameters of a region: whatever in its bounds and subscripts does not change while it runs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Set

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import product
from polymagic.ir.polynomial import Monomial, Poly, type_range
from polymagic.ir.text import text
from polymagic.ir.traverse import mentioned, walk
from polymagic.ir.types import I64
from polymagic.scop.native import LARGEST_PARAMETER, Native


class Parameters:
    """The table of a region's invariant expressions, and of the parameters that stand for them in isl.

    `atoms` gives for each invariant atom the expression that has its value inside the region: itself if it
    is a plain variable, or else a variable that the guard sets. `names` gives isl's name for each product
    of atoms. `named` gathers the atoms that are asked for, until it is cleared. `counters` has the least and
    greatest value of each loop's counter.
    """

    def __init__(self, varying: Set[ir.Storage]) -> None:
        self._varying = varying
        self.atoms: dict[ir.Expr, ir.Expr] = {}
        self.names: dict[Monomial, str] = {}
        self.named: dict[ir.Expr, None] = {}
        self.counters: dict[ir.Expr, tuple[int, int]] = {}
        self._sets: dict[object, isl.Set] = {}

    def invariant(self, expr: ir.Expr) -> bool:
        return mentioned(expr).isdisjoint(self._varying)

    def name(self, monomial: Monomial) -> str:
        self.named |= dict.fromkeys(monomial)
        for atom in monomial:
            if atom not in self.atoms:
                plain = all(isinstance(n, ir.Var) or getattr(n, "name", "") == "cast" for n in walk(atom))
                self.atoms[atom] = atom if plain else ir.Var(text(atom), I64)
        return self.names.setdefault(monomial, f"p{len(self.names)}")

    def checkpoint(self) -> tuple[int, int]:
        return len(self.atoms), len(self.names)

    def restore(self, checkpoint: tuple[int, int]) -> None:
        """Forget the parameters named since a checkpoint, so that the guard is spared them."""
        self.atoms = dict(itertools.islice(self.atoms.items(), checkpoint[0]))
        self.names = dict(itertools.islice(self.names.items(), checkpoint[1]))

    def inside(self, poly: Poly) -> ir.Expr:
        """A polynomial as it is computed inside the region."""
        return poly.replace(
            {atom: Poly.of(self.atoms[atom]) for atom in poly.atoms() if atom in self.atoms}
        ).expr()

    def native(self) -> Native:
        values = {
            name: product(self.atoms[atom] for atom in monomial) for monomial, name in self.names.items()
        }
        return Native({name: (value, LARGEST_PARAMETER) for name, value in values.items()})

    @staticmethod
    def range(monomial: Monomial) -> tuple[int, int]:
        low, high = Poly([(monomial, 1)]).interval(type_range)
        return max(low, -LARGEST_PARAMETER), min(high, LARGEST_PARAMETER)

    def unbounded(self) -> list[Monomial]:
        """The atoms and their products whose types alone do not keep them within the model's limit."""
        every = dict.fromkeys([*((atom,) for atom in self.atoms), *self.names])
        return [m for m in every if max(map(abs, Poly([(m, 1)]).interval(type_range))) > LARGEST_PARAMETER]

    def interval(self, atom: ir.Expr) -> tuple[int, int]:
        """The least and the greatest value that the guard lets an atom have."""
        if atom in self.atoms:
            return self.range((atom,))
        return self.counters.get(atom) or type_range(atom)

    def context(self) -> isl.Set:
        """The set of the parameters' values that the guard lets through."""
        return self._set({name: self.range(monomial) for monomial, name in self.names.items()})

    def fixed(self, values: Mapping[ir.Expr, int]) -> isl.Set:
        """The one point at which the atoms have these values."""
        points = {name: math.prod(values[atom] for atom in monomial) for monomial, name in self.names.items()}
        return self._set({name: (value, value) for name, value in points.items()})

    def multiples(self, unit: int, most: int = LARGEST_PARAMETER) -> isl.Set:
        """The values at which every parameter is a multiple of some number, from zero up to the `most`."""
        names = list(self.names.values())
        tests = " and ".join(f"0 <= {name} <= {most} and {name} mod {unit} = 0" for name in names)
        return isl.Set(f"[{', '.join(names)}] -> {{ : {tests} }}")

    def sample(self, size: int, spread: int = 0) -> dict[ir.Expr, int]:
        """Values for the atoms: sizes start at `size` and differ by `spread`, and flags are set."""
        return {atom: min(size + k * spread, type_range(atom)[1]) for k, atom in enumerate(self.atoms)}

    def _set(self, ranges: Mapping[str, tuple[int, int]]) -> isl.Set:
        if (key := tuple(ranges.items())) not in self._sets:
            constraints = " and ".join(f"{low} <= {name} <= {high}" for name, (low, high) in key)
            self._sets[key] = isl.Set(f"[{', '.join(ranges)}] -> {{ : {constraints} }}")
        return self._sets[key]

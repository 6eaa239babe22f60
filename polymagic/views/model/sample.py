"""Sample sizes: values for a nest's parameters, at which its sets and functions can be drawn."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import islpy as isl
import numpy as np
from numpy.typing import NDArray

from polymagic.ir import nodes as ir
from polymagic.ir.operations import evaluate
from polymagic.ir.polynomial import type_range
from polymagic.ir.text import text
from polymagic.ir.traverse import by_age, mentioned
from polymagic.ir.types import Number
from polymagic.scop.model import PARAM, Loop, Scop, Statement, loop_names
from polymagic.views.model.points import Coordinates, Function, Mask, Membership, Point

_SEARCHED = 4096


def _sources(atom: ir.Expr) -> list[ir.Expr]:
    """The variables that an atom is computed from, so that `n` and `n / 2` agree; or the atom itself."""
    variables = [v for v in by_age(mentioned(atom)) if isinstance(v, ir.Var) and not v.type.is_float]
    return [atom] if evaluate(atom, dict.fromkeys(variables, 1)) is None else [*variables]


class Sizes:
    """The sizes of a SCoP that the user can vary, by name.

    The `bounding` names change its domains, and the `used` ones those or its accesses.
    """

    def __init__(self, scop: Scop) -> None:
        self.scop = scop
        self.sources = {atom: _sources(atom) for atom in scop.parameters.atoms}
        self.limits = {text(each): type_range(each) for found in self.sources.values() for each in found}
        domains = [s.domain for s in scop.statements]
        self.bounding = self._involved(domains)
        self.used = self._involved([*domains, *(access.relation for access in scop.accesses())])
        # By the identity of isl's objects, which are kept here so that it stays theirs.
        self.compiled: dict[int, tuple[object, Any]] = {}

    def giving(self, atoms: Mapping[str, int]) -> dict[str, int]:
        """Find the sizes at which some atoms, named by their text, have these values."""
        found = {name: value for name, value in atoms.items() if name in self.limits}
        for atom, (first, *_) in ((atom, sources) for atom, sources in self.sources.items() if sources):
            if text(atom) in atoms and isinstance(first, ir.Var) and first.name not in found:
                fitting = (k for k in range(_SEARCHED) if evaluate(atom, {first: k}) == atoms[text(atom)])
                found.update(zip([first.name], fitting, strict=False))
        return found

    def _involved(self, things: list[isl.Set | isl.Map]) -> list[str]:
        found = {
            t.get_dim_name(PARAM, d)
            for t in things
            for d in range(t.dim(PARAM))
            if t.involves_dims(PARAM, d, 1)
        }
        atoms = (
            atom for atoms, name in self.scop.parameters.names.items() if name in found for atom in atoms
        )
        names = {text(each) for atom in atoms for each in self.sources[atom]}
        return [name for name in self.limits if name in names]


class Sample:
    """One choice of a SCoP's sizes: `sizes` by name, and `params` for isl's parameters."""

    def __init__(self, sizes: Sizes, values: Mapping[str, int]) -> None:
        self._compiled, parameters = sizes.compiled, sizes.scop.parameters
        self.sizes = {name: max(low, min(values[name], high)) for name, (low, high) in sizes.limits.items()}
        variables = {each for found in sizes.sources.values() for each in found if isinstance(each, ir.Var)}
        self._known: dict[ir.Var, Number] = {var: self.sizes[var.name] for var in variables}
        self._meant = {var: value for var, value in self._known.items() if var.name in sizes.used}
        atoms = {a: int(self.sizes.get(text(a), evaluate(a, self._known)) or 0) for a in sizes.sources}
        self._known |= {v: atoms[a] for a, v in parameters.atoms.items() if isinstance(v, ir.Var)}
        self.params = {name: math.prod(map(atoms.__getitem__, m)) for m, name in parameters.names.items()}
        self._context = parameters.fixed(atoms)

    def fix(self, thing: Any) -> Any:
        """A set or a map at these sizes, without parameters."""
        thing = thing.intersect_params(self._context)
        return thing.project_out(PARAM, 0, thing.dim(PARAM))

    def _code(self, thing: object, kind: type[Membership | Function]) -> Any:
        if id(thing) not in self._compiled:
            self._compiled[id(thing)] = thing, kind(thing)
        return self._compiled[id(thing)][1]

    def holds(self, points: isl.Set | isl.Map, at: Coordinates) -> Mask:
        """Which points are in a set or a map.

        It should be one that lasts, since its code is kept for other sizes.
        """
        found: Mask = self._code(points, Membership)(at, self.params)
        return found

    def value(self, function: isl.PwAff, at: Coordinates) -> NDArray[np.int64]:
        found: NDArray[np.int64] = self._code(function, Function)(at, self.params)
        return found

    def evaluate(self, expr: ir.Expr) -> int | None:
        """The value of an expression, or None unless the sizes that are shown decide it."""
        value = evaluate(expr, self._meant)
        return None if value is None else int(value)

    def decides(self, test: ir.Expr, counters: Mapping[ir.Var, int]) -> bool | None:
        """Whether a test of the host's holds, or None unless the sizes and these counters tell."""
        value = evaluate(test, {**self._known, **counters})
        return None if value is None else bool(value)

    def counter(self, loop: Loop, point: Mapping[ir.Var, int]) -> int | None:
        """The value of the source's counter, if these coordinates of the model decide it."""
        value = evaluate(loop.counter if loop.shown is None else loop.shown, self._known | dict(point))
        return None if value is None else int(value)

    def counters(self, statement: Statement, point: Point) -> str:
        place = dict(zip(statement.counters, point, strict=True))
        values = ((loop.counter, self.counter(loop, place)) for loop in statement.loops)
        shown = (place[var] if value is None else value for var, value in values)
        return ", ".join(f"{name}={value}" for name, value in zip(loop_names(statement), shown, strict=True))

"""What is known of a kernel's integers at some point in it, and what isl can prove from that."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import op
from polymagic.ir.polynomial import Monomial, Poly, congruent, type_range
from polymagic.machine.gpu import Dim3
from polymagic.scop.budget import GaveUp, budget

_PROOF = 50_000


class Facts:
    """No facts at all, from which only what is constant follows."""

    def given(self, slacks: Iterable[Poly]) -> Facts:
        """The facts where these sums are not negative either."""
        return self

    def prove(self, slack: Poly) -> bool:
        """Whether it is certain that a sum is not negative."""
        return slack.constant is not None and slack.constant >= 0


def facts_of(block: Dim3) -> Facts:
    """What holds at the start of a kernel, for any thread of a block."""
    return _Polyhedron(_HalfSpaces(block), lambda: isl.Set("{ : }"))


class _HalfSpaces:
    """Gives the set in which a sum is not negative. To isl, each monomial is a parameter."""

    def __init__(self, block: Dim3) -> None:
        self._block, self._names = block, dict[Monomial, str]()
        self.of = functools.cache(self._set)

    def _set(self, slack: Poly) -> isl.Set:
        rows, names = [slack], dict[Monomial, str]()
        for row in rows:  # it grows, by the bounds of each new atom
            for monomial in row.terms:
                if monomial and monomial not in names:
                    names[monomial] = self._names.setdefault(monomial, f"v{len(self._names)}")
                    rows += self._bounds(monomial[0]) if len(monomial) == 1 else ()
        sums = (" + ".join(f"{k}{names.get(m, '')}" for m, k in row.terms.items()) or "0" for row in rows)
        return isl.Set(f"[{', '.join(names.values())}] -> {{ : {' and '.join(f'{s} >= 0' for s in sums)} }}")

    def _bounds(self, atom: ir.Expr) -> Iterator[Poly]:
        """Sums that the form of an atom keeps from being negative."""
        value = Poly.of(atom)
        match atom:
            case ir.Op(name, ()) if "." in name:
                what, side = name.split(".")
                yield value - (what == "grid")
                yield from [value * -1 + self._block["xyz".index(side)] - 1] if what == "thread" else ()
            case ir.Op("min" | "max" as name, args):
                yield from ((value - congruent(each, 64)) * (1 if name == "max" else -1) for each in args)
            case ir.Op("floordiv" | "floormod" as name, (a, ir.Const(int(b)))):
                rest = congruent(a, 64) - Poly.of(op("floordiv", a, b)) * b
                yield from (
                    rest,
                    rest * -1 + b - 1,
                    *((value - rest, rest - value) if name == "floormod" else ()),
                )
            case _ if (ends := type_range(atom))[0] == 0:
                yield from (value, value * -1 + ends[1])


class _Polyhedron(Facts):
    """Facts as a set, which is made only if a proof needs it."""

    def __init__(self, spaces: _HalfSpaces, known: Callable[[], isl.Set]) -> None:
        self._spaces, self._known = spaces, functools.cache(known)

    def given(self, slacks: Iterable[Poly]) -> Facts:
        if not (more := list(slacks)):
            return self
        own = map(self._spaces.of, more)
        return _Polyhedron(self._spaces, lambda: self._known() & functools.reduce(isl.Set.intersect, own))

    def prove(self, slack: Poly) -> bool:
        opposite = self._known().intersect(self._spaces.of(slack * -1 - 1))
        try:
            with budget(_PROOF, "a proof"):
                return bool(opposite.is_empty())
        except GaveUp:
            return False

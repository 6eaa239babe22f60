"""A kernel's instances in terms of its rows. Each loop's counter is a variable, and to isl a parameter."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from collections.abc import Sequence as Seq

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.types import I64
from polymagic.schedule.images import Domains, within
from polymagic.schedule.tree import Member
from polymagic.scop import boxes
from polymagic.scop.budget import GaveUp
from polymagic.scop.model import OUT, PARAM, SET, Statement
from polymagic.scop.native import Native

# The most that a variable here may reach, and what a constant in a subscript may add to one.
_MOST_REACH, _OFFSET = 1 << 54, 1 << 45


class Untileable(GaveUp):
    """Some loops cannot be run as tiles with storage of their own. Its text completes "..., because"."""


def joined(sets: Iterable[isl.Set]) -> isl.Set:
    return functools.reduce(isl.Set.union, sets).coalesce()


class Space:
    """Relates sets of instances to the variables of the code that runs them.

    `domains` has the instances of one launch, and `context` is what holds whenever there is one.
    A *condition* is a set of parameters, among which are those of the variables named here.
    """

    def __init__(self, domains: Domains, context: isl.Set, native: Native) -> None:
        self.domains, self.context, self._native = domains, context, native
        self._names: dict[ir.Var, str] = {}
        self._counters: dict[Member, ir.Var] = {}
        self._origins: dict[Member, ir.Var] = {}
        # A bound on the magnitude of every variable.
        self._reach = _OFFSET

    def admit(self, side: boxes.Side) -> None:
        """Allow for a loop's counter, or refuse it as too large. The side must be that of a whole launch."""
        if 8 * side.reach > _MOST_REACH:
            raise Untileable("a counter could be too large")
        self._reach = max(self._reach, 8 * side.reach + _OFFSET)
        for var, name in self._names.items():
            self._native = self._native.knowing(name, var, self._reach)

    def variable(self, name: str) -> ir.Var:
        var = ir.Var(name, I64)
        self._names[var] = f"v{len(self._names)}"
        self._native = self._native.knowing(self._names[var], var, self._reach)
        return var

    def counter(self, member: Member) -> ir.Var:
        return self._counters.get(member) or self._counters.setdefault(member, self.variable(member.name))

    def origin(self, member: Member) -> ir.Var:
        """The first iteration of the tile or strip that is being run."""
        return self._origins.get(member) or self._origins.setdefault(member, self.variable(f"{member.name}0"))

    def at(self, statement: Statement, members: Seq[Member], domain: isl.Set | None = None) -> isl.Set:
        """The instances at which these loops have their counters' values."""
        names = [self._names[self.counter(member)] for member in members]
        return within({statement: self.domains[statement] if domain is None else domain}, members, names)[
            statement
        ]

    def source_counters(self, statement: Statement, members: Seq[Member]) -> dict[ir.Var, ir.Expr]:
        """A statement's own counters, from those of all the loops around it."""
        anywhere = self.domains[statement].affine_hull().to_set()
        for domain in (isl.Set.universe(anywhere.get_space()), anywhere):
            point = self.at(statement, members, domain)
            if point.is_singleton():
                pieces = [point.dim_min(d).get_pieces() for d in range(point.dim(SET))]
                if all(len(each) == 1 for each in pieces):
                    values = (self._native.value(each[0][1])[0] for each in pieces)
                    return dict(zip(statement.counters, values, strict=True))
        raise Untileable(f"the counters of {statement.name} are not linear in these loops")

    def between(self, var: ir.Var, form: Mapping[ir.Var, int], low: int, high: int) -> isl.Set:
        """That a variable lies from `low` to `high` past a linear form."""
        names = ", ".join(self._names[each] for each in (var, *form))
        terms = "".join(f" + {factor}*{self._names[each]}" for each, factor in form.items())
        return isl.Set(f"[{names}] -> {{ : {low}{terms} <= {self._names[var]} <= {high}{terms} }}")

    def from_to(self, var: ir.Var, first: ir.Var, last: ir.Var) -> isl.Set:
        names = [self._names[each] for each in (first, var, last)]
        return isl.Set(f"[{', '.join(names)}] -> {{ : {' <= '.join(names)} }}")

    def box(self, sizes: Mapping[Member, int]) -> isl.Set:
        """That each of these loops is within its tile."""
        sides = (self.between(self.counter(r), {self.origin(r): 1}, 0, size - 1) for r, size in sizes.items())
        return functools.reduce(isl.Set.intersect, sides, isl.Set("{ : }"))

    def exists(self, condition: isl.Set, variables: Iterable[ir.Var]) -> isl.Set:
        for var in variables:
            if (position := condition.find_dim_by_name(PARAM, self._names[var])) >= 0:
                condition = condition.project_out(PARAM, position, 1)
        return condition.coalesce()

    def points(self, condition: isl.Set, variables: Iterable[ir.Var]) -> isl.Set:
        """The values of some variables for which a condition holds."""
        points = isl.Set.from_params(condition)
        for d, var in enumerate(variables):
            position = points.find_dim_by_name(PARAM, self._names[var])
            points = (
                points.move_dims(SET, d, PARAM, position, 1) if position >= 0 else points.add_dims(SET, 1)
            )
        return points

    def side(self, condition: isl.Set, member: Member) -> tuple[boxes.Side, isl.Set]:
        """One range around the values of a loop's counter, and the condition that it is within that."""
        line = boxes.relaxed(self.points(condition, [self.counter(member)])).simple_hull().to_set()
        try:
            side = boxes.side(line, 0, self._native)
        except GaveUp:
            raise Untileable(f"loop {member.name} has no simple bounds") from None
        named = side.shadow.set_dim_name(SET, 0, self._names[self.counter(member)])
        return side, named.move_dims(PARAM, named.dim(PARAM), SET, 0, 1).params()

    def holds(self, condition: isl.Set, given: isl.Set | None = None) -> ir.Expr:
        context = self.context if given is None else self.context.intersect(given)
        return self._native.holds(condition.gist(context))

    def possible(self, condition: isl.Set, variables: Seq[ir.Var], given: isl.Set | None = None) -> ir.Expr:
        """Holds if the condition does for some values of the variables, and perhaps a little more often."""
        return self.holds(boxes.nonempty(boxes.relaxed(self.points(condition, variables))), given)

    def as_map(self, elements: isl.Set, variables: Iterable[ir.Var]) -> isl.Map:
        """From the elements of a set to the values of some variables for which they are in it."""
        relation = isl.Map.from_domain(elements)
        for d, var in enumerate(variables):
            relation = relation.move_dims(
                OUT, d, PARAM, relation.find_dim_by_name(PARAM, self._names[var]), 1
            )
        return relation

"""The data of a SCoP: the loops, statements, accesses, reductions and dependences of one nest."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import Literal

import islpy as isl

from polymagic.errors import Span
from polymagic.ir import nodes as ir
from polymagic.ir.operations import const, op, select
from polymagic.ir.polynomial import Poly
from polymagic.ir.types import Type
from polymagic.scop.parameters import Parameters

IN, OUT, SET, PARAM = isl.dim_type.in_, isl.dim_type.out, isl.dim_type.set, isl.dim_type.param
Kind = Literal["flow", "reuse"]
_NOUNS = {
    "add": "sum", "checked_add": "sum", "mul": "product", "min": "minimum", "least": "minimum",
    "max": "maximum", "most": "maximum", "and": "bitwise and", "or": "bitwise or", "xor": "bitwise xor",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Loop:
    """A loop of the model, whose counter goes up by one.

    `shown` is the source's counter; our own have none.
    """

    counter: ir.Var
    depth: int
    source: ir.SourceLoop | None = None
    shown: ir.Expr | None = None


@dataclass(frozen=True, eq=False)
class Range:
    """The claim that `low <= value <= high` at each point of `domain`, a set over `counters`.

    A `final` one is about the value that ends a loop, so the iterations before that do not rest on it.
    """

    domain: isl.Set
    counters: tuple[ir.Var, ...]
    value: Poly
    low: Poly
    high: Poly
    span: Span | None
    final: bool = False


@dataclass(eq=False)
class Access:
    """A read or a write. It is `certain` if it happens at every point of `domain`.

    `subscripts` has None for each that the model cannot follow. `relation` maps the statement's
    instances to the elements that they may touch, and is `exact` if it follows every subscript.
    """

    storage: ir.Storage
    write: bool
    certain: bool
    span: Span | None
    domain: isl.Set
    counters: tuple[ir.Var, ...]
    index: tuple[ir.Expr, ...] = ()
    subscripts: tuple[Poly | None, ...] = ()
    bounds: list[Range] = field(default_factory=list)
    fits: list[Range] = field(default_factory=list)
    relation: isl.Map = field(init=False)
    exact: bool = True

    @property
    def kills(self) -> bool:
        return self.write and self.certain and self.exact


@dataclass(frozen=True)
class Reduction:
    """The operation by which a reduction combines its values.

    An operation of the IR, or "least" or "most": a float replaces the total only if it compares so.

    "set" gives a flag its `value`, which is the same wherever that happens. With `ties_settled`, the
    code around sees to it that the order of equal floats does not matter.
    """

    operation: str
    type: Type
    value: int = 0
    ties_settled: bool = False

    @property
    def is_exact(self) -> bool:
        """Whether every order gives the same bits."""
        return self.ties_settled or not self.type.is_float

    @property
    def is_extreme(self) -> bool:
        return self.operation in ("min", "max", "least", "most")

    def describe(self, total: ir.Storage) -> str:
        if self.operation == "set":
            return f"a search that sets {total.title}"
        return (
            f"a {'floating-point ' if self.type.is_float else ''}{_NOUNS[self.operation]} into {total.title}"
        )

    @property
    def identity(self) -> ir.Expr:
        if self.operation == "set":
            return const(self.value ^ 1, self.type)
        if self.type.is_float:
            return const(
                {"add": -0.0, "mul": 1, "least": math.inf, "most": -math.inf}.get(self.operation, math.nan),
                self.type,
            )
        return const(
            {"mul": 1, "and": -1, "min": self.type.highest, "max": self.type.lowest}.get(self.operation, 0),
            self.type,
        )

    def combine(self, total: ir.Expr, part: ir.Expr) -> ir.Expr:
        if self.operation == "set":
            return select(op("eq", part, self.value), part, total)
        if self.operation in ("least", "most"):
            return select(
                op("lt", part, total) if self.operation == "least" else op("lt", total, part), part, total
            )
        return op(self.operation, total, part)


@dataclass(eq=False)
class Statement:
    """Code that runs as a whole, once for each point of `domain`. It may hold loops of its own.

    An instance of a `spare` statement may be dropped if nothing reads what it writes.
    It touches the storage in `reductions` only to update it.
    """

    name: str
    loops: tuple[Loop, ...]
    domain: isl.Set
    body: ir.Block
    accesses: list[Access]
    span: Span | None
    spare: bool = False
    reductions: dict[ir.Storage, Reduction] = field(default_factory=dict)

    @property
    def counters(self) -> tuple[ir.Var, ...]:
        return tuple(loop.counter for loop in self.loops)

    @functools.cached_property
    def lengths(self) -> list[float]:
        """The most values that each counter takes, whatever the parameters."""
        spans = (self.domain.dim_max_val(d).sub(self.domain.dim_min_val(d)) for d in range(len(self.loops)))
        return [span.to_python() + 1 if span.is_int() else math.inf for span in spans]

    def touches(self, storage: ir.Storage) -> bool:
        return any(access.storage is storage for access in self.accesses)

    def dimension(self, depth: int) -> isl.PwAff:
        return isl.PwAff.var_on_domain(isl.LocalSpace.from_space(self.domain.get_space()), SET, depth)


@dataclass(frozen=True, eq=False)
class Dependence:
    """Pairs of instances that must keep their order. The kind "reuse" is an anti or output dependence."""

    storage: ir.Storage
    kind: Kind
    source: Statement
    sink: Statement
    relation: isl.Map


@dataclass(frozen=True, eq=False)
class Unit:
    """Statements that share private storage, and so run together for each iteration of `loop`."""

    loop: Loop
    statements: tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Assumption:
    """Values of the parameters for which the model is wrong, and what is amiss then."""

    violated: isl.Set
    reason: str


@dataclass(frozen=True, eq=False)
class Inspection:
    """Code for the guard, a condition that the model rests on after it, and what is amiss otherwise."""

    code: ir.Block
    holds: ir.Expr
    reason: str


@dataclass(eq=False)
class Scop:
    """The polyhedral model of one loop nest: a static control part, with its statements and dependences.

    `statements` are in source order. `strides` has the memory stride of each dimension that an array has in
    the relations, which unless it is `recovered` are those that it was declared with. `locals` are the
    arrays that the nest declares, and `live` is what may be read after it. `unsized` arrays may have any
    size that the caller likes. With `fast_math`, floats may be reduced. A model that `is_coarse`
    follows no condition and no quotient.

    The statements themselves rest on the `control` claims and the `premises`, and only the dependences on
    the `assumptions` and `inspections`. By those, the loops in `independent` carry none through some arrays.
    `uses` has the parameters for which the source evaluates each hoisted expression that could fail.
    `price` is that of one of isl's operations on its sets.

    `scratch` has for each loop the storage that its iterations could have to themselves, whether or not it
    was made `private`. The `expanded` arrays are scalars in the source. The `unrolled` loops are written out
    within a statement.
    """

    parameters: Parameters
    live: frozenset[ir.Storage]
    unsized: Set[ir.Array]
    fast_math: bool = False
    is_coarse: bool = False
    price: float = 1
    statements: list[Statement] = field(default_factory=list)
    domains: dict[Loop, isl.Set] = field(default_factory=dict)
    control: list[Range] = field(default_factory=list)
    guarded: list[Access] = field(default_factory=list)
    premises: list[Assumption] = field(default_factory=list)
    uses: dict[ir.Expr, list[isl.Set]] = field(default_factory=dict)
    assumptions: list[Assumption] = field(default_factory=list)
    inspections: list[Inspection] = field(default_factory=list)
    independent: list[tuple[Loop, ir.Storage]] = field(default_factory=list)
    strides: dict[ir.Array, list[Poly]] = field(default_factory=dict)
    recovered: set[ir.Storage] = field(default_factory=set)
    locals: list[ir.Declare] = field(default_factory=list)
    dependences: list[Dependence] = field(default_factory=list)
    exposed: dict[ir.Storage, isl.UnionMap] = field(default_factory=dict)
    private: dict[ir.Storage, Loop] = field(default_factory=dict)
    scratch: dict[Loop, set[ir.Storage]] = field(default_factory=dict)
    expanded: set[ir.Storage] = field(default_factory=set)
    unrolled: set[ir.SourceLoop | None] = field(default_factory=set)
    units: list[Unit] = field(default_factory=list)
    _names: Iterator[int] = field(default_factory=itertools.count)

    def statement_name(self) -> str:
        return f"S{next(self._names)}"

    def accesses(self, storage: ir.Storage | None = None) -> list[Access]:
        return [a for s in self.statements for a in s.accesses if storage is None or a.storage is storage]

    def written(self) -> list[ir.Storage]:
        return list(dict.fromkeys(a.storage for a in self.accesses() if a.write))

    def shared_scalars(self) -> list[ir.Var]:
        """The variables that it writes and that are not private, which threads must keep in memory."""
        return [each for each in self.written() if isinstance(each, ir.Var) and each not in self.private]

    def replace_scratch(self, old: ir.Storage, new: ir.Storage) -> None:
        for each in (each for each in self.scratch.values() if old in each):
            each.add(new)

    def inside(self, loop: Loop) -> list[Statement]:
        return [s for s in self.statements if loop in s.loops]


def items(statements: Iterable[Statement], depth: int) -> list[list[Statement]]:
    """Group statements that share `depth` loops as the source has them: those of one loop, or one alone."""
    groups = itertools.groupby(statements, lambda s: s.loops[depth] if len(s.loops) > depth else s)
    return [list(group) for _, group in groups]


def owners(scop: Scop, statements: Iterable[Statement]) -> dict[Statement, tuple[Statement, int]]:
    """What a scheduler sees of each statement: the first of its outermost unit, and the loops around that."""
    found = {s: (s, len(s.loops)) for s in statements}
    for unit in sorted(scop.units, key=lambda unit: -unit.loop.depth):
        if unit.statements[0] in found:
            found |= dict.fromkeys(unit.statements, (unit.statements[0], unit.loop.depth + 1))
    return found


def union(maps: Iterable[isl.Map]) -> isl.UnionMap:
    return functools.reduce(isl.UnionMap.union, map(isl.UnionMap.from_map, maps), isl.UnionMap("{ }"))


def tuple_of(domain: isl.Set, functions: Sequence[isl.PwAff | None]) -> isl.Map:
    """The map from a domain to the values of some functions. None takes every value."""
    result = isl.Map.from_domain(domain)
    for function in functions:
        if function is None:
            result = result.add_dims(OUT, 1)
        else:
            result = result.flat_range_product(isl.Map.from_pw_aff(function))
    return result


def first_point(points: isl.Set) -> list[int]:
    point = points.lexmin().sample_point()
    return [int(point.get_coordinate_val(SET, d).to_python()) for d in range(points.dim(SET))]


def iterations(statement: Statement, depth: int) -> isl.Map:
    """The map from a statement's instances to the iterations of its outer `depth` loops."""
    return tuple_of(statement.domain, [statement.dimension(d) for d in range(depth)])


def loop_names(statement: Statement) -> list[str]:
    """The names of the loops around a statement, with a prime on each name that comes again."""
    names = [counter.name for counter in statement.counters]
    return [name + "\N{PRIME}" * names[:k].count(name) for k, name in enumerate(names)]

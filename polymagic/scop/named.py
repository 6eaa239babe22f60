"""A nest's model in the source's own names, as islpy objects for a user."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import product
from polymagic.ir.polynomial import Poly, congruent
from polymagic.ir.text import text
from polymagic.scop.model import OUT, PARAM, Access, Dependence, Loop, Scop, Statement, items, owners, union
from polymagic.scop.regions import Model, Region

T = TypeVar("T", isl.Set, isl.Map)
# isl takes these in any case.
_KEYWORDS = "and ceil ceild exists false floor floord implies infinity infty max min mod nan not or rat true"


@dataclass(frozen=True)
class NamedScop:
    """The model of the loops at a `line`. Statements that share private storage are one statement here.

    `reads` and `writes` map instances to the elements that they may touch, and `dependences` to the later
    instances that must stay later. `schedule` is the source's own order.
    """

    line: int
    domain: isl.UnionSet
    reads: isl.UnionMap
    writes: isl.UnionMap
    dependences: isl.UnionMap
    schedule: isl.Schedule


def nests_of(model: Model) -> list[Region]:
    """The regions that can be scheduled, in the order in which a schedule's sections number them."""
    return [region for region in model.regions.values() if region.scop.statements and not region.opened]


def names_of(model: Model) -> dict[Region, Names]:
    """The names for each region, in the model's order. No two regions have a statement of the same name."""
    numbered = list(dict.fromkeys([*nests_of(model), *model.regions.values()]))
    return {region: Names(region.scop, numbered.index(region) + 1) for region in model.regions.values()}


def _identifier(name: str, taken: Iterable[str]) -> str:
    stem = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    stem = stem if re.match("[A-Za-z]", stem) else f"v{stem}"
    stem += "_" if stem.lower() in _KEYWORDS.split() else ""
    used = set(taken)
    return next(
        s for s in itertools.chain([stem], (f"{stem}_{k}" for k in itertools.count(2))) if s not in used
    )


def _direction(loop: Loop) -> int:
    """1 if the source's counter is the model's, -1 if it is minus that, and 0 if it has another step."""
    if loop.shown is None:
        return 1
    shown = congruent(loop.shown, loop.shown.type.bits)
    return next((sign for sign in (1, -1) if shown == Poly.of(loop.counter) * sign), 0)


def _sign(loop: Loop) -> str:
    return "-" if _direction(loop) < 0 else ""


class Names:
    """Translates a nest's sets and maps to the source's names and counters.

    `parameters` gives the name for each of the model's. After the first nest, statements end in its `number`.
    """

    def __init__(self, scop: Scop, number: int) -> None:
        self.scop, self._suffix = scop, f"_{number}" if number > 1 else ""
        self.meanings = {own: text(product(atoms)) for atoms, own in scop.parameters.names.items()}
        self.parameters: dict[str, str] = {}
        for own, meaning in self.meanings.items():
            self.parameters[own] = _identifier(meaning, self.parameters.values())
        self._arrays: dict[ir.Storage, str] = {}
        for storage in dict.fromkeys(access.storage for access in scop.accesses()):
            self._arrays[storage] = _identifier(storage.name, self._arrays.values())

    def statement(self, statement: Statement) -> str:
        return statement.name + self._suffix

    def array(self, storage: ir.Storage) -> str:
        return self._arrays[storage]

    def instances(self, statement: Statement, owner: Statement | None = None, depth: int = -1) -> isl.Map:
        """The map from the model's instances to the source's, or to those of an `owner` of some `depth`."""
        counters: list[str] = []
        for loop in statement.loops:
            name = loop.counter.name + ("" if _direction(loop) else "_count")
            counters.append(_identifier(name, [*self.parameters.values(), *counters]))
        signed = [_sign(loop) + name for loop, name in zip(statement.loops, counters, strict=True)]
        own = counters[: depth if owner else None]
        source, target = f"{statement.name}[{', '.join(counters)}]", self.statement(owner or statement)
        relation = isl.Map(f"{{ {source} -> {target}[{', '.join(signed[: len(own)])}] }}")
        for d, name in enumerate(own):
            relation = relation.set_dim_name(OUT, d, name)
        return relation

    def renamed(self, thing: T) -> T:
        """A set or a map with the source's parameters. Only through text do they become a parsed set's."""
        for d, own in enumerate(thing.get_var_names(PARAM)):
            thing = thing.set_dim_name(PARAM, d, self.parameters[own])
        return type(thing)(str(thing))

    def access(self, access: Access, instances: isl.Map) -> isl.Map:
        relation = access.relation.apply_domain(instances).set_tuple_name(OUT, self.array(access.storage))
        return self.renamed(relation)

    def dependence(self, dependence: Dependence, sources: isl.Map, sinks: isl.Map) -> isl.Map:
        return self.renamed(dependence.relation.apply_domain(sources).apply_range(sinks))

    def named(self, line: int) -> NamedScop:
        scop, owned = self.scop, owners(self.scop, self.scop.statements)
        to = {s: self.instances(s, *owned[s]) for s in scop.statements}
        domains: dict[Statement, isl.Set] = {}
        for s, (owner, _) in owned.items():
            own = self.renamed(s.domain.apply(to[s]))
            domains[owner] = domains[owner].union(own).coalesce() if owner in domains else own
        domain = functools.reduce(isl.UnionSet.union, map(isl.UnionSet.from_set, domains.values()))
        shared = [(s, a) for s in scop.statements for a in s.accesses if a.storage not in scop.private]
        reads, writes = (
            union(self.access(a, to[s]) for s, a in shared if a.write == write).intersect_domain(domain)
            for write in (False, True)
        )
        dependences = union(self.dependence(d, to[d.source], to[d.sink]) for d in scop.dependences)
        order = self._order(list(domains), 0, domains)
        return NamedScop(line, domain, reads, writes, dependences.subtract(domain.identity()), order)

    def _order(
        self, statements: Sequence[Statement], depth: int, domains: dict[Statement, isl.Set]
    ) -> isl.Schedule:
        """The source's order of some statements within their outer loops."""
        parts = []
        for group in items(statements, depth):
            # A unit's statements run as one, inside the loop that they share.
            for is_inside, run in itertools.groupby(group, lambda s: domains[s].dim(OUT) > depth):
                if not is_inside:
                    parts += [isl.Schedule.from_domain(isl.UnionSet.from_set(domains[s])) for s in run]
                    continue
                inner, sign = list(run), _sign(group[0].loops[depth])
                names = ((s, domains[s].get_var_names(OUT)) for s in inner)
                counter = "; ".join(
                    f"{self.statement(s)}[{', '.join(n)}] -> [({sign}{n[depth]})]" for s, n in names
                )
                band = isl.MultiUnionPwAff(f"[{{ {counter} }}]")
                parts.append(self._order(inner, depth + 1, domains).insert_partial_schedule(band))
        return functools.reduce(isl.Schedule.sequence, parts)

"""What all mappings share: each region becomes its guard, its mapped code and its fallback."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from polymagic.loops import ir
from polymagic.loops.operations import ONE, ZERO, dense, op
from polymagic.loops.traverse import by_age, mentioned, rebuild, rewrite
from polymagic.model.budget import GaveUp, budget
from polymagic.model.nest import Nest, Statement
from polymagic.model.regions import Model, Region
from polymagic.schedule.generate import generate
from polymagic.schedule.source import as_written
from polymagic.schedule.tree import Tree

GENERATION_BUDGET = 3_000_000


@dataclass
class Mapped:
    """A function for one kind of machine, with what was decided on the way.

    `roles` says where each source loop went, and `schedules` has each region's tree before mapping.
    """

    function: ir.Function
    roles: dict[ir.SourceLoop, list[str]] = field(default_factory=dict)
    schedules: dict[Region, Tree] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def give(self, loop: ir.SourceLoop | None, role: str) -> None:
        if loop and role not in self.roles.setdefault(loop, []):
            self.roles[loop].append(role)

    def note(self, region: Region, text: str) -> None:
        self.notes.append(f"loops at line {region.loop.source.span.line}: {text}")


M = TypeVar("M", bound=Mapped)


def map_regions(model: Model, mapper: Callable[[Region, M], ir.Block], mapped: M) -> M:
    def host(block: ir.Block) -> ir.Block:
        return tuple(new for stmt in block for new in statement(stmt))

    def statement(stmt: ir.Stmt) -> ir.Block:
        if (region := model.regions.get(stmt)) is None:
            return (rebuild(stmt, block=host),)
        guard = region.guard
        passed = op("eq", guard.failed, 0)
        if region.opened:
            early = ir.Fallback((), (), guard.evidence, guard.explain)
            return (*region.before, *guard.code, ir.If(passed, (), (early,)), rebuild(stmt, block=host))
        try:
            fast = mapper(region, mapped) if region.nest.statements else ()
        except GaveUp as reason:
            mapped.note(region, f"they run in their own order, because {reason}")
            return (stmt,)
        slow = ir.Fallback((stmt,), region.results, guard.evidence, guard.explain)
        return (*region.before, *guard.code, ir.If(passed, (*fast, *region.after), (slow,)))

    mapped.function = dataclasses.replace(model.function, body=host(model.function.body))
    return mapped


class Storage:
    """Where a nest keeps its scalars and local arrays once threads share its statements.

    A scalar that is written and not private moves to a *cell*, an array of one element.
    """

    def __init__(self, nest: Nest, shared: bool = True) -> None:
        self._nest = nest
        written = [v for v in nest.written() if isinstance(v, ir.Var) and v not in nest.private]
        self.cells = {var: dense(var.name, var.type, [ONE]) for var in written if shared}
        self.bodies = {
            s: ir.Instance(s.name, self._through_cells(s.body), _accumulators(s)) for s in nest.statements
        }

    def _through_cells(self, body: ir.Block) -> ir.Block:
        def rule(node: ir.Node) -> ir.Node:
            if isinstance(node, ir.Var) and node in self.cells:
                return ir.Load(self.cells[node], (ZERO,), checked=False)
            if isinstance(node, ir.Assign) and node.var in self.cells:
                return ir.Store(self.cells[node.var], (ZERO,), node.value, node.span, checked=False)
            return node

        return rewrite(body, rule) if self.cells else body

    def private(self, code: ir.Block) -> ir.Block:
        """The declarations that one thread needs to run this code."""
        used = mentioned(code)
        return tuple(d for d in self._nest.locals if d.array in self._nest.private and d.array in used)

    def around(self, code: ir.Block) -> ir.Block:
        """The nest's code, between the setting up of its memory and the reading back of its cells."""
        nest, used = self._nest, mentioned(code)
        arrays = [
            dataclasses.replace(d, zeroed=False) for d in nest.locals if d.array in used - nest.private.keys()
        ]
        needed = {var for var in self.cells if var in nest.live or not nest.exposed[var].is_empty()}
        return (
            *arrays,
            *(ir.Declare(cell, zeroed=False) for cell in self.cells.values()),
            *(ir.Store(self.cells[var], (ZERO,), var, checked=False) for var in by_age(needed)),
            *code,
            *(
                ir.Assign(v, ir.Load(cell, (ZERO,), checked=False))
                for v, cell in self.cells.items()
                if v in nest.live
            ),
        )


def _accumulators(statement: Statement) -> tuple[ir.Array, ...]:
    writes = [a for a in statement.accesses if a.write and isinstance(a.storage, ir.Array)]
    if len(writes) != 1 or not writes[0].kills or writes[0].counters != statement.counters:
        return ()
    (write,) = writes
    others = [a for a in statement.accesses if a.storage is write.storage and a.index != write.index]
    assert isinstance(write.storage, ir.Array)
    return (write.storage,) if all(a.relation.is_disjoint(write.relation) for a in others) else ()


def map_serial(model: Model) -> Mapped:
    """The source's own order on one core, spared only the checks that the guard has made."""

    def mapper(region: Region, mapped: Mapped) -> ir.Block:
        nest = region.nest
        with budget(GENERATION_BUDGET, "generating their loops"):
            storage = Storage(nest, shared=False)
            mapped.schedules[region] = tree = as_written(nest.statements)
            code = generate(tree, storage.bodies, nest.parameters.native())
        return (disjoint(storage.around((*storage.private(code), *code)), region),)

    return map_regions(model, mapper, Mapped(model.function))


def disjoint(code: ir.Block, region: Region) -> ir.Disjoint:
    nest = region.nest
    return ir.Disjoint(code, tuple(v for v in nest.written() if isinstance(v, ir.Var) and v in nest.live))

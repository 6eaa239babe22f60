"""What all mappings share: each region becomes its guard, its mapped code and its fallback."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import exposed
from polymagic.ir.operations import ONE, ZERO, const, dense, op
from polymagic.ir.traverse import by_age, mentioned, rebuild, rewrite, size, statements
from polymagic.schedule.generate import generate
from polymagic.schedule.source import as_written
from polymagic.schedule.tree import Tree
from polymagic.scop.budget import EXHAUSTED, GaveUp, afford, allowance, budget, charge, remaining
from polymagic.scop.model import Scop, Statement
from polymagic.scop.regions import Model, Region

_BUDGET, _ALLOWANCE = 1_000_000, 5_000_000
# What a mapper's passes cost for each node of the nest, and they and LLVM for each node that comes out.
# A kernel is mostly copies of one statement, which cost less, but each is compiled on its own.
_NODE_IN, _NODE_OUT, _KERNEL_NODE, _LAUNCH = 100, 250, 50, 100_000


@dataclass
class Mapped:
    """A function for one kind of machine. `schedules` has each region's tree before it was mapped."""

    function: ir.Function
    schedules: dict[Region, Tree] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


Scheduler = Callable[[Scop, Callable[[str], None]], Iterable[Tree]]


def map_regions(
    model: Model,
    scheduler: Scheduler,
    mappers: Sequence[Callable[[Region, Tree], ir.Block]],
    direct: Callable[[Region, Callable[[str], None]], ir.Block | None] = lambda region, note: None,
) -> Mapped:
    """Map each region as the source directs, or by the first schedule and mapper that give code."""
    mapped = Mapped(model.function)
    joined = {stmt for region in model.regions.values() for stmt in (*region.code[1:], *region.early)}

    def fast(region: Region) -> ir.Block | None:
        def note(text: str) -> None:
            mapped.notes.append(f"loops at line {region.loop.source.span.line}: {text}")

        if (code := direct(region, note)) is not None:
            mapped.schedules[region] = as_written(region.scop.statements)
            return code
        scop, why = region.scop, EXHAUSTED
        trees = scheduler(scop, note) if remaining() > 0 else ()
        # The last mapper writes the least code, which lets more nests run in parallel at all.
        chosen = mappers if remaining() > _ALLOWANCE / 2 else mappers[-1:]
        for tree, mapper in ((tree, each) for tree in trees for each in chosen):
            try:
                afford(_NODE_IN * sum(size(s.body) for s in scop.statements))
                with budget(_BUDGET, "generating its loops", scop.price):
                    code = mapper(region, tree)
            except GaveUp as reason:
                if (why := str(reason)) == EXHAUSTED:
                    break
                note(f"a better schedule was passed over, because {why}")
            else:
                if len(chosen) < len(mappers):
                    note("they get the plainest mapping, because the function has spent half of its budget")
                launches = sum(isinstance(stmt, ir.Launch) for stmt in statements(code))
                charge(_LAUNCH * launches + (_KERNEL_NODE if launches else _NODE_OUT) * size(code))
                mapped.schedules[region] = tree
                return code
        note(f"they run in their original order, because {why}")
        return None

    def host(block: ir.Block) -> ir.Block:
        return tuple(new for stmt in block if stmt not in joined for new in statement(stmt))

    def statement(stmt: ir.Stmt) -> ir.Block:
        if (region := model.regions.get(stmt)) is None:
            return (rebuild(stmt, block=host),)
        guard = region.guard
        start = (*region.early, *region.before, *guard.code)
        passed = op("eq", guard.failed, 0)
        code = None if region.opened else fast(region) if region.scop.statements else ()
        if code is None:
            early = ir.Fallback((), (), guard.evidence, guard.explain)
            own = (rebuild(each, block=host) for each in region.code)
            return (*start, ir.If(passed, (), (early,)), *own)
        slow = ir.Fallback(region.code, region.results, guard.evidence, guard.explain)
        return (*start, ir.If(passed, (*code, *region.after), (slow,)))

    with allowance(_ALLOWANCE):
        mapped.function = dataclasses.replace(model.function, body=host(model.function.body))
    return mapped


class Storage:
    """Where a nest keeps its scalars and local arrays once threads share its statements.

    A scalar that is written and not private moves to a *cell*, an array of one element.
    """

    def __init__(self, scop: Scop, shared: bool = True) -> None:
        self._scop = scop
        written = [v for v in scop.written() if isinstance(v, ir.Var) and v not in scop.private]
        self.cells = {var: dense(var.name, var.type, [ONE]) for var in written if shared}
        self.bodies = {
            s: ir.Instance(s.name, self._through_cells(s.body), _accumulators(s)) for s in scop.statements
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
        """What one thread declares for itself, to run this code.

        A private scalar is always set before it is read, but only isl can tell, so it is set here too.
        """
        used = exposed(code) & self._scop.private.keys()
        scalars = (ir.Assign(var, const(0, var.type)) for var in by_age(used) if isinstance(var, ir.Var))
        return (*scalars, *(declared for declared in self._scop.locals if declared.array in used))

    def around(self, code: ir.Block, eager: Set[ir.Array] = frozenset()) -> ir.Block:
        """The nest's code, between the setting up of its memory and the reading back of its cells.

        It may read the `eager` arrays before it has written them.
        """
        scop, used = self._scop, mentioned(code)
        arrays = [
            dataclasses.replace(d, zeroed=d.array in eager)
            for d in scop.locals
            if d.array in used - scop.private.keys()
        ]
        needed = {var for var in self.cells if var in scop.live or not scop.exposed[var].is_empty()}
        return (
            *arrays,
            *(ir.Declare(cell, zeroed=False) for cell in self.cells.values()),
            *(ir.Store(self.cells[var], (ZERO,), var, checked=False) for var in by_age(needed)),
            *code,
            *(
                ir.Assign(v, ir.Load(cell, (ZERO,), checked=False))
                for v, cell in self.cells.items()
                if v in scop.live
            ),
        )

    def on_cpu(self, code: ir.Block) -> ir.Block:
        results = (v for v in self._scop.written() if isinstance(v, ir.Var) and v in self._scop.live)
        return (ir.Disjoint(self.around((*self.private(code), *code)), tuple(results)),)


def _accumulators(statement: Statement) -> tuple[ir.Array, ...]:
    writes = [a for a in statement.accesses if a.write and isinstance(a.storage, ir.Array)]
    if len(writes) != 1 or not writes[0].exact or writes[0].counters != statement.counters:
        return ()
    (write,) = writes
    if not (write.certain or statement.domain.is_subset(write.relation.domain())):
        return ()
    others = [a for a in statement.accesses if a.storage is write.storage and a.index != write.index]
    assert isinstance(write.storage, ir.Array)
    return (write.storage,) if all(a.relation.is_disjoint(write.relation) for a in others) else ()


def map_serial(model: Model) -> Mapped:
    """The source's own order on one core, spared only the checks that the guard has made."""

    def mapper(region: Region, tree: Tree) -> ir.Block:
        storage = Storage(region.scop, shared=False)
        return storage.on_cpu(generate(tree, storage.bodies, region.scop.parameters.native()))

    return map_regions(model, lambda scop, note: [as_written(scop.statements)], [mapper])

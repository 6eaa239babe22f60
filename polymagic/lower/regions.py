"""Puts a function together again: each region becomes its guard, its lowered code and its fallback."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from polymagic.ir import nodes as ir
from polymagic.ir.operations import op
from polymagic.ir.traverse import rebuild
from polymagic.lower.generate import generate
from polymagic.lower.storage import Storage
from polymagic.schedule.tree import Referent, Tree
from polymagic.scop.model import Scop, Statement
from polymagic.scop.regions import Model, Region


@dataclasses.dataclass
class Lowered:
    """The `code` of one nest, and the references that it has `promoted` as a step asked."""

    code: ir.Block
    promoted: set[tuple[Statement, Referent]] = dataclasses.field(default_factory=set)


def in_one_thread(scop: Scop, tree: Tree) -> Lowered:
    """A tree on one core, spared only the checks that the guard has made."""
    storage = Storage(scop, shared=False)
    return Lowered(storage.on_cpu(generate(tree, storage.bodies, scop.parameters.native())))


def with_regions(model: Model, code_for: Callable[[Region], ir.Block | None]) -> ir.Function:
    """The function with each nest's code in its place. One that has none runs as it is written."""
    joined = {stmt for region in model.regions.values() for stmt in (*region.code[1:], *region.early)}

    def host(block: ir.Block) -> ir.Block:
        return tuple(new for stmt in block if stmt not in joined for new in statement(stmt))

    def statement(stmt: ir.Stmt) -> ir.Block:
        if stmt in model.variants:
            return host(model.variants[stmt])
        if isinstance(stmt, ir.Fallback):
            return (stmt,)
        if isinstance(stmt, ir.If) and stmt in model.rare:
            return (
                ir.If(stmt.cond, host(stmt.then), (ir.Fallback(stmt.orelse, model.rare[stmt], (), None),)),
            )
        if (region := model.regions.get(stmt)) is None:
            return (rebuild(stmt, block=host),)
        guard = region.guard
        start, passed = (*region.early, *region.before, *guard.code), op("eq", guard.failed, 0)
        code = None if region.opened else code_for(region) if region.scop.statements else ()
        if code is None:
            early = ir.Fallback((), (), guard.evidence, guard.explain)
            return (*start, ir.If(passed, (), (early,)), *(rebuild(each, block=host) for each in region.code))
        slow = ir.Fallback(region.code, region.results, guard.evidence, guard.explain)
        return (*start, ir.If(passed, (*code, *region.after), (slow,)))

    return dataclasses.replace(model.function, body=host(model.function.body))

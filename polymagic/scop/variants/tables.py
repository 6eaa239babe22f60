"""An array of indices that is filled by a formula, such as `np.arange`'s, is read as that formula."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, op
from polymagic.ir.traverse import (
    arrays_of,
    assigned,
    blocks,
    may_fail,
    mentioned,
    rewrite,
    statements,
    substitute,
    walk,
)
from polymagic.ir.types import I64
from polymagic.scop.variants.variant import Variant


@dataclass(frozen=True)
class Table:
    """An array whose element at `position` is `formula`, for all the loops in `scope`."""

    position: ir.Var
    formula: ir.Expr
    scope: frozenset[ir.SourceLoop]


def find_tables(body: ir.Block) -> dict[ir.Array, Table]:
    found = dict(_filled(body))
    if not found:
        return {}
    # A declaration and the store that fills it are all that may name one, apart from loads.
    uses = Counter(array for node in walk(body) if not isinstance(node, ir.Load) for array in arrays_of(node))
    return {array: table for array, table in found.items() if uses[array] == 2}


def _filled(block: ir.Block) -> Iterator[tuple[ir.Array, Table]]:
    for k, stmt in enumerate(block):
        for inner in blocks(stmt):
            yield from _filled(inner)
        match block[k : k + 3]:
            case (
                ir.Declare(array) | ir.Allocate(array),
                ir.Assign(counter, start),
                ir.While(cond, (ir.Store() as store, ir.Assign() as step)),
            ) if array.type.is_integer and len(array.shape) == 1:
                counts = (start, cond) == (ZERO, op("lt", counter, array.shape[0]))
                counts &= (step.var, step.value) == (counter, op("add", counter, 1))
                rest, reads = block[k + 3 :], mentioned((store.value, *array.shape)) - {counter}
                is_fixed = all(isinstance(each, ir.Var) for each in reads) and reads.isdisjoint(
                    assigned(rest)
                )
                fills = (store.array, store.index) == (array, (counter,))
                if counts and fills and is_fixed and not may_fail(store.value):
                    loops = frozenset(s.source for s in statements(rest) if isinstance(s, ir.While))
                    yield array, Table(counter, store.value, loops)


def computed(loop: ir.While, tables: Mapping[ir.Array, Table]) -> Variant | None:
    """Compute what a loop would load from tables."""
    read = mentioned(loop) & {array for array, table in tables.items() if loop.source in table.scope}

    def rule(node: ir.Node) -> ir.Node:
        if not (isinstance(node, ir.Load) and node.array in read):
            return node
        array, table = node.array, tables[node.array]
        if table.position not in mentioned(table.formula):
            return node
        position = ir.Op("within", (*node.index, *array.shape), I64, node.span, (IndexError, array.name))
        return substitute(table.formula, {table.position: position})

    return Variant(rewrite((loop,), rule)) if read else None

"""If-conversion: a statement's conditional loads and stores are made always, where that is safe.

The condition then only selects among values, and the loop can run as vectors. An access is safe if it was
proved in bounds, and modelled, for all the statement's instances.
"""

from __future__ import annotations

from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.lockstep import can_interleave
from polymagic.ir.operations import select
from polymagic.ir.relocation import in_variable
from polymagic.ir.traverse import always_loaded, mentioned, replaced, rewrite, statements, walk
from polymagic.scop.budget import memoised
from polymagic.scop.model import Access, Statement


@memoised
def if_converted(statement: Statement) -> ir.Block:
    if not can_interleave(statement.body, with_masks=True):
        return statement.body
    body = rewrite(statement.body, _one_store)
    # Another copy of an access may have been proved only where its own condition holds.
    doubtful = {(n.array, n.index) for n in walk(body) if isinstance(n, ir.Load | ir.Store) and n.checked}
    safe = [
        a
        for a in statement.accesses
        if a.index and not a.certain and (a.storage, a.index) not in doubtful and _is_everywhere(a, statement)
    ]
    # Threads run a shared total's updates on copies, and those must stay in the form that was recognised.
    for write in (a for a in safe if a.write and a.storage not in statement.reductions):
        body = _stored_always(statement, body, write) if can_interleave(body) else body
    elements = {(a.storage, a.index) for a in safe}
    return tuple(new for stmt in body for new in _loaded_ahead(stmt, elements))


def _is_everywhere(access: Access, statement: Statement) -> bool:
    return (
        access.exact
        and access.counters == statement.counters
        and statement.domain.reset_tuple_id().is_subset(access.domain.reset_tuple_id())
    )


def _one_store(node: ir.Node) -> ir.Node:
    """Two sides of a choice that only store to the same element."""
    match node:
        case ir.If(cond, (ir.Store(checked=False) as first,), (ir.Store(checked=False) as second,)) if (
            first.array is second.array and first.index == second.index
        ):
            return replace(first, value=select(cond, first.value, second.value))
    return node


def _stored_always(statement: Statement, body: ir.Block, write: Access) -> ir.Block:
    """Only an element that the innermost loop does not move, which costs no traffic."""
    array = write.storage
    alone = all(a.index == write.index for a in statement.accesses if a.storage is array)
    conditional = any(
        isinstance(s, ir.Store) and s.array is array and s not in body for s in statements(body)
    )
    if not (alone and conditional and statement.counters) or statement.counters[-1] in mentioned(write.index):
        return body
    assert isinstance(array, ir.Array)
    element, var = ir.Load(array, write.index, checked=False), ir.Var(array.name, array.type)
    back = ir.Store(array, write.index, var, write.span, checked=False)
    return (ir.Assign(var, element), *in_variable(body, array, var), back)


def _loaded_ahead(stmt: ir.Stmt, safe: set[tuple[ir.Storage, tuple[ir.Expr, ...]]]) -> ir.Block:
    stored = {s.array for s in statements((stmt,)) if isinstance(s, ir.Store) and s is not stmt}
    first = stmt.cond if isinstance(stmt, ir.If) else getattr(stmt, "value", None)
    certain = set(always_loaded(first)) if first else set()
    early = {
        load: ir.Var(load.array.name, load.type)
        for load in walk((stmt,))
        if isinstance(load, ir.Load) and (load.array, load.index) in safe
        if load.array not in stored and load not in certain
    }
    return (*(ir.Assign(var, load) for load, var in early.items()), *replaced((stmt,), early))

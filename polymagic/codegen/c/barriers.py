"""Takes a kernel's barriers out of its branches, so that every thread reaches each of them.

OpenCL allows a barrier in a branch that a whole group takes, but drivers that run a group as a loop handle
it badly. PoCL copies all that follows such a branch, in time that doubles with each, and has miscompiled the
copies. So branches become *predicates* around the code between barriers, and a loop with barriers always
runs once, if need be with its predicate off.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

from polymagic.errors import Span
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, all_of, const, named, op
from polymagic.ir.structure import when
from polymagic.ir.traverse import assigned, contains, exits, mentioned, rewrite
from polymagic.ir.types import BOOL

_NO_SOURCE = ir.SourceLoop("rounds", Span(0))
# For each scope around some code, the variable that is true until the scope has been left.
Open = Mapping[ir.Label, ir.Var]


def has_barrier(stmt: ir.Stmt) -> bool:
    return contains((stmt,), ir.Barrier)


def unconditional(body: ir.Block) -> ir.Block:
    return tuple(_block(body, TRUE, {}))


def _block(block: ir.Block, taken: ir.Expr, scopes: Open) -> Iterator[ir.Stmt]:
    """Predicate a block, which runs if its branch is `taken` and none of the `scopes` has been left."""
    active = all_of([*scopes.values(), taken] if taken != TRUE else scopes.values())
    for synchronises, run in itertools.groupby(block, has_barrier):
        if not synchronises:
            yield from when(active, _leaving_by_flags(tuple(run), scopes))
            continue
        for stmt in run:
            match stmt:
                case ir.Barrier():
                    yield stmt
                case ir.If(cond, then, orelse):
                    yield ir.Assign(first := ir.Var("taken", BOOL), all_of([active, cond]))
                    if orelse:
                        yield ir.Assign(second := ir.Var("other", BOOL), all_of([active, op("not", first)]))
                    yield from _block(then, first, scopes)
                    yield from _block(orelse, second, scopes) if orelse else ()
                case ir.Scope(label, body) if label in exits(body):
                    yield ir.Assign(inside := ir.Var("running", BOOL), TRUE)
                    yield from _block(body, taken, {**scopes, label: inside})
                case ir.Scope(_, body):
                    yield from _block(body, taken, scopes)
                case _:
                    assert isinstance(stmt, ir.For | ir.While)
                    yield from _loop(stmt, active, scopes)


def _loop(loop: ir.For | ir.While, active: ir.Expr, scopes: Open) -> Iterator[ir.Stmt]:
    more, body = ir.Var("more", BOOL), loop.body
    if isinstance(loop, ir.While):
        first, again = TRUE if loop.once else loop.cond, loop.cond
    else:
        setup: list[ir.Stmt] = [ir.Assign(loop.var, loop.start)]
        stop = (
            loop.stop if mentioned(loop.stop).isdisjoint(assigned(body)) else named("stop", loop.stop, setup)
        )
        yield from when(active, tuple(setup))
        first = again = op("lt", loop.var, stop)
        body = (*body, ir.Assign(loop.var, op("add", loop.var, loop.step or const(1, loop.var.type))))
    yield ir.Assign(more, all_of([active, first]))
    test = ir.Assign(more, all_of([*scopes.values(), more, again]))
    yield ir.While(more, (*_block(body, more, scopes), test), loop.source or _NO_SOURCE, once=True)


def _leaving_by_flags(code: ir.Block, scopes: Open) -> ir.Block:
    if exits(code).isdisjoint(scopes):
        return code
    end = ir.Label("left")

    def rule(node: ir.Node) -> ir.Node | ir.Block:
        if isinstance(node, ir.Leave) and node.label in scopes:
            return ir.Assign(scopes[node.label], FALSE), ir.Leave(end)
        return node

    return (ir.Scope(end, rewrite(code, rule)),)

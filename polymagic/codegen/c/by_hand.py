"""Rewrites a hand-written kernel for OpenCL, which has no warps and few atomics.

Its threads may go different ways, so a warp's collectives are not enough to bring the whole group to the
barriers that stand in for them. Every thread reaches each barrier, and goes round each loop that has one
for as long as any other does.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from polymagic.codegen.c.barriers import has_barrier, unconditional
from polymagic.errors import DeviceError
from polymagic.ir import nodes as ir
from polymagic.ir.kernels import U32, WARP, as_compare_and_swap
from polymagic.ir.operations import ONE, ZERO, cast, const, dense, op
from polymagic.ir.traverse import rewrite, statements
from polymagic.ir.types import I64
from polymagic.lower.gpu.grid import number_in

_APART = "on OpenCL, all the lanes that a warp's sync names must reach that same sync"


def with_opencl_atomics(launch: ir.Launch) -> ir.Launch:
    def rule(node: ir.Node) -> ir.Node | ir.Block:
        match node:
            case ir.Store(atomic="add", value=value) if value.type.is_float:
                return as_compare_and_swap(node)
            case ir.Store(atomic="inc" | "dec"):
                return as_compare_and_swap(node)
        return node

    return replace(launch, body=rewrite(launch.body, rule))


def without_collectives(launch: ir.Launch) -> ir.Launch:
    """Send shuffles and ballots through local memory, which has a word for each lane of each warp.

    The sides of a branch run one after the other, so lanes cannot meet at different syncs. That is checked.
    """
    names = {stmt.name for stmt in statements(launch.body) if isinstance(stmt, ir.Collective)}
    thread, threads = number_in("thread", launch.block), math.prod(launch.block)
    words, arrived = (dense(name, U32, [const(-(-threads // WARP) * WARP)]) for name in ("lanes", "arrived"))
    first = op("and", thread, -WARP)

    def put(array: ir.Array, value: ir.Expr) -> ir.Stmt:
        return ir.Store(array, (thread,), cast(value, U32), checked=False)

    def word(array: ir.Array, lane: ir.Expr) -> ir.Expr:
        return ir.Load(array, (op("add", first, cast(lane, I64)),), checked=False)

    def ballot(node: ir.Collective, vote: Callable[[ir.Expr], ir.Expr]) -> ir.Block:
        lane, present = ir.Var("lane", I64), op("min", op("sub", threads, first), WARP)
        bit = op("shl", op("and", vote(lane), 1), cast(lane, U32))
        add = ir.Assign(node.var, op("or", node.var, op("and", bit, node.args[0])))
        return ir.Assign(node.var, const(0, U32)), ir.For(lane, ZERO, present, (add,), bounded=True)

    def rule(node: ir.Node) -> ir.Node | ir.Block:
        if not isinstance(node, ir.Collective):
            return node
        if node.name == "sync":
            absent = ballot(node, lambda lane: op("xor", word(arrived, lane), 1))
            check = ir.Check(op("eq", node.var, 0), DeviceError, _APART, node.span)
            return put(arrived, ONE), ir.Barrier(), *absent, check, ir.Barrier(), put(arrived, ZERO)
        take: ir.Block = (ir.Assign(node.var, word(words, op("and", node.args[-1], WARP - 1))),)
        if node.name == "ballot":
            take = ballot(node, lambda lane: word(words, lane))
        return put(words, node.args[1]), ir.Barrier(), *take, ir.Barrier()

    body, shared = rewrite(launch.body, rule), (*launch.shared, *([words] if names - {"sync"} else []))
    if "sync" in names:
        body, shared = (put(arrived, ZERO), *body), (*shared, arrived)
    return replace(launch, body=body, shared=shared)


def in_lockstep(launch: ir.Launch) -> ir.Launch:
    """Take the barriers out of their branches, and have the group vote on each round of a loop with any."""
    body = unconditional(launch.body)
    if not any(isinstance(stmt, ir.While) and has_barrier(stmt) for stmt in body):
        return replace(launch, body=body)
    latest, votes = dense("latest", I64, [ONE]), ir.Var("votes", I64)

    def post(cond: ir.Expr) -> ir.Block:
        return ir.If(cond, (ir.Store(latest, (ZERO,), votes, checked=False),)), ir.Barrier()

    def rule(node: ir.Node) -> ir.Node:
        if not (isinstance(node, ir.While) and has_barrier(node)):
            return node
        anyone = ir.Var("anyone", node.cond.type)
        count = ir.Assign(votes, op("add", votes, 1))
        look = ir.Assign(anyone, op("eq", ir.Load(latest, (ZERO,), checked=False), votes))
        return replace(node, cond=anyone, body=(*node.body, count, *post(node.cond), look, ir.Barrier()))

    start = ir.Assign(votes, ZERO), *post(op("eq", number_in("thread", launch.block), 0))
    return replace(launch, body=(*start, *rewrite(body, rule)), shared=(*launch.shared, latest))

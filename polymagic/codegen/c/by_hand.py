"""Rewrites a hand-written kernel for OpenCL, which has no warps and few atomics.

Its threads may go different ways, so a warp's collectives are not enough to bring the whole group to the
barriers that stand in for them. Every thread reaches each barrier, and goes round each loop that has one
for as long as any other does.
"""

from __future__ import annotations

import math
from dataclasses import replace

from polymagic.codegen.c.barriers import has_barrier, unconditional
from polymagic.ir import nodes as ir
from polymagic.ir.kernels import U32, WARP, as_compare_and_swap
from polymagic.ir.operations import ONE, ZERO, cast, const, dense, op
from polymagic.ir.traverse import contains, rewrite
from polymagic.ir.types import I64
from polymagic.lower.gpu.grid import number_in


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
    """Send shuffles and ballots through local memory, which has a word for each lane of each warp."""
    if not contains(launch.body, ir.Collective):
        return launch
    thread = number_in("thread", launch.block)
    words = dense("lanes", U32, [const(-(-math.prod(launch.block) // WARP) * WARP)])

    def word(lane: ir.Expr) -> ir.Expr:
        return ir.Load(words, (op("add", op("and", thread, -WARP), cast(lane, I64)),), checked=False)

    def rule(node: ir.Node) -> ir.Node | ir.Block:
        if not isinstance(node, ir.Collective):
            return node
        if node.name == "sync":
            return ir.Barrier()
        take: ir.Block = (ir.Assign(node.var, word(op("and", node.args[-1], WARP - 1))),)
        if node.name == "ballot":
            lane = ir.Var("lane", I64)
            vote = op("shl", op("and", word(lane), 1), cast(lane, U32))
            add = ir.Assign(node.var, op("or", node.var, op("and", vote, node.args[0])))
            present = op("min", op("sub", math.prod(launch.block), op("and", thread, -WARP)), WARP)
            take = ir.Assign(node.var, const(0, U32)), ir.For(lane, ZERO, present, (add,), bounded=True)
        offer = ir.Store(words, (thread,), cast(node.args[1], U32), checked=False)
        return offer, ir.Barrier(), *take, ir.Barrier()

    return replace(launch, body=rewrite(launch.body, rule), shared=(*launch.shared, words))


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

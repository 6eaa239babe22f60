"""Rewrites a kernel for OpenCL's work-groups, which promise less than CUDA's blocks.

There are no warps, so a shuffle goes through local memory. And no thread may leave while others have a
barrier before them, so in a kernel with barriers the threads stop only together.
"""

from __future__ import annotations

import math
from dataclasses import replace

from polymagic.codegen.c import by_hand
from polymagic.codegen.c.barriers import has_barrier, unconditional
from polymagic.codegen.polls import POLL_EVERY, STRIP, is_nested, is_short
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, TRUE, ZERO, all_of, cast, const, dense, op
from polymagic.ir.structure import strides_by_grid, when
from polymagic.ir.traverse import assigned, contains, mentioned, operands, rebuild, rewrite, statements
from polymagic.ir.types import BOOL, I32, I64, Type
from polymagic.lower.gpu.grid import number_in
from polymagic.lower.gpu.versions import version

# The stop flag of the call, as this thread sees it now.
STOPPED = ir.Op("stopped", (), I64)
# The name of each local copy of it. They must be volatile, or a compiler may read them when no vote is due.
VERDICT = "verdict"


def for_workgroups(launch: ir.Launch, switches: tuple[bool, ...]) -> ir.Launch:
    """Rewrite one version of a kernel with polls, no shuffles, and no barrier inside a branch."""
    if launch.by_hand:  # its name may be one of OpenCL's own
        launch = by_hand.with_opencl_atomics(replace(launch, name=f"{launch.name}_kernel"))
        return by_hand.in_lockstep(_Polls(by_hand.without_collectives(launch)).kernel())
    launch = _without_shuffles(replace(launch, body=version(launch, switches), switches=(), narrowed=None))
    launch = _Polls(launch).kernel()
    return replace(launch, body=unconditional(launch.body))


def _without_shuffles(launch: ir.Launch) -> ir.Launch:
    thread, exchanges = number_in("thread", launch.block), dict[Type, ir.Array]()

    def rule(node: ir.Node) -> ir.Node | ir.Block:
        match node:
            case ir.Assign(var, ir.Op("shuffle", (value, mask))):
                lanes = exchanges.setdefault(
                    var.type, dense("lanes", var.type, [const(math.prod(launch.block))])
                )
                take = ir.Assign(var, ir.Load(lanes, (op("xor", thread, mask),), checked=False))
                return ir.Store(lanes, (thread,), value, checked=False), ir.Barrier(), take, ir.Barrier()
        return node

    body = rewrite(launch.body, rule)
    return replace(launch, body=body, shared=(*launch.shared, *exchanges.values()))


def _is_long(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.While) or (isinstance(stmt, ir.For) and not is_short(stmt))


def _steering(body: ir.Block) -> set[ir.Storage]:
    """The variables and arrays that may decide whether a barrier is reached."""
    inside = list(statements(body))
    found = mentioned(tuple(each for stmt in inside if has_barrier(stmt) for each in operands(stmt)))
    sources = [(assigned((stmt,)), mentioned(stmt)) for stmt in inside if not has_barrier(stmt)]
    while (
        more := {each for written, read in sources if not found.isdisjoint(written) for each in read} - found
    ):
        found |= more
    return found


def _counted(counter: ir.Var) -> tuple[ir.Stmt, ir.Expr]:
    """A statement that counts a chance to poll, and the test of whether to take this one."""
    return ir.Assign(counter, op("and", op("add", counter, 1), POLL_EVERY - 1)), op("eq", counter, 0)


class _Polls:
    """Adds polls of the stop flag to a kernel.

    A thread that sees the stop flag skips the rest of its statement, up to where barriers stand. There the
    group *votes*: one thread looks at the flag for all, and they leave together.
    """

    def __init__(self, launch: ir.Launch) -> None:
        self._launch, self._end = launch, ir.Label("stopped")
        self._chances, self._steering = ir.Var("chances", I32), _steering(launch.body)
        self._verdicts: list[ir.Array] = []

    def kernel(self) -> ir.Launch:
        launch = self._launch
        loops = [
            s for s in statements(launch.body) if _is_long(s) or (isinstance(s, ir.For) and not s.bounded)
        ]
        if not loops:
            return launch
        # Once a call is stopped, the groups that have yet to start must not each run their loops.
        at_start = not all(isinstance(loop, ir.For) and strides_by_grid(loop) for loop in loops)
        if contains(launch.body, ir.Barrier) and not launch.by_hand:
            body = (*(self._vote((ir.Barrier(),)) if at_start else ()), *self._together(launch.body))
        else:
            body = (*(self._look(self._end) if at_start else ()), *self._alone(launch.body, self._end))
        return replace(launch, body=(ir.Scope(self._end, body),), shared=(*launch.shared, *self._verdicts))

    def _look(self, way_out: ir.Label) -> ir.Block:
        return when(cast(STOPPED, BOOL), (ir.Leave(way_out),))

    def _vote(self, between: ir.Block, is_due: ir.Expr = TRUE) -> ir.Block:
        """Build a vote, in which one thread reads the stop flag and the whole group leaves if it is set.

        There must be a barrier `between` the look and the leaving, and another before its next look.
        """
        self._verdicts.append(verdict := dense(VERDICT, BOOL, [ONE]))
        is_first = op("eq", number_in("thread", self._launch.block), 0)
        return (
            *when(
                all_of([is_due, is_first]), (ir.Store(verdict, (ZERO,), cast(STOPPED, BOOL), checked=False),)
            ),
            *between,
            *when(all_of([is_due, ir.Load(verdict, (ZERO,), checked=False)]), (ir.Leave(self._end),)),
        )

    def _together(self, block: ir.Block) -> ir.Block:
        code: list[ir.Stmt] = []
        for stmt in block:
            if has_barrier(stmt):
                stmt = rebuild(stmt, block=self._together)
                if isinstance(stmt, ir.For | ir.While) and _is_long(stmt):
                    # The body's own barriers serve, since `unconditional` makes every round reach them.
                    count, is_due = _counted(ir.Var("rounds", I32))
                    stmt = replace(stmt, body=(count, *self._vote(stmt.body, is_due)))
                code.append(stmt)
            elif any(map(_is_long, statements((stmt,)))):
                code.append(ir.Scope(skip := ir.Label("skip"), self._alone((stmt,), skip)))
                if not self._steering.isdisjoint(assigned((stmt,))):
                    code += (*self._vote((ir.Barrier(),)), ir.Barrier())
            else:
                code.append(stmt)
        return tuple(code)

    def _alone(self, block: ir.Block, way_out: ir.Label) -> ir.Block:
        def polled(stmt: ir.Stmt) -> ir.Stmt:
            if isinstance(stmt, ir.For) and _is_long(stmt) and not (stmt.step or is_nested(stmt)):
                return self._in_strips(stmt, way_out)
            stmt = rebuild(stmt, block=lambda inner: self._alone(inner, way_out))
            if isinstance(stmt, ir.For | ir.While) and _is_long(stmt):
                count, is_due = _counted(self._chances)
                return replace(stmt, body=(*stmt.body, count, *when(is_due, self._look(way_out))))
            return stmt

        return tuple(map(polled, block))

    def _in_strips(self, loop: ir.For, way_out: ir.Label) -> ir.For:
        """Strip-mine an innermost loop to poll between strips, which leaves the driver free to unroll it."""
        first = ir.Var(f"{loop.var.name}_strip", loop.var.type)
        following = op("add", first, STRIP)
        strip = replace(loop, start=first, stop=op("min", following, loop.stop))
        body = strip, *when(op("lt", following, loop.stop), self._look(way_out))
        return ir.For(first, loop.start, loop.stop, body, const(STRIP, loop.var.type))

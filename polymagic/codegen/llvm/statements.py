"""Lowers the statements that the CPU and the GPU have in common."""

from __future__ import annotations

import abc
import itertools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from polymagic.codegen.abi import Failure, Slot
from polymagic.codegen.llvm.builder import Value, memory_name, type_name
from polymagic.codegen.llvm.expressions import Unit, Vector
from polymagic.codegen.llvm.lanes import LaneAccesses
from polymagic.codegen.polls import STRIP, is_nested, is_short
from polymagic.ir import nodes as ir
from polymagic.ir.operations import const, evaluate, op
from polymagic.ir.traverse import assigned, blocks, by_age, contains, operands, set_in, walk

_MOST_UNROLLED = 400
# LLVM seeks a formula for an integer through all the loops that lead to it, in a time that is exponential
# in their number. So it may follow one through only so many in a row, and so many one within another.
_MOST_IN_A_ROW, _MOST_NESTED = 12, 8


def _unrolled_size(block: ir.Block) -> float:
    size = 0.0
    for stmt in block:
        if isinstance(stmt, ir.For | ir.While):
            trips = evaluate(op("sub", stmt.stop, stmt.start), {}) if isinstance(stmt, ir.For) else None
            size += (
                math.inf if trips is None or trips > ir.BRIEF else max(1, trips) * _unrolled_size(stmt.body)
            )
        else:
            size += len(list(walk(tuple(operands(stmt))))) + sum(map(_unrolled_size, blocks(stmt)))
    return size


def failure_recorder(state: str, more: str = "") -> str:
    """The function that keeps the first failure of a call, with `more`, and tells all threads to stop."""
    return f"""
define internal void @fail({state} %state, i64 %number, i64 %first, i64 %second) alwaysinline {{
  %failure = getelementptr i64, {state} %state, i64 {Slot.FAILURE:d}
  %swap = cmpxchg {state} %failure, i64 0, i64 %number monotonic monotonic
  %won = extractvalue {{i64, i1}} %swap, 1
  br i1 %won, label %record, label %done
record:
  %a = getelementptr i64, {state} %state, i64 {Slot.FIRST:d}
  %b = getelementptr i64, {state} %state, i64 {Slot.SECOND:d}
  store volatile i64 %first, {state} %a
  store volatile i64 %second, {state} %b{more}
  br label %done
done:
  store volatile i64 1, {state} %state
  ret void
}}"""


class Statements(LaneAccesses, abc.ABC):
    """Lowers the statements of one function. Every way out of the function leads to the block `exit`."""

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self._labels: dict[ir.Label, str] = {}
        self._loops_that_set = Counter[ir.Var]()
        self._depth = 0

    @abc.abstractmethod
    def special(self, stmt: ir.Stmt) -> None:
        """Lower a statement that only this side has, or has in its own way."""

    def poll(self, iterations: int = 1) -> None:
        """After so many iterations, leave the function if the call has failed or was interrupted."""
        stop = self.out.get(f"load volatile i64, {self.state} %state")
        with self.out.when(self.out.get(f"icmp ne i64 {stop}, 0"), rarely=True):
            self.out.jump("exit")

    def block(self, block: ir.Block) -> None:
        for is_straight, run in itertools.groupby(block, lambda stmt: isinstance(stmt, ir.Assign | ir.Store)):
            with self.straight_line(is_straight):
                for stmt in run:
                    self._statement(stmt)

    def _statement(self, stmt: ir.Stmt) -> None:
        out = self.out
        match stmt:
            case ir.Assign(var, ir.Op("fma", (x, y, total))) if total is var and self.unit.fast_math:
                # LLVM vectorises a sum only in this form, and then fuses it again.
                self.assign(var, self.value(op("add", var, op("mul", x, y))))
            case ir.Assign(var, value):
                self.assign(var, self.value(value))
            case ir.Store():
                self.store(stmt)
            case ir.If(cond, then, orelse):
                other, after = out.fresh("else"), out.fresh("endif")
                out.branch(self.value(cond).name, out.fresh("then"), other)
                self.block(then)
                out.jump(after, other)
                self.block(orelse)
                out.jump(after, after)
            case ir.While():
                self._while(stmt)
            case ir.For():
                self._for(stmt)
            case ir.Scope(label, body):
                self._labels[label] = after = out.fresh(label.name)
                self.block(body)
                out.jump(after, after)
            case ir.Leave(label):
                out.jump(self._labels[label])
            case ir.Check(cond, error, message, span):
                self.require(self.value(cond), Failure(error, message, span))
            case ir.Rebind(array, source, offset):
                type, position = self.pointer_type(source), self.value(offset)
                self.point(
                    array,
                    out.get(
                        f"getelementptr {memory_name(array.type)}, {type} {self.base(source)}, {position}"
                    ),
                    type,
                )
            case ir.Lanes(_, _, count, body):
                own = by_age(set_in(body))
                self.vector = Vector(
                    stmt, {var: out.slot(type_name(var.type, count), var.name) for var in own}
                )
                self.block(body)
                self.vector = None
            case _:
                self.special(stmt)

    def _while(self, loop: ir.While) -> None:
        out = self.out
        integers = by_age({var for var in assigned(loop.body) if var.type.is_integer and not self.vector})
        self._depth += 1
        self._hide(integers if self._depth % _MOST_NESTED == 0 else ())
        head, inside, after = out.fresh("while"), out.fresh("body"), out.fresh("endwhile")
        out.jump(inside if loop.once else head, head)
        out.branch(self.value(loop.cond).name, inside, after)
        self.block(loop.body)
        self.poll()
        out.jump(head, after)
        self._depth -= 1
        self._loops_that_set.update(integers)
        self._hide(var for var in integers if self._loops_that_set[var] % _MOST_IN_A_ROW == 0)

    def _hide(self, variables: Iterable[ir.Var]) -> None:
        """Pass some variables' values through memory that LLVM may not see through."""
        out = self.out
        for var in variables:
            place = f"{out.stack} {out.slot(type_name(var.type), 'hidden', start=None)}"
            out.do(f"store volatile {self.value(var)}, {place}")
            self.assign(var, Value(out.get(f"load volatile {type_name(var.type)}, {place}"), var.type))

    def on_stack(self, stmt: ir.Declare, count: int) -> None:
        array = stmt.array
        memory = self.out.slot(f"[{count} x {memory_name(array.type)}]", array.name, start=None)
        self.point(array, memory, self.out.stack)
        if stmt.zeroed:
            size = f"i64 {count * array.type.size}"
            self.out.call(
                "void",
                f"llvm.memset.p{self.unit.target.spaces.numbers[self.unit.target.stack]}.i64",
                f"{self.out.stack} {memory}",
                "i8 0",
                size,
                "i1 false",
            )

    def _for(self, loop: ir.For) -> None:
        start, stop, step = (
            self.value(e) for e in (loop.start, loop.stop, loop.step or const(1, loop.var.type))
        )
        trips = evaluate(op("sub", loop.stop, loop.start), {})
        if trips is not None and loop.unroll is None and self._is_brief(loop):
            loop = replace(loop, unroll=ir.IN_FULL)
        if is_short(loop):
            self._count(loop, start, stop, step, polls=False)
        elif is_nested(loop) or loop.step is not None:
            self._count(loop, start, stop, step, polls=True)
        else:
            self._strips(loop, start, stop)

    def _is_brief(self, loop: ir.For) -> bool:
        """Whether a loop on the CPU is small enough to be unrolled.

        LLVM unrolls nothing for a CPU unless it is told to, since that is slow to compile.
        """
        return not self.unit.target.kernel_convention and _unrolled_size((loop,)) <= _MOST_UNROLLED

    def _strips(self, loop: ir.For, start: Value, stop: Value) -> None:
        out, math = self.out, self.math
        type = loop.var.type
        position, head, after = out.slot(type_name(type), "strip"), out.fresh("strip"), out.fresh("endstrip")
        out.do(f"store {start}, {self.out.stack} {position}")
        out.jump(head, head)
        first = Value(out.get(f"load {type_name(type)}, {self.out.stack} {position}"), type)
        end = math.apply("min", [Value(out.get(f"add nsw {first}, {STRIP}"), type), stop], type)
        self._count(loop, first, end, math.constant(1, type), polls=False)
        out.branch(math.compare("lt", end, stop).name, out.fresh("more"), after, rarely=True)
        self.poll(STRIP)
        out.do(f"store {end}, {self.out.stack} {position}")
        out.jump(head, after)

    def _count(self, loop: ir.For, start: Value, stop: Value, step: Value, polls: bool) -> None:
        out = self.out
        head, after = out.fresh(f"for_{loop.var.name}"), out.fresh("endfor")
        tags, hints = self.access_tags, ""
        if loop.parallel and not self.vector and not contains(loop.body, ir.For, ir.While):
            group = out.module.metadata("distinct !{}")
            independent = out.module.metadata(f'!{{!"llvm.loop.parallel_accesses", {group}}}')
            self.access_tags, hints = f", !llvm.access.group {group}", f", {independent}"
        if loop.unroll is not None:
            hint = {ir.IN_FULL: 'full"', 1: 'disable"'}.get(loop.unroll, f'count", i32 {loop.unroll}')
            hints += ", " + out.module.metadata(f'!{{!"llvm.loop.unroll.{hint}}}')
        self.assign(loop.var, start)
        out.branch(self.math.compare("lt", start, stop).name, head, after)
        self.block(loop.body)
        self.access_tags = tags
        # The model has shown that bounds and steps are far from the ends of 64 bits.
        following = Value(out.get(f"add nsw {self.value(loop.var)}, {step.name}"), step.type)
        self.assign(loop.var, following)
        more = self.math.compare("lt", following, stop)
        if polls:
            out.branch(more.name, out.fresh("more"), after)
            self.poll()
        properties = out.module.metadata(f"distinct !{{{{0}}{hints}}}")
        targets = f"label %{head}" if polls else f"{more}, label %{head}, label %{after}"
        out.do(f"br {targets}, !llvm.loop {properties}")
        out.begin(after)

"""Follows IR at a call's sizes, through a few iterations of each loop. Every estimate sums such a trace."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from polymagic.ir import nodes as ir
from polymagic.ir.operations import THREADS, evaluate, product
from polymagic.ir.traverse import assigned, blocks, contains, mentioned, operands, rewrite, set_in, statements
from polymagic.ir.types import I64, Number
from polymagic.machine.gpu import WARP
from polymagic.machine.operations import Count, count

Known = Mapping[ir.Var, Number]
Trace = list["Visit"]
Loop = ir.For | ir.While | ir.Tasks | ir.Lanes

_UNKNOWN_TRIPS, _UNKNOWN_SIZE = 30, 1024
# Variables that stand for what only the machine knows, so that expressions in it can be evaluated.
_PLACES = {
    name: ir.Var(name, I64)
    for name in (THREADS.name, *(f"{what}.{axis}" for what in ("grid", "block", "thread") for axis in "xyz"))
}
THREAD = tuple(_PLACES[f"thread.{axis}"] for axis in "xyz")
_GRID = {_PLACES[f"grid.{axis}"] for axis in "xyz"}
_ONE_BLOCK = {var: 1 if var in _GRID else 0 for var in _PLACES.values()}


class DependsOnData(Exception):
    """The arguments' sizes do not tell how long some loop runs."""


@dataclass(frozen=True)
class Sampling:
    """How many iterations to look at: in one loop, and in a whole nest.

    An `exact` trace guesses nothing, and raises `DependsOnData` instead.
    """

    each: int
    nest: int
    exact: bool = False


class Visit(NamedTuple):
    """A statement, with the values `known` before it and the count of its `own` operations.

    What is inside it runs so many `times`, and its `passes` stand for equal shares of those. They are some
    iterations of a loop, the sides of a branch that may be taken, or some threads of a block.
    """

    stmt: ir.Stmt
    known: Known
    own: Count
    times: float = 0
    passes: Sequence[Trace] = ()

    @property
    def share(self) -> float:
        """How many runs each pass stands for."""
        return self.times / len(self.passes) if self.passes else 0

    def value(self, expr: ir.Expr, default: int = _UNKNOWN_SIZE) -> int:
        return value(expr, self.known, default)


def follow(
    block: ir.Block,
    known: Known,
    sampling: Sampling,
    sketches: Mapping[str, ir.Block] | None = None,
    threads: int | None = None,
) -> Trace:
    """Trace a function's body. Code that is shared among a CPU's `threads` needs their number.

    A kernel is followed as if one block did all its work. One that has a sketch is followed through that,
    as if by one thread.
    """
    if threads:
        block, known = _with_places(block), {**known, _PLACES[THREADS.name]: threads}
    return _Follower(known, sampling, sketches or {}).block(block, sampling.nest)


def is_spread(loop: ir.Stmt) -> bool:
    """Whether it is a loop of a kernel whose iterations different threads take."""
    if not (isinstance(loop, ir.For) and loop.step):
        return False
    return bool(loop.source and loop.source.processor) or not _GRID.isdisjoint(mentioned(loop.step))


def value(expr: ir.Expr, known: Known, default: int = _UNKNOWN_SIZE) -> int:
    """The value of an integer expression, or a default if it is not known."""
    found = evaluate(expr, known)
    return default if found is None else int(found)


def elements(array: ir.Array, known: Known) -> int:
    return value(product(array.shape), known)


def _with_places(block: ir.Block) -> ir.Block:
    def placed(node: ir.Node) -> ir.Node:
        return _PLACES.get(node.name, node) if isinstance(node, ir.Op) else node

    return rewrite(block, placed)


def _varies(loop: ir.For | ir.Tasks | ir.Lanes) -> bool:
    """Whether its counter may decide how much is done inside it."""
    if contains(loop.body, ir.Launch):
        return True
    control = [stmt for stmt in statements(loop.body) if isinstance(stmt, ir.If | Loop)]
    deciding = mentioned(tuple(expr for stmt in control for expr in operands(stmt)))
    set_inside = set_in(loop.body)
    return loop.var in deciding or not deciding.isdisjoint(set_inside)


@dataclass
class _Follower:
    """Follows code with the values that are `known`, and makes its trace.

    `known` is replaced and never changed, since visits keep it.
    """

    known: Known
    sampling: Sampling
    sketches: Mapping[str, ir.Block]
    _in_sketch: bool = False
    _counts: dict[ir.Stmt, Count] = field(default_factory=dict)
    _varying: dict[ir.Stmt, bool] = field(default_factory=dict)
    _kernels: dict[ir.Launch, ir.Block] = field(default_factory=dict)

    def block(self, block: ir.Block, room: int) -> Trace:
        trace = []
        for stmt in block:
            if stmt not in self._counts:
                self._counts[stmt] = count(tuple(operands(stmt)) if blocks(stmt) else stmt)
            trace.append(Visit(stmt, self.known, self._counts[stmt], *self._inside(stmt, room)))
        return trace

    def _inside(self, stmt: ir.Stmt, room: int) -> tuple[float, Sequence[Trace]]:
        match stmt:
            case ir.Assign(var, expr):
                self._set(var, evaluate(expr, self.known))
            case ir.Foreign(var):
                self._set(var, None)
            case ir.If():
                return 1, self._sides(stmt, room)
            case ir.For() | ir.Tasks() | ir.Lanes():
                return self._iterations(stmt, room)
            case ir.While():
                return self._trips(stmt, room)
            case ir.Launch():
                return self._threads(stmt)
            case ir.Scope(_, body) if self.sampling.exact and any(
                isinstance(loop, Loop) and contains(loop.body, ir.Leave) for loop in body
            ):
                raise DependsOnData
            case ir.Scope() | ir.Instance() | ir.Disjoint() | ir.Packed():
                return 1, [self.block(stmt.body, room)]
        return 0, ()

    def _set(self, var: ir.Var, value: Number | None) -> None:
        if value is None and var.type.is_integer and not self.sampling.exact:
            value = _UNKNOWN_SIZE
        if value is not None:
            self.known = {**self.known, var: value}
        elif var in self.known:
            self.known = {other: each for other, each in self.known.items() if other is not var}

    def _forget(self, block: ir.Block) -> None:
        """Drop the values that may be stale after some code. For a guess, those are better than none."""
        for var in assigned(block) if self.sampling.exact else ():
            self._set(var, None)

    def _sides(self, stmt: ir.If, room: int) -> list[Trace]:
        """Trace the sides of a branch that may run.

        Guards are taken to pass, and loops to go on.
        """
        sides = stmt.then, stmt.orelse
        unlikely = [any(isinstance(s, ir.Leave | ir.Fallback) for s in side) for side in sides]
        holds = unlikely[1] if any(unlikely) else evaluate(stmt.cond, self.known)
        if holds is not None:
            return [self.block(stmt.then if holds else stmt.orelse, room)]
        before, first = self.known, self.block(stmt.then, room // 2)
        self.known = {**self.known, **before}
        both = [first, self.block(stmt.orelse, room // 2)]
        self._forget((stmt,))
        return both

    def _range(self, loop: ir.For | ir.Tasks | ir.Lanes) -> range:
        if isinstance(loop, ir.Lanes):
            return range(first := value(loop.first, self.known, 0), first + loop.count)
        if isinstance(loop, ir.Tasks):
            return range(value(loop.count, self.known, _UNKNOWN_TRIPS))
        if self.sampling.exact and any(evaluate(end, self.known) is None for end in (loop.start, loop.stop)):
            raise DependsOnData
        start, step = value(loop.start, self.known, 0), 1
        if loop.step and not (self._in_sketch and is_spread(loop)):
            step = max(value(loop.step, self.known, 1), 1)
        return range(start, value(loop.stop, self.known, start + _UNKNOWN_TRIPS), step)

    def _iterations(self, loop: ir.For | ir.Tasks | ir.Lanes, room: int) -> tuple[float, list[Trace]]:
        if loop not in self._varying:
            self._varying[loop] = not isinstance(loop, ir.Lanes) and _varies(loop)
        values, passes = self._range(loop), []
        trips = max(0, -((values.start - values.stop) // values.step))  # `len` stops at 63 bits
        samples = min(trips, max(1, min(self.sampling.each, room)) if self._varying[loop] else 1)
        self._forget(loop.body)
        for k in range(samples):
            self._set(loop.var, values[(trips * (2 * k + 1) - 1) // (2 * samples)])
            passes.append(self.block(loop.body, room // samples))
        self._forget((loop,))
        return trips, passes

    def _trips(self, loop: ir.While, room: int) -> tuple[float, list[Trace]]:
        """The number of a `while` loop's trips, and the traces of some.

        To be exact, follow each trip of a loop outside the model, such as time steps that swap buffers.
        """
        if not self.sampling.exact:
            return _UNKNOWN_TRIPS, [self.block(loop.body, room)]
        passes: list[Trace] = []
        while (holds := (loop.once and not passes) or evaluate(loop.cond, self.known)) != 0:
            if holds is None or len(passes) >= room:
                raise DependsOnData
            passes.append(self.block(loop.body, max(1, room // self.sampling.each)))
        return len(passes), passes

    def _threads(self, launch: ir.Launch) -> tuple[float, list[Trace]]:
        """The number of a block's threads, and the traces of two.

        The first and the last warp of a block may have different jobs.
        """
        if launch not in self._kernels:
            self._kernels[launch] = _with_places(self.sketches.get(launch.name, launch.body))
        self._in_sketch, on_host, (x, y, z) = launch.name in self.sketches, self.known, launch.block
        threads, passes = 1 if self._in_sketch else x * y * z, []
        for number in dict.fromkeys((0, (threads - 1) // WARP * WARP)):
            place = dict(zip(THREAD, (number % x, number // x % y, number // x // y), strict=True))
            self.known = {**on_host, **_ONE_BLOCK, **place}
            passes.append(self.block(self._kernels[launch], self.sampling.nest // self.sampling.each))
        self._in_sketch, self.known = False, on_host
        return threads, passes

"""Tests for the guard that a loop's iterations touch different elements, by subscripts that are not affine.

There are two. The subscripts may determine the loop's counter (`injectivity`), which takes a few operations
to test. Or each iteration may keep to a range beyond those of all before it, as in Blume and Eigenmann's
range test. For that the guard runs through the loop, but not through those inside it.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Container, Iterator, Sequence, Set
from dataclasses import dataclass

from polymagic.ir import nodes as ir
from polymagic.ir.forward import Values
from polymagic.ir.operations import FALSE, TRUE, ZERO, all_of, any_of, cast, const, fold, op, select
from polymagic.ir.polynomial import exact
from polymagic.ir.traverse import (
    assigned,
    blocks,
    mentioned,
    operands,
    rename,
    size,
    statements,
    stored,
    substitute,
    walk,
)
from polymagic.ir.types import BOOL, I64
from polymagic.scop import samples
from polymagic.scop.budget import afford
from polymagic.scop.injectivity import Inference
from polymagic.scop.intervals import Intervals, Unbounded
from polymagic.scop.model import Inspection

_FAR = 1 << 61
# What writing a test and trying it on samples costs, for each of its nodes.
_NODE = 150
# Finds whether the iterations are apart, and how many of them tell. It may add to the intervals' code.
_Judge = Callable[[Intervals], tuple[ir.Expr, ir.Expr]]


@dataclass(frozen=True)
class _Use:
    """The subscripts of an access, and the loops around it."""

    index: tuple[ir.Expr, ...]
    loops: tuple[ir.For, ...]
    write: bool


def _uses(block: ir.Block, array: ir.Array, loops: tuple[ir.For, ...], tested: ir.For) -> Iterator[_Use]:
    for stmt in block:
        for node in (stmt, *walk(tuple(operands(stmt)))):
            if isinstance(node, ir.Load | ir.Store) and node.array is array:
                yield _Use(node.index, loops, isinstance(node, ir.Store))
        around = (*loops, stmt) if isinstance(stmt, ir.For) else loops
        if isinstance(stmt, ir.If) and tested in loops[:-1]:
            for cond, side in ((stmt.cond, stmt.then), (op("not", stmt.cond), stmt.orelse)):
                part = _part_where(cond, loops[-1])
                yield from _uses(
                    substitute(side, {loops[-1].var: part.var}), array, (*loops[:-1], part), tested
                )
        else:
            yield from (use for inner in blocks(stmt) for use in _uses(inner, array, around, tested))


def _part_where(cond: ir.Expr, loop: ir.For) -> ir.For:
    """The iterations of a loop that may pass a test of its counter, as a loop with a counter of its own."""
    if not (isinstance(cond, ir.Op) and cond.name in ("lt", "le") and I64.holds(cond.args[0].type)):
        return loop
    if any(isinstance(node, ir.Load) for node in walk(cond)):
        return loop
    low, high = (cast(arg, I64) for arg in cond.args)
    slack = op("sub", op("sub", high, low), int(cond.name == "lt"))
    # The counter cancels in the new bound, once the guard has seen that the test's operands do not wrap.
    match exact(slack, []).terms.get((loop.var,)):
        case 1:
            start, stop = op("max", loop.start, op("sub", loop.var, slack)), loop.stop
        case -1:
            start, stop = loop.start, op("min", loop.stop, op("add", op("add", loop.var, slack), 1))
        case _:
            return loop
    return ir.For(ir.Var(loop.var.name, I64), start, stop, ())


class Inspector:
    """Writes the tests for one nest, given with all its loops counted, affine or not.

    The model leaves the loops that are `recounted` in another form, so their assumptions are tested here.
    """

    def __init__(self, counted: ir.Block, recounted: Container[ir.SourceLoop]) -> None:
        self._counted, self._recounted = counted, recounted

    @functools.cached_property
    def _block(self) -> ir.Block:
        return Values(stored(self._counted), {}, for_analysis=True).run(self._counted)

    @functools.cached_property
    def _loops(self) -> dict[ir.Var, list[ir.For]]:
        return {s.var: [s] for s in statements(self._block) if isinstance(s, ir.For)}

    @functools.cached_property
    def _varying(self) -> Set[ir.Storage]:
        return {*assigned(self._block), *stored(self._block)}

    def inspection(self, source: ir.SourceLoop, array: ir.Array) -> Inspection | None:
        """A test that no two iterations of a loop touch one element, if ordinary sizes would pass it."""
        loops = [s for s in statements(self._block) if isinstance(s, ir.For) and s.source is source]
        if len(loops) != 1:
            return None
        uses = [use for use in _uses(self._block, array, (), loops[0]) if loops[0] in use.loops]
        if len({len(use.index) for use in uses}) != 1:
            return None
        self._loops.update((loop.var, [loop]) for use in uses for loop in use.loops)
        depth = uses[0].loops.index(loops[0])
        if any(loop.source in self._recounted for loop in uses[0].loops[: depth + 1]):
            return None
        parts = self._tests(uses, depth)
        reason = f"iterations of {source.title} may touch the same element of {array.title}"
        code = tuple(stmt for part in parts for stmt in part.code)
        return Inspection(code, all_of(part.holds for part in parts), reason) if parts else None

    def _tests(self, uses: Sequence[_Use], depth: int) -> list[samples.Test]:
        if test := self._injective(uses, depth, depth):
            return [test]
        inner = range(depth + 1, min(len(use.loops) for use in uses))
        if all(len(use.loops) == depth + 1 for use in uses):
            return []
        for d in range(len(uses[0].index)):
            if test := self._ranges_apart(uses, depth, [use.index[d] for use in uses]):
                return [test]
        # The blocks of a flat matrix interleave, but the counter of a column keeps to its range.
        for goal in inner:
            apart = self._ranges_apart(uses, depth, [use.loops[goal].var for use in uses])
            if apart and (test := self._injective(uses, depth, goal)):
                return [test, apart]
        # The rows of a triangle that is packed by columns interleave too, but its columns do not.
        if inner and (turned := self._interchanged(uses, depth)):
            for d in range(len(uses[0].index)):
                apart = self._ranges_apart(turned, depth, [use.index[d] for use in turned])
                if apart and (test := self._injective(turned, depth + 1, depth + 1)):
                    return [test, apart]
        return []

    def _interchanged(self, uses: Sequence[_Use], depth: int) -> list[_Use]:
        """The uses in a triangle, or a few more, with its loop at `depth` and the next in the other order."""
        outer, inner = uses[0].loops[depth : depth + 2]
        if any(use.loops[depth + 1 :] != (inner,) for use in uses) or inner.source in self._recounted:
            return []
        bounds = (exact(end, []) for end in (inner.start, inner.stop))
        moving = {term for end in bounds for term in end.collect(lambda atom: outer.var in mentioned(atom))}
        if moving - {()} != {(outer.var,)}:
            return []
        corners = [{outer.var: end} for end in (outer.start, op("sub", outer.stop, 1))]
        start = fold("min", [substitute(inner.start, corner) for corner in corners])
        stop = fold("max", [substitute(inner.stop, corner) for corner in corners])
        across = ir.For(column := ir.Var(inner.var.name, I64), start, stop, ())
        is_upper = outer.var in mentioned(inner.start)
        down = _part_where(op("le", inner.start, column) if is_upper else op("lt", column, inner.stop), outer)
        self._loops |= {loop.var: [loop] for loop in (across, down)}
        names, loops = {inner.var: column, outer.var: down.var}, (*uses[0].loops[:depth], across, down)
        return [_Use(substitute(use.index, names), loops, use.write) for use in uses]

    def _is_readable(self, expr: ir.Expr, use: _Use, known: int) -> bool:
        """Whether the guard can bound an expression, while it runs through the `known` outer loops."""
        counters = [loop.var for loop in use.loops]
        loads = tuple(node for node in walk(expr) if isinstance(node, ir.Load))
        return mentioned(expr) & self._varying <= set(counters) and (
            mentioned(loads).isdisjoint(counters[known:])
        )

    def _injective(self, uses: Sequence[_Use], depth: int, goal: int) -> samples.Test | None:
        """A test that, in one run of the loop at `depth`, the element determines the counter at `goal`."""
        outer = uses[0].loops[:depth]
        # Loops side by side share the counter for their depth.
        moving = [ir.Var("counter", I64) for _ in range(depth, max(len(use.loops) for use in uses))]
        shared = [dict(zip((loop.var for loop in use.loops[depth:]), moving, strict=False)) for use in uses]
        dimensions = [
            [substitute(use.index[d], names) for use, names in zip(uses, shared, strict=True)]
            for d in range(len(uses[0].index))
            if all(self._is_readable(use.index[d], use, depth) for use in uses)
        ]
        dimensions = [each for each in dimensions if not mentioned(tuple(each)).isdisjoint(moving)]
        loaded = mentioned(
            tuple(n for each in dimensions for n in walk(tuple(each)) if isinstance(n, ir.Load))
        )
        known = max((k + 1 for k, loop in enumerate(outer) if loop.var in loaded), default=0)
        ranges = {
            counter: list(dict.fromkeys(use.loops[d] for use in uses if d < len(use.loops)))
            for d, counter in enumerate(moving, depth)
        }
        rings = []

        def judge(intervals: Intervals) -> tuple[ir.Expr, ir.Expr]:
            inference = Inference(intervals, set(moving))
            inference.from_subscripts([[intervals.polynomial(e) for e in each] for each in dimensions])
            if (cond := inference.determined.get(counter := moving[goal - depth])) is None:
                raise Unbounded
            rings.extend(inference.rings)
            with contextlib.suppress(Unbounded):
                width = intervals.of(counter).width
                is_telling = all_of(op("lt", 0, each) for each in inference.widths)
                return any_of([op("eq", width, 0), cond]), select(is_telling, op("add", width, 1), 0)
            return cond, const(_FAR)

        if not dimensions or (test := self._test(outer[:known], judge, ranges)) is None:
            return None
        # A ring that is read, or that has no head, is mostly there to be gone round many times.
        has_head = all(any(not mentioned(a) & set(moving) for a in ring.atoms()) for ring in rings)
        always = bool(rings) and not (has_head and all(use.write for use in uses))
        return test if samples.passes(test, self._sizes(uses), always) else None

    def _ranges_apart(self, uses: Sequence[_Use], depth: int, keys: Sequence[ir.Expr]) -> samples.Test | None:
        """A test that each iteration of the loop at `depth` has its `keys` beyond all earlier ones."""
        if not all(self._is_readable(key, use, depth + 1) for key, use in zip(keys, uses, strict=True)):
            return None
        least, most = ir.Var("least", I64), ir.Var("most", I64)

        def judge(intervals: Intervals) -> tuple[ir.Expr, ir.Expr]:
            lows, highs = [], []
            for key, loops in dict.fromkeys(
                (k, u.loops[depth + 1 :]) for k, u in zip(keys, uses, strict=True)
            ):
                runs = intervals.named(all_of(_may_run(loop, intervals) for loop in loops))
                lows.append(select(runs, intervals.of(key).low, _FAR))
                highs.append(select(runs, intervals.of(key).high, -_FAR))
            low, high = intervals.named(fold("min", lows)), intervals.named(fold("max", highs))
            apart = intervals.named(any_of([op("lt", most, low), op("lt", high, least)]))
            # A range tells nothing alone, and then of itself and the one before.
            is_telling = intervals.named(op("and", op("le", low, high), op("le", least, most)))
            intervals.code += [
                ir.Assign(least, op("min", least, low)),
                ir.Assign(most, op("max", most, high)),
            ]
            return apart, select(is_telling, const(2), ZERO)

        start = ir.Assign(least, const(_FAR)), ir.Assign(most, const(-_FAR))
        test = self._test(uses[0].loops[: depth + 1], judge, {}, start)
        return test if test and samples.passes(test, self._sizes(uses), always=True) else None

    def _sizes(self, uses: Sequence[_Use]) -> Set[ir.Storage]:
        return mentioned(tuple(end for use in uses for loop in use.loops for end in (loop.start, loop.stop)))

    def _test(
        self, known: Sequence[ir.For], judge: _Judge, ranges: dict[ir.Var, list[ir.For]], start: ir.Block = ()
    ) -> samples.Test | None:
        """Have a judge's code run for each iteration of the `known` loops, with `start` before the last."""
        loops = self._loops | ranges
        holds, formal, count = ir.Var("apart", BOOL), ir.Var("defined", BOOL), ir.Var("iterations", I64)

        def within(depth: int) -> Intervals:
            return Intervals({*self._varying, *loops} - {loop.var for loop in known[:depth]}, loops)

        def code(intervals: Intervals) -> ir.Block:
            conds = [(holds, c) for c in intervals.needs] + [(formal, c) for c in intervals.formalities]
            updates = (ir.Assign(var, op("and", var, c)) for var, c in dict.fromkeys(conds) if c != TRUE)
            return (*intervals.code, *updates)

        try:
            apart, iterations = judge(intervals := within(len(known)))
            intervals.needs.append(apart)
            for stmt in statements(self._block):
                if isinstance(stmt, ir.Assume) and stmt.source in self._recounted:
                    intervals.confine(intervals.polynomial(stmt.value), stmt.low, stmt.high)
            body = (*code(intervals), ir.Assign(count, op("add", count, iterations)))
            for depth, loop in reversed(list(enumerate(known))):
                first, stop = map((intervals := within(depth)).point, (loop.start, loop.stop))
                body, start = (*code(intervals), *start, ir.For(loop.var, first, stop, body)), ()
        except Unbounded:
            return None
        afford(_NODE * size(body))
        body = rename(body, {loop.var: ir.Var(loop.var.name, I64) for loop in known})
        setup = ir.Assign(holds, TRUE), ir.Assign(formal, TRUE), ir.Assign(count, ZERO)
        return samples.Test((*setup, *body), holds, formal, count) if apart != FALSE else None


def _may_run(loop: ir.For, intervals: Intervals) -> ir.Expr:
    length = intervals.polynomial(loop.stop) - intervals.polynomial(loop.start)
    return op("lt", 0, intervals.of_poly(length).high)

"""Python's loops, whose bodies are translated until the types of their variables settle, or are unrolled."""

from __future__ import annotations

import abc
import ast
from collections.abc import Callable, Sequence
from dataclasses import replace

from polymagic.errors import SourceError
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import (
    calls,
    lists,
    mixed,
    nests,
)
from polymagic.frontends.python.assignments import Assignments
from polymagic.frontends.python.joins import Edge, Scope, hoping, signature
from polymagic.frontends.python.names import Names, accumulations, bound, subscripted
from polymagic.frontends.python.refusals import NotConstant, TwoTypes
from polymagic.frontends.python.values import (
    PY_INT,
    Iteration,
    Mixed,
    Number,
    Scalar,
    Value,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, TRUE, ZERO, const, op, usually
from polymagic.ir.structure import scope as structured
from polymagic.ir.types import BOOL, I64

# The most times that unrolled loops may repeat a statement.
MOST_UNROLLED = 256
# The most iterations of a loop that is unrolled because its body needs a constant.
_SHORT = 16


class Loops(Assignments):
    def __init__(self) -> None:
        super().__init__()
        self.unassigned: list[SourceError] = []
        self.remarks: dict[str, None] = {}
        self._heads: dict[tuple[object, ...], Scope] = {}
        # For each loop, the variables that may end an iteration with another type than their main one.
        self._unsettled: dict[tuple[object, ...], set[str]] = {}
        self._nests: dict[tuple[object, ...], ast.For] = {}
        self.repeats = 1

    @abc.abstractmethod
    def block(self, body: Sequence[ast.stmt]) -> None: ...

    def _branch(self, body: Sequence[ast.stmt], variables: Scope, edges: list[Edge]) -> ir.Block:
        self.frame.scope = dict(variables)
        with self.apart() as code:
            self.block(body)
            if self.frame.scope is not None:
                edges.append(self.frame.joins.edge(self.frame.scope))
        return tuple(code)

    def _while(self, stmt: ast.While) -> None:
        def begin(stop: ir.Label) -> ir.Expr:
            cond = self.condition(stmt.test)
            if not self.code:
                return cond
            self.code.append(ir.If(op("not", cond), (ir.Leave(stop),)))
            return TRUE

        endless = isinstance(stmt.test, ast.Constant) and bool(stmt.test.value)
        self._loop(stmt, "while", Names(), begin, (), None if endless else lambda breaks: None)

    def _for(self, stmt: ast.For) -> None:
        """Translate a `for` loop.

        A short one is unrolled if its body needs a constant. The first iteration is peeled if it changes a
        variable's type, as when a sum of arrays starts from 0.
        """
        items = calls.iteration(self, self.value(stmt.iter))
        for name in sorted(self._lists_written(stmt) & nests.followed(stmt.iter)):
            raise Refusal(f"`{name}` is changed by a loop over it", f"Loop over range(len({name})).")
        if items.is_unrolled or nests.is_to_be_unrolled(stmt, items):
            return self._unrolled(stmt, items)
        if items.factors and not (stmt.orelse or nests.breaks(stmt.body)):
            return self._nest(stmt, items.factors)
        frame, before = self.frame, dict(self.scope)
        returns, missed = len(frame.returns), len(self.unassigned)
        try:
            with self.apart() as code:
                self._rolled(stmt, items)
            self.code += code
            return None
        except TwoTypes:
            self.sizes.enlist(items.count)
            if not isinstance(runs := self.sizes.decided(op("lt", 0, items.count)), ir.Const):
                raise
            rest = nests.after_first(self, items) if runs.value else None
            items = replace(items, count=ONE if rest else ZERO)
        except SourceError:
            is_short = isinstance(items.count, ir.Const) and items.count.value <= _SHORT
            if not (is_short and self.refused is NotConstant):
                raise
            rest = None
        frame.scope = before
        del frame.returns[returns:], self.unassigned[missed:]
        return self._unrolled(stmt, items, rest)

    def _rolled(self, stmt: ast.For, items: Iteration) -> None:
        """Emit a loop, whose own variables are set anew in each iteration, and once more after it."""
        name = next(
            (n.id.partition("'")[0] for n in ast.walk(stmt.target) if isinstance(n, ast.Name)), "item"
        )
        trip = ir.Var("trip", I64)
        start, step = items.progression or (ZERO, ONE)
        counter = ir.Var(name if items.progression else ir.Coined(name), I64)
        direct = isinstance(step, ir.Const) and abs(step.value) == 1
        # A counter that steps by one is tested itself, so that the model's dimension is the user's.
        stop = self.saved(op("add", start, op("mul", step, items.count)), "stop")
        test = op("lt", trip, items.count)
        if direct:
            test = op("lt", counter, stop) if step == ONE else op("lt", stop, counter)
        self.code += [ir.Assign(trip, ZERO), ir.Assign(counter, start)]
        steps = ir.Assign(trip, op("add", trip, 1)), ir.Assign(counter, op("add", counter, step))
        # Only the items of a range can be worked out again afterwards: an array may have changed.
        own = bound(stmt.target) - bound(*stmt.body) if items.progression else Names()

        def item(k: ir.Expr, value: ir.Expr) -> Value:
            found = items.item(k if items.progression else value)
            return (
                replace(found, parts=(value,)) if items.progression and isinstance(found, Scalar) else found
            )

        def begin(_: ir.Label) -> ir.Expr:
            value = self.saved(counter, name)
            if isinstance(step, ir.Const) and isinstance(value, ir.Var):
                last = op("sub", stop, step)
                self.sizes.confine(value, *((start, last) if step.value > 0 else (last, start)))
            self.bind(stmt.target, self.frozen(item(trip, value), name))
            return test

        def finish(breaks: bool) -> None:
            if own & self.frame.liveness.head[stmt]:
                ran, edges, before = op("lt", 0, items.count), [], self.scope
                with self.apart() as some:
                    self.frame.scope = dict(before)
                    self.bind(stmt.target, item(trip, self.saved(op("sub", stop, step), name)))
                    edges.append(self.frame.joins.edge(self.scope))
                with self.apart() as none:
                    edges.append(self.frame.joins.edge(before))
                ran = usually(ran, "a loop has no iterations") if breaks else ran
                self.code.append(ir.If(ran, tuple(some), tuple(none)))
                self.frame.scope = self.frame.joins.join(edges, self.frame.liveness.head[stmt])

        self._loop(stmt, name, own, begin, steps, finish, op("lt", 0, items.count))

    def _lists_written(self, loop: ast.For | ast.While) -> Names:
        found = {name for name, value in self.scope.items() if lists.has_lists(value)}
        return subscripted(*loop.body) & found if found else Names()

    def _nest(self, stmt: ast.For, factors: Sequence[Iteration]) -> None:
        """Translate a loop over a product as a loop for each of its factors."""
        frame = self.frame
        if (key := (*frame.path, stmt, len(factors))) not in self._nests:
            self._nests[key] = nests.nest(stmt, len(factors))
        after = frame.liveness.after[stmt]
        frame.liveness.before([nest := self._nests[key]], after)
        self.scope.update({nests.factor(stmt, k): each for k, each in enumerate(factors)})
        self.block([nest])
        if frame.scope:
            own = bound(nest) - bound(stmt) | {nests.factor(stmt, k) for k in range(len(factors))}
            frame.scope = {name: value for name, value in frame.scope.items() if name not in own}

    def _unrolled(self, stmt: ast.For, items: Iteration, rest: Iteration | None = None) -> None:
        """Translate the body of a loop anew for each item, so that each may be of another kind.

        A loop over the `rest` follows.
        """
        frame, repeats, turns = self.frame, self.repeats, self.frame.turns
        if not isinstance(items.count, ir.Const) or repeats * items.count.value > MOST_UNROLLED:
            raise Refusal(
                f"this can only be a loop of a fixed length, up to {MOST_UNROLLED} in all", "Use arrays."
            )
        end, breaks = ir.Label("done"), list[Edge]()
        self.repeats *= max(1, count := int(items.count.value))
        try:
            with self.apart() as code:
                for k in range(count):
                    if frame.scope is not None:
                        frame.turns = (*turns, k)
                        self._turn(stmt, items.item(const(k)), (end, breaks))
                if rest and frame.scope is not None:
                    frame.turns = (*turns, count)
                    self._rolled(stmt, rest)
                else:
                    frame.turns = turns
                    self.block(stmt.orelse)
                if breaks and frame.scope is not None:
                    breaks.append(frame.joins.edge(frame.scope))
        finally:
            frame.turns, self.repeats = turns, repeats
        self.code += structured(end, tuple(code))
        if breaks:
            frame.scope = frame.joins.join(breaks, frame.liveness.after[stmt])

    def _turn(self, stmt: ast.For, item: Value, way_out: tuple[ir.Label, list[Edge]]) -> None:
        frame, again, backs = self.frame, ir.Label("next"), list[Edge]()
        frame.loops.append({ast.Break: way_out, ast.Continue: (again, backs)})
        try:
            with self.apart() as body:
                self.bind(stmt.target, self.frozen(item))
                self.block(stmt.body)
                if backs and frame.scope is not None:
                    backs.append(frame.joins.edge(frame.scope))
        finally:
            frame.loops.pop()
        self.code += structured(again, tuple(body))
        if backs:
            frame.scope = frame.joins.join(backs, frame.liveness.head[stmt])

    def _loop(
        self,
        stmt: ast.For | ast.While,
        name: str,
        own: Names,
        begin: Callable[[ir.Label], ir.Expr],
        steps: ir.Block,
        finish: Callable[[bool], None] | None,
        runs: ir.Expr | None = None,
    ) -> None:
        """Translate the body until the types at the top of the loop stop changing.

        `begin` starts an iteration and gives the loop's test. `finish` follows a normal end, if any.
        It `runs` at least once on that condition, if that is known before it starts.
        """
        frame, joins, entry = self.frame, self.frame.joins, self.frame.joins.edge(self.scope)
        names = sorted(
            (
                bound(*stmt.body, *([stmt.target] if isinstance(stmt, ast.For) else []))
                | self._lists_written(stmt)
            )
            & frame.liveness.head[stmt] - own
        )
        key, end, stop, again = (
            (*frame.path, *frame.turns, stmt),
            ir.Label("done"),
            ir.Label("stop"),
            ir.Label("next"),
        )
        latest = self._heads.get(key, {})
        types = {}
        for n in names:
            earlier = [hoping(latest[n], entry.scope.get(n))] if n in latest else []
            types[n] = joins.common_type(n, [entry.scope.get(n), *earlier])
        unsettled = self._unsettled.setdefault(key, set())
        missed = len(self.unassigned)
        frame.changing.update(names)
        while True:
            places = {n: joins.place(n, like) for n, like in types.items() if like is not None}
            settling = {
                n: self._own_flags(place)
                for n, place in places.items()
                if isinstance(place, Mixed)
                and runs
                and n not in unsettled
                and isinstance(entry.scope[n], Number)
            }
            places |= settling
            breaks: list[Edge] = []
            backs: list[Edge] = []
            frame.scope = {**entry.scope, **places}
            frame.loops.append({ast.Break: (end, breaks), ast.Continue: (again, backs)})
            outer, self.arrays.loop = self.arrays.loop, ir.Label("body")
            try:
                with self.apart() as top:
                    cond = begin(stop)
                body = self._branch(stmt.body, self.scope, backs)
            finally:
                frame.loops.pop()
                self.arrays.loop = outer
                frame.scope = {**entry.scope, **places}
            wider = {
                n: joins.common_type(n, [types[n], *(e.scope[n] for e in backs if n in e.scope)])
                for n in names
            }
            if any(signature(wider[n]) != signature(types[n]) for n in names):
                types = {
                    n: wider[n] if isinstance(types[n], Mixed) else hoping(wider[n], entry.scope.get(n))
                    for n in names
                }
            elif late := {
                n for n, place in settling.items() if not all(_is_main(e.scope.get(n), place) for e in backs)
            }:
                unsettled |= late
            else:
                break
            del self.unassigned[missed:]
        self._heads[key] = {n: like for n, like in types.items() if like is not None}
        self._remark_on_narrow_sums(stmt, entry, places)
        joins.connect([entry], places, {})
        joins.connect(backs, places, {n: place for n, place in places.items() if n not in settling})
        for n, place in settling.items():
            assert runs
            self.scope[n] = _after_settling(place, entry.scope[n], runs)
        with self.apart() as code:
            loop = ir.While(
                cond,
                (*top, *structured(again, body), *steps),
                ir.SourceLoop(name, self.span, frame.definition.is_routine),
            )
            self.code += structured(stop, (loop,))
            if finish:
                finish(bool(breaks))
                self.code += self._branch(stmt.orelse, self.scope, breaks)
        self.code += structured(end, tuple(code))
        frame.scope = joins.join(breaks, frame.liveness.after[stmt], places)

    def _own_flags(self, place: Mixed) -> Mixed:
        """Give a mixed variable that has its main type after one iteration new flags for inside the loop.

        Its type after the loop follows from whether that ran, so it may need none in the loop.
        """
        flags = [ir.Var("is_first", BOOL) for _ in place.others]
        self.spare.update(flags)
        return replace(place, others=tuple(zip(flags, (own for _, own in place.others), strict=True)))

    def _remark_on_narrow_sums(self, stmt: ast.stmt, entry: Edge, places: Scope) -> None:
        for name, line in accumulations(stmt):
            first, later = entry.scope.get(name), places.get(name)
            if not (isinstance(first, Scalar) and isinstance(later, Mixed)):
                continue
            if first.dtype == PY_INT and (dtype := later.main.dtype).level == 1 and dtype.type.bits < 64:
                what = f"line {line}: `{name}` becomes {dtype}, and wraps on overflow as it does in NumPy"
                self.remarks[f"{what} (not in Numba); add int(...) of each term to avoid that"] = None


def _is_main(value: Value | None, place: Mixed) -> bool:
    return isinstance(value, Scalar) and value.dtype == place.main.dtype


def _after_settling(place: Mixed, entry: Value, ran: ir.Expr) -> Mixed:
    """The value after a loop of a variable that has its main type after one iteration.

    It has another type only if it entered with that, and the loop never ran.
    """
    assert isinstance(entry, Number)
    others = []
    for _, own in place.others:
        flag = mixed.arm(entry, own.dtype)[0]
        others.append((op("not", ran) if flag == TRUE else op("and", flag, op("not", ran)), own))
    return replace(place, others=tuple(others))

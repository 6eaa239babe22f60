"""Finds the loops that count, and gives their induction variables in closed form.

Front ends write every loop as a `While`. One whose variables advance by fixed steps until a linear
condition fails becomes a `For`, whether the source had a counter, a walking pointer or both. A count
of a triangle's points gets its closed form too.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set

from polymagic.ir import nodes as ir
from polymagic.ir.forward import Values
from polymagic.ir.liveness import exposed
from polymagic.ir.operations import CHECKED, ZERO, cast, ceil_div, fold, op
from polymagic.ir.polynomial import Fit, Poly, congruent, exact
from polymagic.ir.traverse import assigned, by_age, may_fail, mentioned, rebuild, stored, substitute, walk
from polymagic.ir.types import BOOL, I64

# The square of this fits in 64 bits.
_MOST_ROWS = 1 << 30


def count_loops(block: ir.Block, changing: Set[ir.Array], failures: Mapping[ir.SourceLoop, int]) -> ir.Block:
    """Turn loops into `For`. The result is right where its `Assume`s hold.

    A loop that the model has refused once is counted cautiously: from zero, which may make its bounds
    affine, and with no hopeful assumption. After two `failures` it is left as it is.
    """
    result: list[ir.Stmt] = []
    for stmt in block:
        stmt = rebuild(stmt, block=lambda inner: count_loops(inner, changing, failures))
        counted = None
        if isinstance(stmt, ir.While) and failures[stmt.source] < 2:
            counted = Induction(stmt, changing, cautious=failures[stmt.source] > 0).counted()
        result += counted or (stmt,)
    return tuple(result)


def advanced(loop: ir.While, trips: ir.Expr, others: Set[ir.Var]) -> ir.Block | None:
    """Code that moves a loop's variables on by some iterations, if all but the `others` have fixed steps."""
    induction = Induction(loop, stored(loop.body), cautious=True)
    if induction.firsts.keys() - others - induction.steps.keys():
        return None
    return induction.after(Poly.of(trips), induction.steps.keys() - others)


def _conjuncts(cond: ir.Expr) -> Iterator[ir.Expr]:
    match cond:
        case ir.Op("select", (first, second, ir.Const(0))) | ir.Op("and", (first, second)) if (
            cond.type == BOOL
        ):
            yield from _conjuncts(first)
            yield from _conjuncts(second)
        case ir.Op("not", (ir.Op("select", (first, ir.Const(1), second)) | ir.Op("or", (first, second)),)):
            yield from _conjuncts(op("not", first))
            yield from _conjuncts(op("not", second))
        case ir.Op("cast", (number,)) if number.type.is_integer:
            yield op("ne", number, 0)
        case _:
            yield cond


class Induction:
    """The analysis of one `While` loop's induction variables, from which `counted` builds a `For`.

    `firsts` stand for the values with which the variables enter an iteration, and later the loop. `ends`
    has the values at the end of that iteration, and `steps` the differences that are fixed. The variables
    in `growing` have a first step and what is added to it each time, provided that the `guesses` hold.
    """

    def __init__(self, loop: ir.While, changing: Set[ir.Array], cautious: bool) -> None:
        self.loop, self.cautious = loop, cautious
        self.changing: set[ir.Storage] = {*assigned(loop.body), *changing}
        self.trip = ir.Var("trip", I64)
        self.fits: list[Fit] = []
        self.assumptions: list[ir.Assume] = []
        self.growing: dict[ir.Var, tuple[Poly, int]] = {}
        self.guesses: list[ir.Assume] = []
        carried = by_age(assigned(loop.body) & exposed(loop.body))
        self.firsts = {var: ir.Var(var.name, var.type) for var in carried}
        values = Values(changing, self.firsts)
        values.run(loop.body)
        self.ends = values.known()
        self.steps: dict[ir.Var, Poly] = {}
        changes = {
            v: congruent(self.ends[v], v.type.bits) - Poly.of(self.firsts[v])
            for v in carried
            if v in self.ends and v.type.is_integer
        }
        for var, change in changes.items():
            if self._is_fixed(change):
                self.steps[var] = change
        for var, change in changes.items() if not cautious else ():
            if var not in self.steps:
                self._follow(var, change)
        for var, change in changes.items() if not cautious else ():
            if var not in self.steps and var not in mentioned(loop.cond):
                self._grow(var, change)

    def _is_fixed(self, poly: Poly) -> bool:
        expr = poly.expr()
        return mentioned(expr).isdisjoint({*self.changing, *self.firsts.values()}) and not may_fail(expr)

    def _follow(self, var: ir.Var, change: Poly) -> None:
        """Find the step of a variable that takes another's last value, if it starts out in line."""
        end = change + Poly.of(self.firsts[var])
        moved = {
            Poly.of(self.firsts[v]).expr(): Poly.of(self.firsts[v]) + step for v, step in self.steps.items()
        }
        if end.degree == 1 and all(atom in moved for atom in end.atoms()):
            self.steps[var] = step = end.replace(moved) - end
            self.assumptions.append(ir.Assume((change - step).expr(), 0, 0, self.loop.source, hopeful=True))

    def _grow(self, var: ir.Var, change: Poly) -> None:
        """Find the steps of a variable that counts the iterations of a triangle, one row at a time.

        A row's length is the greater of two bounds less the first, and the guess is that it is not negative.
        """
        guesses: dict[ir.Expr, Poly] = {}
        for atom in (atom for atom in change.atoms() if not self._is_fixed(Poly.of(atom))):
            is_greater = isinstance(atom, ir.Op) and atom.name == "max"
            guesses[atom] = exact(atom.args[1] if isinstance(atom, ir.Op) and is_greater else atom, [])
        step = change.replace(guesses)
        moved = {Poly.of(self.firsts[v]).expr(): Poly.of(self.firsts[v]) + s for v, s in self.steps.items()}
        growth = (step.replace(moved) - step).constant
        if (
            growth
            and step.degree == 1
            and all(a in moved or self._is_fixed(Poly.of(a)) for a in step.atoms())
        ):
            self.growing[var] = step, growth
            now: dict[ir.Var, ir.Expr] = {self.firsts[v]: v for v in self.steps}
            error = substitute((change - step).expr(), now)
            if mentioned(error).isdisjoint(
                {*self.changing, *self.firsts.values()} - now.keys() - {*self.steps}
            ):
                self.guesses.append(ir.Assume(error, 0, 0, self.loop.source, hopeful=True))
            else:
                del self.growing[var]

    def value(self, var: ir.Var, trips: Poly, tested: bool = False) -> ir.Expr:
        """An induction variable's value after some iterations, in closed form.

        Where it is tested the guard keeps it from overflowing. Elsewhere it keeps its checks.
        """
        first = self.firsts[var]
        checked = any(isinstance(node, ir.Op) and node.name in CHECKED for node in walk(self.ends[var]))
        if var in self.growing:
            step, growth = self.growing[var]
            pairs = op("floordiv", (trips * (trips - 1)).expr(), 2)
            if checked and var.type == I64:
                rows = op("checked_mul", step.expr(), trips.expr()), op("checked_mul", pairs, growth)
                return op("checked_add", first, op("checked_add", *rows))
            return cast((Poly.of(first) + step * trips + Poly.of(pairs) * growth).expr(), var.type)
        step = self.steps[var]
        if checked and var.type == I64 and not tested and var not in mentioned(self.loop.cond):
            return op("checked_add", first, op("checked_mul", step.expr(), trips.expr()))
        return cast((Poly.of(first) + step * trips).expr(), var.type)

    def after(self, trips: Poly, variables: Set[ir.Var]) -> ir.Block:
        saved = (ir.Assign(self.firsts[var], var) for var in by_age(variables))
        return (*saved, *(ir.Assign(var, self.value(var, trips)) for var in by_age(variables)))

    def counted(self) -> ir.Block | None:
        loop, firsts, steps = self.loop, self.firsts, self.steps
        # The test before iteration `trip`, or after it for a loop that runs at least once.
        cond = substitute(loop.cond, self.ends if loop.once else firsts)
        tested = [var for var in steps if firsts[var] in mentioned(cond)]
        unknown = self.changing | {first for var, first in firsts.items() if var not in steps}
        if not tested or not mentioned(cond).isdisjoint(unknown):
            return None
        cond = substitute(
            cond, {firsts[var]: self.value(var, Poly.of(self.trip), tested=True) for var in steps}
        )
        counts: list[Poly] = []
        for test in (tests := list(_conjuncts(cond))):
            # Only the first test is sure to be evaluated, so only it may fail.
            if (counts and may_fail(test)) or (count := self._trips_until_false(test)) is None:
                return None
            counts.append(count)

        lead = next((var for var in tested if var.name == loop.source.name), tested[0])
        name = lead.name if loop.source.name in ("while", "do", "for") else loop.source.name
        counter = ir.Var(next((var.name for var in steps if var.name == name), name), I64)
        # With a step of 1 or -1 the dimension is the counter itself, up to its sign.
        own = steps[lead].constant in (1, -1) and not self.cautious
        start = Poly.of(firsts[lead]) * steps[lead] if own else Poly()
        stop = fold("min", [(start + count).expr() for count in counts])
        never_behind = all(isinstance(test, ir.Op) and test.name in ("eq", "ne") for test in tests)
        end = (
            start + counts[0] if never_behind and len(counts) == 1 else Poly.of(op("max", start.expr(), stop))
        )
        if not self._assume_fits(end - start):
            return None
        if loop.once:
            stop, end = (end + 1).expr(), end + 1
        if self.growing:
            self._assume((end - start).expr(), 0, _MOST_ROWS)
        current = {var: self.value(var, Poly.of(counter) - start) for var in (*steps, *self.growing)}
        shown = next((now for var, now in current.items() if var.name == name), current[lead])
        body = (*(ir.Assign(var, now) for var, now in current.items()), *self.guesses, *loop.body)
        # A bound's own operands keep their values, so it can be evaluated again afterwards.
        return (
            *(ir.Assign(firsts[var], var) for var in current),
            *self.assumptions,
            ir.For(counter, start.expr(), stop, body, source=loop.source, shown=shown),
            *(ir.Assign(var, self.value(var, end - start), loop.source.span) for var in current),
        )

    def _assume(self, value: ir.Expr, low: int, high: int, final: bool = False) -> None:
        self.assumptions.append(ir.Assume(value, low, high, self.loop.source, final))

    def _assume_fits(self, last_trip: Poly) -> bool:
        """Assume that nothing in the loop's test wraps, and return whether that can be expressed.

        What is linear in the trip fits its type at every test if it does at the first and the last.
        """
        trip = self.trip
        for fit in dict.fromkeys(self.fits):
            if fit.value.collect(lambda atom: trip in mentioned(atom)).keys() - {(), (trip,)}:
                return False
            first, last = (fit.value.replace({trip: trips}) for trips in (Poly(), last_trip))
            for end, final in {last: True, first: False}.items():
                self._assume(end.expr(), fit.type.lowest, fit.type.highest, final)
        return True

    def _trips_until_false(self, test: ir.Expr) -> Poly | None:
        """The first value of `trip` that fails a comparison; zero or less if the first one does."""
        if not (
            isinstance(test, ir.Op) and test.name in ("lt", "le", "eq", "ne") and test.args[0].type.is_integer
        ):
            return None
        slack = exact(test.args[1], self.fits) - exact(test.args[0], self.fits) + int(test.name == "le")
        parts = slack.collect(lambda atom: self.trip in mentioned(atom))
        if parts.keys() - {()} != {(self.trip,)}:
            return None
        room, pace = parts.get((), Poly()), parts[(self.trip,)] * -1
        if test.name in ("eq", "ne") and pace.constant is None:
            return None
        if test.name == "eq":
            return Poly.of(op("eq", room.expr(), 0))
        if test.name == "ne":
            room, pace = (room, pace) if (pace.constant or 0) > 0 else (room * -1, pace * -1)
            self._assume(room.expr(), 0, I64.highest)
            if pace.constant != 1:
                self._assume(op("floormod", room.expr(), pace.expr()), 0, 0)
        if pace.constant is None:
            self._assume(pace.expr(), 1, I64.highest)
            self._assume(room.expr(), I64.lowest // 2, I64.highest // 2)
            return Poly.of(ceil_div(op("max", room.expr(), ZERO), op("max", pace.expr(), 1)))
        if pace.constant <= 0:
            return None
        return room if pace.constant == 1 else Poly.of(ceil_div(room.expr(), pace.constant))

"""Minima and maxima that depend on the order of the iterations only where two candidates tie."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace

from polymagic.ir import nodes as ir
from polymagic.ir.forward import Values
from polymagic.ir.induction import advanced
from polymagic.ir.liveness import without_dead_code
from polymagic.ir.operations import FALSE, TRUE, ZERO, const, op
from polymagic.ir.traverse import (
    assigned,
    by_age,
    contains,
    mentioned,
    own_mentions,
    rebuild,
    rewrite,
    statements,
    stored,
    substitute,
)
from polymagic.ir.types import BOOL, I64, Type
from polymagic.scop.model import Reduction
from polymagic.scop.variants.variant import Variant, arrays_in, in_order, sliced


@dataclass(frozen=True)
class _Selection:
    """A test that replaces the `best` so far, and with it the `notes` of where that was found."""

    test: ir.If
    best: ir.Var
    notes: frozenset[ir.Var]


def located(loop: ir.While, live: Set[ir.Storage]) -> Variant | None:
    """Find the position of a minimum or a maximum in three steps.

    The loop finds the value alone. A second finds the first iteration that has it, or the last if ties
    replace it. That one iteration is then run as it is written, which also settles the sign of a zero.
    """
    if not any(map(_only_assigns, statements(body := _with_tests(loop.body)))):
        return None
    body = rewrite(Values(stored(body), {}).run(body), _plain)
    (tidy,) = without_dead_code((replace(loop, body=body),), live)
    assert isinstance(tidy, ir.While)
    code, loop = _with_values(tidy)
    if not (selections := list(_selections(loop))):
        return None
    helpers, rest = list[ir.While](), list[ir.Stmt]()
    notes = {var for each in selections for var in each.notes}
    for each in selections:
        if (steps := _completion(loop, each)) is None:
            return None
        code, helpers, rest = code + steps[0], [*helpers, steps[1]], [*rest, steps[2]]
    main = rewrite((loop,), lambda node: () if isinstance(node, ir.Assign) and node.var in notes else node)
    names = " and ".join(dict.fromkeys(var.title for var in by_age(notes) if not var.is_coined))
    remark = f"a second pass finds the iteration that sets {names or 'it'}"
    bests = frozenset(each.best for each in selections)
    return Variant((*code, *main, *helpers), tuple(rest), bests, tuple(helpers), remark, arrays_in(loop))


def _only_assigns(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.If) and not stmt.orelse and all(isinstance(s, ir.Assign) for s in stmt.then)


def _with_tests(block: ir.Block) -> ir.Block:
    """Write `at = c ? i : at` as a test, and join neighbouring tests that are sure to go the same way."""
    code: list[ir.Stmt] = []
    for stmt in block:
        match stmt := rebuild(stmt, block=_with_tests):
            case ir.Assign(var, ir.Op("select", (cond, new, old)), span) if old is var:
                stmt = ir.If(cond, (ir.Assign(var, new, span),))
        match code[-1:], stmt:
            case [ir.If(cond, first) as last], ir.If(same, second) if cond == same:
                if _only_assigns(last) and _only_assigns(stmt) and not mentioned(cond) & assigned(first):
                    stmt = replace(last, then=first + second)
                    code.pop()
        code.append(stmt)
    return tuple(code)


def _plain(node: ir.Node) -> ir.Node:
    """Nest the tests of a conjunction, inline temporaries, and let no flag that is set depend on itself."""
    match node:
        case ir.If(ir.Op("select", (first, second, orelse)), then, ()) if orelse == FALSE:
            inner = _plain(ir.If(second, then))
            assert isinstance(inner, ir.If)
            return ir.If(first, (inner,))
        case ir.Op("ne", (ir.Op("cast", (test,)), ir.Const(0))) if test.type == BOOL:
            return test
        case ir.Op("and" | "or" as name, (ir.Var(), fixed)) if fixed == (FALSE if name == "and" else TRUE):
            return fixed
        case ir.If(cond, then, ()) if _only_assigns(node):
            for k, stmt in enumerate(then):
                is_once = sum(getattr(s, "var", None) is getattr(stmt, "var", None) for s in then) == 1
                if isinstance(stmt, ir.Assign) and is_once and mentioned(stmt).isdisjoint(assigned(then)):
                    then = (*then[: k + 1], *substitute(then[k + 1 :], {stmt.var: stmt.value}))
            return ir.If(cond, then)
    return node


def _choices(block: ir.Block) -> Iterator[tuple[ir.If, ir.Op, list[ir.Assign]]]:
    """The comparisons that only guard some assignments, and read what one of those sets."""
    for stmt in block:
        match stmt:
            case ir.If(ir.Op("lt" | "le") as cond, then, ()) if mentioned(cond) & assigned(then):
                if len(updates := [s for s in then if isinstance(s, ir.Assign)]) == len(then):
                    yield stmt, cond, updates


def _with_values(loop: ir.While) -> tuple[ir.Block, ir.While]:
    """Keep the value too, where a loop has only the position: `if (x[i] < x[at]) at = i`.

    It returns the code that finds the first value, and the new loop.
    """
    start: ir.Block = ()
    if contains(loop.body, ir.Store, ir.Scope):
        return start, loop
    for test, cond, updates in _choices(loop.body):
        values = {s.var: s.value for s in updates}
        if len(values) < len(updates) or mentioned(tuple(values.values())) & values.keys():
            continue
        for side, (held, candidate) in enumerate((cond.args, cond.args[::-1])):
            is_own = (mentioned(held) & assigned(loop.body)) <= values.keys()
            reads_memory = any(isinstance(each, ir.Array) for each in mentioned(held))
            if is_own and reads_memory and _unwrapped(substitute(held, values)) == _unwrapped(candidate):
                array = by_age(each for each in mentioned(held) if isinstance(each, ir.Array))[0]
                best = ir.Var(f"{array.name}[{updates[0].var.name}]", held.type)
                compared = op(cond.name, *((best, candidate), (candidate, best))[side])
                new = ir.If(compared, (ir.Assign(best, candidate), *updates))
                first = ir.If(TRUE if loop.once else loop.cond, (ir.Assign(best, held),))
                start += (ir.Assign(best, const(0, best.type)), first)
                loop = replace(loop, body=tuple(new if s is test else s for s in loop.body))
                break
    return start, loop


def _unwrapped(expr: ir.Expr) -> ir.Expr:
    """An expression without its provisions for negative subscripts."""

    def rule(node: ir.Node) -> ir.Node:
        match node:
            case ir.Op("select", (ir.Op("usually", (ir.Op("le", (ir.Const(0), tested)),)), index, _)):
                return index if tested == index else node
        return node

    return rewrite(expr, rule)


def _selections(loop: ir.While) -> Iterator[_Selection]:
    every = list(statements((loop,)))
    for test, cond, updates in _choices(tuple(every)):
        changed = assigned(test.then)
        best, *more = by_age(var for var in changed if var in mentioned(cond))
        others = (s for s in every if s is not test and s not in updates)
        is_alone = not any(own_mentions(s) & changed or getattr(s, "var", None) in changed for s in others)
        # What is noted may use the new best, but nothing from an earlier time.
        is_fresh = all(mentioned(s.value) & changed <= assigned(test.then[:k]) for k, s in enumerate(updates))
        is_fresh &= all(mentioned(s.value).isdisjoint(changed) for s in updates if s.var is best)
        if is_alone and is_fresh and not more and len(changed) == len(updates) > 1:
            yield _Selection(test, best, frozenset(changed - {best}))


def _completion(loop: ir.While, selection: _Selection) -> tuple[ir.Block, ir.While, ir.Stmt] | None:
    """What comes before the loop, the loop that finds the iteration, and the code that runs that again."""
    best, cond, written = selection.best, selection.test.cond, stored(loop.body)
    assert isinstance(cond, ir.Op)
    at, trip = ir.Var(by_age(selection.notes)[0].name, I64), ir.Var("trip", I64)
    name, nowhere = ("min", const(I64.highest)) if cond.name == "lt" else ("max", const(-1))
    search = ir.If(op("eq", *cond.args), (ir.Assign(at, op(name, at, trip)),))

    def searching(block: ir.Block) -> ir.Block:
        return tuple(search if s is selection.test else rebuild(s, block=searching) for s in block)

    counting = replace(loop, body=(*searching(loop.body), ir.Assign(trip, op("add", trip, 1))))
    results = {best, *selection.notes}
    finder, again = sliced(counting, {at, trip}, written), sliced(loop, results, written)
    if finder is None or again is None or (jump := advanced(again[1], at, results)) is None:
        return None
    initial = ir.Var(best.name, best.type)
    before = ir.Assign(initial, best), ir.Assign(at, nowhere), ir.Assign(trip, ZERO), *finder[0], *again[0]
    return before, finder[1], ir.If(op("ne", at, nowhere), (ir.Assign(best, initial), *jump, *again[1].body))


def screened(loop: ir.While, totals: Mapping[ir.Array, Reduction], live: Set[ir.Storage]) -> Variant | None:
    """Look for a negative zero first. Without one, floats that tie have the same bits."""
    found = ir.Var("negative_zero", BOOL)

    def looking(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Load) and node.array in totals:
            return totals[node.array].identity
        if isinstance(node, ir.Store) and node.array in totals:
            either = node.value, ir.Load(node.array, node.index, node.span)
            return ir.If(op("or", *map(_is_negative_zero, either)), (ir.Assign(found, TRUE),))
        return node

    (search,) = rewrite((loop,), looking)
    assert isinstance(search, ir.While)
    if not totals or (part := sliced(search, {found}, stored(loop.body) - totals.keys())) is None:
        return None
    slow = in_order(loop, live, f"-0.0 may tie with 0.0 in {' or '.join(array.title for array in totals)}")
    code = ir.Assign(found, FALSE), *part[0], part[1], ir.If(found, (slow,), (replace(loop),))
    return Variant(code, (), frozenset(totals), (part[1],), "a first pass makes sure that no value is -0.0")


def _is_negative_zero(value: ir.Expr) -> ir.Expr:
    return op("eq", op("bitcast", value, type=Type("u", value.type.bits)), 1 << value.type.bits - 1)

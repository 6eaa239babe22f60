"""What the readers of hand-written kernels share: atomics, collectives, and the launch around a body."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from polymagic.errors import SourceError, Span
from polymagic.frontends.common.signless import reinterpreted
from polymagic.frontends.common.writer import Refusal
from polymagic.ir import nodes as ir
from polymagic.ir.kernels import GRID, U32, WARP, as_compare_and_swap, count_of, lane_number, thread_number
from polymagic.ir.liveness import exposed
from polymagic.ir.operations import LIBRARY_MATH, ONE, ZERO, cast, const, dense, named, op, select
from polymagic.ir.traverse import by_age, mentioned, rewrite, statements
from polymagic.ir.types import BOOL, I32, U64, Type

PLACES = {"threadIdx": "thread", "blockIdx": "block", "blockDim": "size", "gridDim": "grid"}
FULL_MASK = const(U32.highest, U32)
_MOST_PRIVATE_BYTES = 1 << 16
# The name of each running count of votes. It is cleared only at the start, when no thread has returned yet.
_TALLY = "a barrier's votes"
# A kernel cannot have the name of a function that its own code may call.
_TAKEN = re.compile(rf"({'|'.join(LIBRARY_MATH)})f?|fail|mem\w+|polymagic\w*|__nv_\w*|[^A-Za-z].*")


class KernelWriter:
    """Emits what only a kernel has into some `code`, for the source at a `span`."""

    def __init__(self, code: list[ir.Stmt], span: Span) -> None:
        self._code, self._span = code, span

    def _fresh(self, name: str, type: Type) -> ir.Var:
        self._code.append(ir.Assign(var := ir.Var(name, type), const(0, type), self._span))
        return var

    def barrier(self) -> None:
        self._code.append(ir.Barrier(self._span))

    def atomic(
        self,
        name: str,
        array: ir.Array,
        index: Sequence[ir.Expr],
        value: ir.Expr,
        expected: ir.Expr | None = None,
    ) -> ir.Expr:
        """Update an element in one step, and give what it was. `name` is as in `ir.Store`, or "sub"."""
        type = value.type
        if type.bits not in (32, 64) or type.bits != array.type.bits:
            raise Refusal(f"an atomic takes a whole element of 32 or 64 bits, not {type} in `{array.name}`")
        if name not in (("add", "sub", "min", "max", "exchange", "cas") if type.is_float else (name,)):
            raise Refusal(f"an atomic `{name}` does not take {type}")
        name, value = ("add", op("neg", value)) if name == "sub" else (name, value)
        if name in ("exchange", "cas", "inc", "dec"):
            value = reinterpreted(value, Type("u", type.bits))
            expected = expected and named("expected", reinterpreted(expected, value.type), self._code)
        old = self._fresh("old", value.type)
        store = ir.Store(array, tuple(index), value, self._span, atomic=name, old=old, expected=expected)
        self._code += as_compare_and_swap(store) if type.is_float and name in ("min", "max") else (store,)
        return reinterpreted(old, type)

    def _collective(self, name: str, mask: ir.Expr, *args: ir.Expr) -> ir.Var:
        mask = named("mask", cast(mask, U32), self._code)
        if mask != FULL_MASK:
            is_named = op("ne", op("and", op("shr", mask, lane_number()), 1), 0)
            self._code.append(ir.Check(is_named, ValueError, "a lane is not in its own mask", self._span))
        self._code.append(ir.Collective(result := self._fresh(name, U32), name, (mask, *args), self._span))  # type: ignore[arg-type]
        return result

    def sync_warp(self, mask: ir.Expr) -> None:
        self._collective("sync", mask)

    def vote(self, kind: str, mask: ir.Expr, cond: ir.Expr) -> ir.Expr:
        """The "ballot" of some lanes, or whether a condition holds in "any", in "all", or is "uniform"."""
        cond = named("vote", cast(cond, BOOL), self._code)
        if kind == "uniform":
            return op("eq", self.vote("any", mask, cond), self.vote("all", mask, cond))
        ballot = self._collective("ballot", mask, op("not", cond) if kind == "all" else cond)
        return ballot if kind == "ballot" else op("eq" if kind == "all" else "ne", ballot, 0)

    def shuffle(self, kind: str, mask: ir.Expr, value: ir.Expr, operand: ir.Expr, width: ir.Expr) -> ir.Expr:
        """Another lane's value, by its "index", "up", "down" or by "xor", in groups of `width` lanes."""
        segments = op("and", op("sub", WARP, cast(width, U32)), WARP - 1)
        clamp = op("or", op("shl", segments, 8), 0 if kind == "up" else WARP - 1)
        return self.clamped_shuffle(kind, mask, value, operand, clamp)

    def clamped_shuffle(
        self, kind: str, mask: ir.Expr, value: ir.Expr, operand: ir.Expr, clamp: ir.Expr
    ) -> ir.Expr:
        """As `shuffle`, with the groups packed into one word as PTX has them."""
        lane = cast(lane_number(), I32)
        step, limit, segments = (
            named("lanes", op("and", cast(each, I32), WARP - 1), self._code)
            for each in (operand, clamp, op("shr", clamp, 8))
        )
        first, within = op("and", lane, segments), op("not", segments)
        last = op("or", first, op("and", limit, within))
        verb = {"up": "sub", "down": "add", "xor": "xor"}.get(kind)
        other = op(verb, lane, step) if verb else op("or", first, op("and", step, within))
        is_inside = op("le", last, other) if kind == "up" else op("le", other, last)
        source = named("lane", cast(select(is_inside, other, lane), U32), self._code)
        word = Type("u", max(8, value.type.bits))
        bits = named("bits", reinterpreted(value, word), self._code)
        result: ir.Expr = self._collective("shuffle", mask, cast(bits, U32), source)
        if word == U64:
            high = self._collective("shuffle", mask, cast(op("shr", bits, 32), U32), source)
            result = op("or", cast(result, U64), op("shl", cast(high, U64), 32))
        return reinterpreted(cast(result, word), value.type)

    def counting_barrier(self, kind: str, cond: ir.Expr, shared: list[ir.Array]) -> ir.Expr:
        """A barrier that gives the "count" of the threads where a condition holds, or its "and" or "or"."""
        shared.append(total := dense(_TALLY, U32, [ONE]))
        cond, span = named("vote", cast(cond, BOOL), self._code), self._span
        before, count, tally = ir.Var("before", U32), ir.Var("count", I32), ir.Load(total, (ZERO,), span)
        add = ir.Store(total, (ZERO,), const(1, U32), span, atomic="add")
        self._code += [ir.Assign(before, tally), ir.Barrier(span)]
        self._code += [ir.If(op("not", cond) if kind == "and" else cond, (add,)), ir.Barrier(span)]
        self._code.append(ir.Assign(count, cast(op("sub", tally, before), I32)))
        return count if kind == "count" else cast(op("eq" if kind == "and" else "ne", count, 0), I32)


def open_kernel(
    function: ir.Function, shared: Iterable[ir.Array], text: str, volatile: Iterable[ir.Array] = ()
) -> ir.Function:
    """Make an open kernel (see `ir.kernels`) of a function whose body is what each thread runs."""
    launch = launch_of(function.name, function.body, function.inputs, shared, text)
    body = (replace(launch, volatile=tuple(volatile)),)
    return replace(function, body=body, extents=(*function.extents, *GRID))


def launch_of(
    name: str, body: ir.Block, inputs: Iterable[ir.Storage], shared: Iterable[ir.Array], text: str
) -> ir.Launch:
    """Put a body in a launch with no block yet, or refuse what no kernel can do. `text` is its source."""
    shared = tuple(each for each in dict.fromkeys(shared) if each in mentioned(body))
    loops = (stmt for stmt in statements(body) if isinstance(stmt, ir.While))
    repeated = {stmt for loop in loops for stmt in statements(loop.body) if isinstance(stmt, ir.Allocate)}

    def rule(node: ir.Node) -> ir.Node | ir.Block:
        if isinstance(node, ir.Declare | ir.Allocate) and node.array in shared:
            return ()
        if isinstance(node, ir.Allocate) and not any(each.array is node.array for each in repeated):
            return ir.Declare(node.array, node.span)
        return node

    votes = (stmt for stmt in statements(body) if isinstance(stmt, ir.Store) and stmt.array.name == _TALLY)
    if clear := tuple(ir.Store(each.array, (ZERO,), const(0, U32), each.span) for each in votes):
        body = (ir.If(op("eq", thread_number(), 0), clear), ir.Barrier(clear[0].span), *body)
    body = _with_defaults(rewrite(body, rule), {*inputs, *shared})
    _check(body, shared, text)
    symbol = re.sub(r"\W", "_", name, flags=re.ASCII)
    symbol = f"kernel_{symbol}" if _TAKEN.fullmatch(symbol) else symbol
    return ir.Launch(symbol, GRID, (0, 0, 0), body, shared, by_hand=True)


def _roots(body: ir.Block) -> dict[ir.Array, set[ir.Array]]:
    """The arrays with memory of their own that each view may point into."""
    rebinds = [stmt for stmt in statements(body) if isinstance(stmt, ir.Rebind)]
    roots = {stmt.array: set[ir.Array]() for stmt in rebinds}
    for stmt in (stmt for _ in rebinds for stmt in rebinds):
        roots[stmt.array] |= roots.get(stmt.source, {stmt.source})
    return roots


def _with_defaults(body: ir.Block, given: set[ir.Storage]) -> ir.Block:
    """Set what some path uses before the body sets it, which would otherwise pass for an argument."""
    for view, roots in _roots(body).items():
        body = (ir.Rebind(view, by_age(roots)[0], ZERO), *body) if roots and view in exposed(body) else body
    unset = by_age(exposed(body) - given)
    return (
        *(ir.Assign(s, const(0, s.type)) if isinstance(s, ir.Var) else ir.Declare(s) for s in unset),
        *body,
    )


def _check(body: ir.Block, shared: Sequence[ir.Array], text: str) -> None:
    private = {stmt.array for stmt in statements(body) if isinstance(stmt, ir.Declare)}
    roots, span, size = _roots(body), Span(1), 0
    for stmt in statements(body):
        span, cause = getattr(stmt, "span", None) or span, ""
        match stmt:
            case ir.Foreign() | ir.Allocate():
                cause = "a kernel cannot print, draw random numbers, or keep memory that it allocates"
            case ir.Declare(array) if (count := count_of(array)) is None or count < 0:
                cause = f"the size of `{array.name}` must be a constant, since it is in a kernel"
            case ir.Declare(array) if (size := size + (count or 0) * array.type.size) > _MOST_PRIVATE_BYTES:
                cause = f"past the limit of {_MOST_PRIVATE_BYTES >> 10} KB for the arrays of one thread"
            case ir.Rebind(view) if len({(each in private, each in shared) for each in roots[view]}) > 1:
                cause = (
                    f"`{view.name}` moves between global, shared and private memory, which is not supported"
                )
            case ir.Store(array, atomic=str()) if not private.isdisjoint(roots.get(array, [array])):
                cause = f"`{array.name}` is a thread's own, and an atomic needs global or shared memory"
        if cause:
            raise SourceError(cause, span, text)

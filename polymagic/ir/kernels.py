"""Hand-written kernels in the IR.

A front end gives an *open* kernel: a function whose body is one `Launch`, with no block yet. Its code may
ask for the block's sides and for the bytes of dynamic shared memory, which `configured` makes constants.
"""

from __future__ import annotations

from dataclasses import replace

from polymagic.errors import Span
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, cast, const, dense, evaluate, op, product, select
from polymagic.ir.traverse import assigned, contains, rebuild, rename, rewrite, statements, walk
from polymagic.ir.types import I64, Type

Dim3 = tuple[int, int, int]
WARP = 32
U32 = Type("u", 32)
# The inputs by which a call tells an open kernel the sides of its grid.
GRID = tuple(ir.Var(f"grid_{side}", I64) for side in "xyz")
DYNAMIC_BYTES = ir.Op("size.bytes", (), I64)
# The most iterations of loops that need no look at the stop flag, and of those that are unrolled.
_MOST_BOUNDED, _MOST_UNROLLED = 1 << 14, 1 << 10


def place(what: str, side: str) -> ir.Expr:
    """The number of the "thread" or the "block", or the "size" of a block or the "grid", on one side."""
    return ir.Op(f"{what}.{side}", (), I64)


def thread_number() -> ir.Expr:
    """A thread's number in its block, with x varying fastest."""
    number = place("thread", "z")
    for side in "yx":
        number = op("add", op("mul", number, place("size", side)), place("thread", side))
    return number


def lane_number() -> ir.Expr:
    return cast(op("and", thread_number(), WARP - 1), U32)


def count_of(array: ir.Array) -> int | None:
    """The number of an array's elements, if that is a constant."""
    count = evaluate(product(array.shape), {})
    return None if count is None else int(count)


def is_by_hand(function: ir.Function) -> bool:
    """Whether a front end's function launches kernels itself."""
    return contains(function.body, ir.Launch)


def configured(function: ir.Function, block: Dim3, dynamic_bytes: int) -> ir.Function:
    """An open kernel, for blocks of this shape with so many bytes of dynamic shared memory."""
    (launch,) = function.body
    assert isinstance(launch, ir.Launch)
    return replace(function, body=(with_block(launch, block, dynamic_bytes),))


def with_block(launch: ir.Launch, block: Dim3, dynamic_bytes: int = 0) -> ir.Launch:
    known = {"size.bytes": dynamic_bytes}
    for side, size in zip("xyz", block, strict=True):
        known |= {f"size.{side}": size} | ({f"thread.{side}": 0} if size == 1 else {})

    def rule(node: ir.Node) -> ir.Node:
        return const(known[node.name]) if isinstance(node, ir.Op) and node.name in known else node

    sized = {
        array: dense(array.name, array.type, rewrite(array.shape, rule), array.wraps)
        for array in launch.shared
        if count_of(array) is None
    }
    body = rename(rewrite(launch.body, rule), sized)
    private = {stmt.array for stmt in statements(body) if isinstance(stmt, ir.Declare)}
    shared, volatile = (tuple(sized.get(a, a) for a in each) for each in (launch.shared, launch.volatile))
    return replace(launch, block=block, body=_counted(body, private), shared=shared, volatile=volatile)


def _counted(block: ir.Block, private: set[ir.Array]) -> ir.Block:
    """Turn the short loops between constants into `For`, which need not poll and can be unrolled."""
    code: list[ir.Stmt] = []
    for stmt in block:
        stmt = rebuild(stmt, block=lambda inner: _counted(inner, private))
        match code[-1:], stmt:
            case [ir.Assign(var, ir.Const() as start)], ir.While() if values := _values(stmt, var, start):
                code += _over(stmt, var, values, private)
            case _:
                code.append(stmt)
    return tuple(code)


def _values(loop: ir.While, var: ir.Var, start: ir.Const) -> range | None:
    """The values of a loop's counter, if its last statement steps that by a constant, a few times."""
    match loop.body:
        case (*rest, ir.Assign(stepped, ir.Op("add" | "sub" as verb, (same, ir.Const(int(size)))))) if (
            stepped is same is var and size and not loop.once and var not in assigned(tuple(rest))
        ):
            step = size if verb == "add" else -size
        case _:
            return None
    first = int(start.value)
    for trips in range(_MOST_BOUNDED // _iterations(loop.body) + 1):
        value = first + trips * step
        if var.type.convert(value) != value or (goes_on := evaluate(loop.cond, {var: value})) is None:
            return None
        if not goes_on:
            return range(first, value, step)
    return None


def _iterations(block: ir.Block) -> int:
    """The most iterations that any nest of the counted loops in a block has."""
    loops = (stmt for stmt in statements(block) if isinstance(stmt, ir.For))
    return max((int(evaluate(loop.stop, {}) or 1) * _iterations(loop.body) for loop in loops), default=1)


def _over(loop: ir.While, var: ir.Var, values: range, private: set[ir.Array]) -> ir.Block:
    """A counted loop. One that uses a private array is unrolled, so that the array can be in registers."""
    k, body = ir.Var("trip", I64), loop.body[:-1]
    value = cast(op("add", op("mul", k, values.step), const(values.start)), var.type)
    uses_private = any(isinstance(n, ir.Load | ir.Store) and n.array in private for n in walk(body))
    is_small = len(values) * _iterations(body) <= _MOST_UNROLLED and not contains(body, ir.While)
    unroll = ir.IN_FULL if uses_private and is_small else None
    body = ir.Assign(var, value), *body
    counted = ir.For(k, ZERO, const(len(values)), body, source=loop.source, bounded=True, unroll=unroll)
    return counted, ir.Assign(var, const(values.stop, var.type))


def as_compare_and_swap(store: ir.Store) -> ir.Block:
    """An atomic as a loop of compare-and-swap, for the operations that a device lacks."""
    type, word = store.value.type, Type("u", store.value.type.bits)
    old = store.old or ir.Var("old", type)
    value, seen, assumed = ir.Var("operand", type), ir.Var("seen", word), ir.Var("assumed", word)
    index = tuple(ir.Var("index", each.type) for each in store.index)
    new = {
        "add": lambda: op("add", old, value),
        "min": lambda: select(op("lt", value, old), value, old),
        "max": lambda: select(op("lt", old, value), value, old),
        "inc": lambda: select(op("lt", old, value), op("add", old, 1), 0),
        "dec": lambda: select(op("or", op("eq", old, 0), op("lt", value, old)), value, op("sub", old, 1)),
    }[str(store.atomic)]()
    how = "bitcast" if type.is_float else "cast"
    swap = replace(
        store, index=index, value=op(how, new, type=word), atomic="cas", old=seen, expected=assumed
    )
    body = ir.Assign(assumed, seen), ir.Assign(old, op(how, assumed, type=type)), swap
    source = ir.SourceLoop("retry", store.span or Span(1), hidden=True)
    return (
        *map(ir.Assign, (value, *index, seen), (store.value, *store.index, const(0, word))),
        ir.While(op("ne", seen, assumed), body, source, once=True),
    )

"""A dry run of a function, which proves that its work is small for some arguments before it touches any.

The dry run keeps the loops, and the integer arithmetic that does not depend on memory or on floats. Where
it cannot know which way the function goes it goes both ways, so it counts at least what the function does.
"""

from __future__ import annotations

from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir import verifier
from polymagic.ir.liveness import without_dead_code
from polymagic.ir.operations import FALSE, LIBRARY_MATH, TRUE, cast, const, fold, op
from polymagic.ir.traverse import assigned, blocks, operands, size, walk
from polymagic.ir.types import BOOL, F64, I64

# In nodes of the IR: a few hundred microseconds at the worst, and less than threads would save at the best.
SMALL = 1 << 21
_LIBRARY_CALL = 100
# For a function of more nodes, writing the dry run would delay the first result by seconds.
_LARGEST = 15_000

Unknown = frozenset[ir.Var]


def dry_run(function: ir.Function) -> ir.Function:
    """Build a function of the same inputs, whose one result says that the work is at most `SMALL`."""
    writer, small = _Writer(), ir.Var("small", BOOL)
    if size(function.body) > _LARGEST:
        return replace(function, body=(ir.Assign(small, FALSE),), results=(small,))
    code, _ = writer.block(function.body, Unknown(), None)
    counted = ir.Scope(writer.large, (*code, ir.Assign(small, TRUE)))
    body = ir.Assign(small, FALSE), ir.Assign(writer.left, const(SMALL)), counted
    dry = replace(function, body=without_dead_code(body, {small}), results=(small,))
    return verifier.after("the dry run", dry)


def _is_known(expr: ir.Expr, unknown: Unknown) -> bool:
    return not any(
        isinstance(node, ir.Load | ir.Address)
        or (isinstance(node, ir.Var) and (node in unknown or node.type.is_float))
        for node in walk(expr)
    )


def _necessary(cond: ir.Expr, unknown: Unknown) -> ir.Expr:
    """A known condition that holds whenever this one does."""
    match cond:
        case _ if _is_known(cond, unknown):
            return cond
        case ir.Op("and", (first, second)) | ir.Op("select", (first, second, ir.Const(0))):
            return op("select", _necessary(first, unknown), _necessary(second, unknown), FALSE)
    return TRUE


def _cost(stmt: ir.Stmt) -> int:
    """The work of a statement, apart from the bodies of any loops inside it."""
    nodes = walk(tuple(operands(stmt)))
    own = sum(_LIBRARY_CALL if isinstance(n, ir.Op) and n.name in LIBRARY_MATH else 1 for n in nodes)
    inner = () if isinstance(stmt, ir.While) else (each for block in blocks(stmt) for each in block)
    return 1 + own + sum(map(_cost, inner))


class _Writer:
    """Writes the dry run's code for the statements of a function.

    A variable is `unknown` where its value may differ from the function's own.

    `way_out` is the one scope that may be left from here, because the function is sure to do so too, if it
    has not left already. Any other `Leave` is dropped, which only adds work.
    """

    def __init__(self) -> None:
        self.left, self.large = ir.Var("left", I64), ir.Label("large")
        self._heads: dict[ir.While, Unknown] = {}

    def block(self, block: ir.Block, unknown: Unknown, way_out: ir.Label | None) -> tuple[ir.Block, Unknown]:
        code: list[ir.Stmt] = []
        for stmt in block:
            new, unknown = self._statement(stmt, unknown, way_out)
            code += new
        return tuple(code), unknown

    def _spend(self, amount: ir.Expr) -> ir.Block:
        return (
            ir.Assign(self.left, op("sub", self.left, amount)),
            ir.If(op("lt", self.left, 0), (ir.Leave(self.large),)),
        )

    def _statement(
        self, stmt: ir.Stmt, unknown: Unknown, way_out: ir.Label | None
    ) -> tuple[ir.Block, Unknown]:
        match stmt:
            case ir.Assign(var, value):
                known = not var.type.is_float and _is_known(value, unknown)
                return ((stmt,), unknown - {var}) if known else ((), unknown | {var})
            case ir.Foreign(var):
                return self._spend(const(_LIBRARY_CALL)), unknown | {var}
            case ir.If(cond, then, orelse) if _is_known(cond, unknown):
                (then, one), (orelse, other) = (self.block(side, unknown, way_out) for side in (then, orelse))
                return (ir.If(cond, then, orelse),), one | other
            case ir.If(_, then, orelse):
                first, _ = self.block(then, unknown, None)
                second, _ = self.block(orelse, unknown | assigned(then), None)
                return (*first, *second), unknown | assigned((stmt,))
            case ir.While():
                return self._loop(stmt, unknown, way_out)
            case ir.Scope(label, body):
                return (ir.Scope(label, self.block(body, unknown, label)[0]),), unknown | assigned(body)
            case ir.Leave(label) if label is way_out:
                return (stmt,), unknown
            case ir.Declare(array) | ir.Allocate(array) if all(_is_known(e, unknown) for e in array.shape):
                count = fold("mul", [const(1, F64), *(cast(extent, F64) for extent in array.shape)])
                return self._spend(op("min", cast(op("abs", count), I64), SMALL + 1)), unknown
            case ir.Store() | ir.Check() | ir.Rebind() | ir.Assume() | ir.Leave():
                return (), unknown
        return self._spend(const(SMALL + 1)), unknown

    def _loop(self, loop: ir.While, unknown: Unknown, way_out: ir.Label | None) -> tuple[ir.Block, Unknown]:
        # Starting from the last visit's answer keeps deep nests from costing exponential time.
        head = unknown | self._heads.get(loop, unknown)
        while True:
            exact = _is_known(loop.cond, head)
            body, after = self.block(loop.body, head, way_out if exact else None)
            if after <= head:
                break
            head |= after
        self._heads[loop] = head
        cost = const(_cost(loop) + sum(map(_cost, loop.body)))
        counted = replace(loop, cond=_necessary(loop.cond, head), body=(*self._spend(cost), *body))
        return (counted,), head if exact else head | assigned(loop.body)

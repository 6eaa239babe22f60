"""Comparisons of addresses, with which a vectoriser tests that arrays do not overlap.

Arrays that share no memory are separate objects, so such a test passes for them. The model may assume that.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from polymagic.errors import Span
from polymagic.frontends.common import signless
from polymagic.frontends.common.views import Pointer
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.llvm.memory import Knowledge, Memory
from polymagic.frontends.llvm.wide import Wide
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, cast, const, op, overlap, select, usually
from polymagic.ir.types import BOOL, F64, I64

NOT_A_NUMBER = "an address cannot be used as a number, but for the distance to another in the same array"


@dataclass(frozen=True)
class Distance:
    """The address of array `to`, if there is one, less that of `origin`, plus some `bytes`."""

    to: ir.Array | None
    origin: ir.Array
    bytes: ir.Expr


Value = ir.Expr | Pointer | Distance | Wide


def _bytes(pointer: Pointer) -> ir.Expr:
    return op("mul", pointer.offset, pointer.array.type.size)


class Addresses(Memory):
    """The part of the LLVM translator that subtracts and compares addresses.

    `early` is code for the function's start. `compared` has the arguments whose addresses are compared
    with another array's, and where. `views` are the arrays that stand for a pointer that roams.
    """

    def __init__(self, knowledge: Knowledge) -> None:
        super().__init__(knowledge)
        self.early: list[ir.Stmt] = []
        self.compared: dict[ir.Array, Span] = {}
        self.views: set[ir.Array] = set()
        self._flags: dict[frozenset[ir.Array], ir.Var] = {}
        self._starts: dict[ir.Array, ir.Var] = {}

    def moved(self, opcode: str, a: Value, b: Value) -> Value:
        """Add or subtract two values, of which at least one is an address."""
        if opcode == "add" and (isinstance(b, Distance) or isinstance(a, ir.Expr)):
            a, b = b, a
        match opcode, a, b:
            case "sub", Pointer() as p, Pointer() as q if p.array is q.array:
                return op("mul", op("sub", p.offset, q.offset), p.array.type.size)
            case "sub", Pointer() as p, Pointer() as q:
                return Distance(p.array, q.array, op("sub", _bytes(p), _bytes(q)))
            case "sub", x, Pointer() as q if isinstance(x, ir.Expr):
                return Distance(None, q.array, op("sub", x, _bytes(q)))
            case "add", Distance(None, origin, size), Pointer() as p:
                size = op("add", size, _bytes(p))
                return size if p.array is origin else Distance(p.array, origin, size)
            case "add" | "sub", Pointer() as p, x if isinstance(x, ir.Expr):
                return self.advanced(p, x, 1 if opcode == "add" else -1)
            case "add" | "sub", Distance() as d, x if isinstance(x, ir.Expr):
                return replace(d, bytes=op(opcode, d.bytes, x))
        raise Refusal(NOT_A_NUMBER)

    def compare_addresses(self, predicate: str, a: Value, b: Value) -> ir.Expr:
        if isinstance(b, Distance):
            a, b, predicate = b, a, predicate.translate(str.maketrans("lg", "gl"))
        match a, b:
            case Pointer() as p, Pointer() as q if p.array is q.array:
                return signless.compare(predicate.replace("u", "s"), p.offset, q.offset, 64)
            case Pointer() as p, Pointer() as q if self._are_given(p.array, q.array):
                return signless.compare("o" + predicate[-2:], self._address(p), self._address(q), 64)
            case Pointer() as p, Pointer() as q:  # the newer array lies higher
                return signless.compare(predicate, const(p.array.serial), const(q.array.serial), 64)
            case Distance(ir.Array() as to, origin, size), limit if (
                isinstance(limit, ir.Expr) and predicate[0] == "u"
            ):
                far = const(predicate[1] == "g", BOOL)
                if not self._are_given(to, origin):
                    return far
                gap = op("sub", self._address(Pointer(to)), self._address(Pointer(origin)))
                near = signless.compare(predicate, op("add", cast(gap, I64), size), limit, 64)
                return self.unless_apart(to, origin, near, far)
        raise Refusal(NOT_A_NUMBER)

    def unless_apart(
        self, first: ir.Array, second: ir.Array, test: ir.Expr, otherwise: ir.Expr = FALSE
    ) -> ir.Expr:
        """The outcome of a test of overlap: `otherwise`, if the arrays share no memory."""
        if not self._are_given(first, second):
            return otherwise
        if (pair := frozenset((first, second))) not in self._flags:
            self._flags[pair] = ir.Var(f"{first.name}_apart_from_{second.name}", BOOL)
            self.early.append(ir.Assign(self._flags[pair], op("not", overlap(first, second))))
        self.code.append(ir.Assign(near := ir.Var("near", BOOL), test, self.span))
        apart = usually(self._flags[pair], f"`{first.name}` and `{second.name}` overlap")
        return select(apart, otherwise, near)

    def _are_given(self, *arrays: ir.Array) -> bool:
        """Whether the caller supplies all of these arrays, so that they may overlap."""
        if not self.views.isdisjoint(arrays):
            raise Refusal("a pointer that moves between arrays cannot be compared with another")
        return all(array.shape[0] in self.extents for array in arrays)

    def _address(self, pointer: Pointer) -> ir.Expr:
        """A pointer's address as a float, which holds it exactly and keeps it out of the model."""
        array = pointer.array
        self.compared[array] = self.span
        if array not in self._starts:
            self._starts[array] = ir.Var(f"{array.name}_address", F64)
            self.early.append(ir.Assign(self._starts[array], cast(ir.Address(array, I64), F64)))
        return op("add", self._starts[array], cast(_bytes(pointer), F64))

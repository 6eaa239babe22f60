"""Lowers the loads and stores whose elements differ from one lane of a vector to the next."""

from __future__ import annotations

import abc
from collections.abc import Sequence

from polymagic.codegen.abi import Failure
from polymagic.codegen.llvm.builder import Value
from polymagic.codegen.llvm.expressions import Expressions, Vector
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, extents, offset, op
from polymagic.ir.polynomial import congruent
from polymagic.ir.traverse import mentioned, operands, substitute
from polymagic.ir.types import BOOL, I32, I64

# Up to this stride, to load everything in between and shuffle is quicker than to load each lane.
_WIDEST_STRIDE = 4


class LaneAccesses(Expressions, abc.ABC):
    def _stride(self, access: ir.Load | ir.Store, vector: Vector) -> int | None:
        """The elements from one lane's to the next, if that is a constant."""
        moving = congruent(offset(access.array, access.index), 64).collect(vector.varies)
        return moving[vector.lanes.var,].constant if moving.keys() - {()} == {(vector.lanes.var,)} else None

    def _offset(self, access: ir.Load | ir.Store, vector: Vector, lane: int) -> Value:
        lanes = vector.lanes
        return self.value(
            substitute(offset(access.array, access.index), {lanes.var: op("add", lanes.first, lane)})
        )

    def _load_lanes(self, load: ir.Load, vector: Vector) -> Value:
        count = vector.lanes.count
        if load.checked or not mentioned(load.index).isdisjoint(vector.slots):
            return self._gathered(load, count)
        if (stride := self._stride(load, vector)) and abs(stride) <= _WIDEST_STRIDE:
            lowest = 0 if stride > 0 else count - 1
            whole = self._read(load.array, self._offset(load, vector, lowest), abs(stride) * (count - 1) + 1)
            picks = ", ".join(f"i32 {stride * (lane - lowest)}" for lane in range(count))
            picked = self.out.get(
                f"shufflevector {whole}, {whole.type_name} poison, <{count} x i32> <{picks}>"
            )
            return Value(picked, load.type, count)
        return self._built([self._read(load.array, self._offset(load, vector, k)) for k in range(count)])

    def _gathered(self, load: ir.Load, count: int) -> Value:
        """Load from subscripts that are vectors themselves."""
        array, math = load.array, self.math
        # A subscript that is widened from 32 bits is checked before that, with twice the lanes to a register.
        indices = [self.value(_narrow(index)) for index in load.index]
        for axis, extent in enumerate(extents(array, load.index) if load.checked else ()):
            self._check_lanes(
                indices[axis],
                self.value(extent),
                Failure(IndexError, "", load.span, array, len(indices), axis),
            )
        strides = [
            self.value(each) for each in (array.strides if len(indices) == len(array.shape) else [ONE])
        ]

        def element(lane: int) -> Value:
            position = math.constant(0, I64)
            for index, stride in zip(indices, strides, strict=True):
                term = math.apply("mul", [math.cast(self._lane(index, f"i32 {lane}"), I64), stride], I64)
                position = math.apply("add", [position, term], I64)
            return self._read(array, position)

        return self._built(list(map(element, range(count))))

    def _check_lanes(self, index: Value, size: Value, failure: Failure) -> None:
        """Check a subscript in all lanes at once. Of those that are out of bounds, the first is reported."""
        out, math = self.out, self.math
        if not index.lanes:
            self._check_index(math.cast(index, I64), size, failure)
            return
        limit = math.cast(math.apply("min", [size, math.constant(index.type.highest, I64)], I64), index.type)
        doubtful = Value(
            out.get(f"icmp uge {index}, {math.widened(limit, index.lanes).name}"), BOOL, index.lanes
        )
        with out.when(self._reduced("or", doubtful).name, rarely=True):
            wide = math.cast(index, I64)
            outside = out.get(f"icmp uge {wide}, {math.widened(size, index.lanes).name}")
            flags = Value(outside, BOOL, index.lanes)
            first = Value(
                out.call("i32", f"llvm.experimental.cttz.elts.i32.v{index.lanes}i1", flags, "i1 false"), I32
            )
            lane = math.apply("min", [first, math.constant(index.lanes - 1, I32)], I32)
            self._check_index(self._lane(wide, str(lane)), size, failure)

    def _lane(self, value: Value, lane: str) -> Value:
        return Value(self.out.get(f"extractelement {value}, {lane}"), value.type) if value.lanes else value

    def _built(self, elements: Sequence[Value]) -> Value:
        found = Value("poison", elements[0].type, len(elements))
        for lane, element in enumerate(elements):
            found = found._replace(name=self.out.get(f"insertelement {found}, {element}, i32 {lane}"))
        return found

    def _store_lanes(self, store: ir.Store, value: Value, vector: Vector) -> None:
        if self._stride(store, vector) == 1:
            return self._write(store.array, self._offset(store, vector, 0), value)
        for lane in range(vector.lanes.count):
            self._write(store.array, self._offset(store, vector, lane), self._lane(value, f"i32 {lane}"))


def _narrow(index: ir.Expr) -> ir.Expr:
    is_widened = isinstance(index, ir.Op) and index.name == "cast" and index.args[0].type == I32
    return operands(index)[0] if is_widened else index

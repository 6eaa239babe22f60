"""The tensor dialect. What it shares with the memref dialect is read in the same way."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

from polymagic.frontends.common.views import Axis, Index, subscripts
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.mlir import memrefs
from polymagic.frontends.mlir.builder import mixed
from polymagic.frontends.mlir.control import Control
from polymagic.frontends.mlir.unit import Node, numbers
from polymagic.frontends.mlir.values import Formula, Memref, Value, scalar_type
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, const, op, total


def _shape(b: Control, node: Node, skipped: int = 0) -> tuple[ir.Expr, ...]:
    return tuple(mixed(node.result.type.shape, iter(b.scalars(list(node.operands)[skipped:]))))


def _empty(b: Control, node: Node) -> Value:
    type = scalar_type(node.result.type)
    return Formula(_shape(b, node), type, lambda index: const(0, type))


def _splat(b: Control, node: Node) -> Value:
    value = b.scalars(node.operands)[0]
    return Formula(_shape(b, node, 1), value.type, lambda index: value)


def _generate(b: Control, node: Node) -> Value:
    element = partial(b.scalar_region, node.regions[0])
    return b.filled(_shape(b, node), scalar_type(node.result.type), element)


def _from_elements(b: Control, node: Node) -> Value:
    made = b.buffer(_shape(b, node), scalar_type(node.result.type))
    places = itertools.product(*map(range, node.result.type.shape))
    for place, value in zip(places, b.scalars(node.operands), strict=True):
        b.store(made, [const(at) for at in place], value)
    return made


def _extract(b: Control, node: Node) -> Value:
    source, *index = node.operands
    return b.formula(b.values[source]).element(b.scalars(index))


def _insert(b: Control, node: Node) -> Value:
    target = b.writable(node, 1)
    b.store(target, b.scalars(list(node.operands)[2:]), b.scalars(node.operands)[0])
    return target


def _insert_slice(b: Control, node: Node) -> Value:
    source, target = b.formula(b.values[node.operands[0]]), b.writable(node, 1)
    part = memrefs.part_of(b, target, node, node.operands[0].type, skipped=2)
    b.same_shape(part.shape, source.shape, f"a slice of `{target.name}` and its new value differ in shape")
    b.fill(part, source.element)
    return target


def place_within(b: Control, target: Memref, source: Formula, starts: Index) -> None:
    """Store a tensor in a larger one."""
    below = partial(subscripts, [Axis(start, d) for d, start in enumerate(starts)])
    b.each_element(source.shape, lambda index: b.store(target, below(index), source.element(index)))


def _pad(b: Control, node: Node) -> Value:
    source, dynamic = b.formula(b.values[node.operands[0]]), iter(b.scalars(list(node.operands)[1:]))
    low, high = (mixed(numbers(node, f"static_{side}"), dynamic) for side in ("low", "high"))
    shape = [total(sides) for sides in zip(low, source.shape, high, strict=True)]
    made = b.filled(shape, source.type, partial(b.scalar_region, node.regions[0]))
    place_within(b, made, source, low)
    return made


def concatenated(b: Control, operands: Any, axis: int) -> Value:
    parts = [b.formula(b.values[each]) for each in operands]
    shape, starts = list(parts[0].shape), [ZERO] * len(parts[0].shape)
    shape[axis] = total(part.shape[axis] for part in parts)
    made = b.buffer(shape, parts[0].type)
    for part in parts:
        shape[axis] = part.shape[axis]
        b.same_shape(shape, part.shape, "the tensors that are joined differ in shape")
        place_within(b, made, part, starts)
        starts[axis] = op("add", starts[axis], part.shape[axis])
    return made


def _allocated(b: Control, node: Node) -> Value:
    if numbers(node, "operandSegmentSizes")[1]:
        return b.copied(b.values[node.operands[0]])
    return _empty(b, node)


def _of_memref(b: Control, node: Node) -> Value:
    return b.copied(b.memref(node.operands[0]))


def _materialised(b: Control, node: Node) -> Value | None:
    source, target = (b.values[each] for each in node.operands)
    if len(node.results):
        return source
    if not isinstance(target, Memref):
        raise Refusal("the destination must be a memref")
    b.same_shape(target.shape, b.formula(source).shape, f"`{target.name}` and its new value differ in shape")
    b.fill(target, b.formula(source).element)
    return None


OPERATIONS: dict[str, Callable[[Control, Node], Value | None]] = {
    **{f"tensor.{n}": memrefs.OPERATIONS[f"memref.{n}"] for n in ("dim", "rank", "cast", "collapse_shape")},
    "tensor.expand_shape": memrefs.OPERATIONS["memref.expand_shape"],
    "tensor.extract_slice": memrefs.OPERATIONS["memref.subview"],
    "tensor.empty": _empty,
    "tensor.splat": _splat,
    "tensor.generate": _generate,
    "tensor.from_elements": _from_elements,
    "tensor.extract": _extract,
    "tensor.insert": _insert,
    "tensor.insert_slice": _insert_slice,
    "tensor.pad": _pad,
    "tensor.concat": lambda b, node: concatenated(b, node.operands, node.attributes["dim"].value),
    "bufferization.alloc_tensor": _allocated,
    "bufferization.to_tensor": _of_memref,
    "bufferization.materialize_in_destination": _materialised,
}

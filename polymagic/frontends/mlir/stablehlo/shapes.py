"""StableHLO's operations that rearrange elements, at places that are known while compiling."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from polymagic.frontends.common.views import Axis, Index, permutation, subscripts
from polymagic.frontends.mlir.buffers import static_shape, view_of
from polymagic.frontends.mlir.control import Control
from polymagic.frontends.mlir.tensors import concatenated
from polymagic.frontends.mlir.unit import Node, numbers
from polymagic.frontends.mlir.values import Formula, Value, scalar_type
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, ZERO, cast, const, op, total


def _source(b: Control, node: Node) -> Formula:
    return b.formula(b.values[node.operands[0]])


def _along(source: Formula, node: Node, axes: Sequence[Axis]) -> Value:
    return view_of(source, static_shape(node.result.type), partial(subscripts, axes))


def _iota(b: Control, node: Node) -> Value:
    axis, type = node.attributes["iota_dimension"].value, scalar_type(node.result.type)
    return Formula(static_shape(node.result.type), type, lambda index: cast(index[axis], type))


def _broadcast(b: Control, node: Node) -> Value:
    grows = math.prod(node.result.type.shape) != math.prod(node.operands[0].type.shape)
    source = b.reused(node.operands[0]) if grows else _source(b, node)
    pairs = zip(static_shape(node.operands[0].type), numbers(node, "broadcast_dimensions"), strict=True)
    return _along(source, node, [Axis() if extent == ONE else Axis(along=d) for extent, d in pairs])


def _transpose(b: Control, node: Node) -> Value:
    source, order = _source(b, node), numbers(node, "permutation")
    return view_of(source, [source.shape[d] for d in order], partial(subscripts, permutation(order)))


def _slice(b: Control, node: Node) -> Value:
    pairs = enumerate(zip(numbers(node, "start_indices"), numbers(node, "strides"), strict=True))
    return _along(_source(b, node), node, [Axis(const(start), d, const(step)) for d, (start, step) in pairs])


def _reverse(b: Control, node: Node) -> Value:
    source, turned = _source(b, node), numbers(node, "dimensions")
    axes = [
        Axis(op("sub", n, 1), d, const(-1)) if d in turned else Axis(along=d)
        for d, n in enumerate(source.shape)
    ]
    return view_of(source, source.shape, partial(subscripts, axes))


def _groups(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
    """Pair the shortest runs of two shapes' dimensions that have as many elements. Those of 1 are in none."""
    rest = [[d for d, n in enumerate(shape) if n != 1] for shape in (old, new)]
    while all(rest):
        runs = [rest[0].pop(0)], [rest[1].pop(0)]
        while (excess := math.prod(old[d] for d in runs[0]) - math.prod(new[d] for d in runs[1])) != 0:
            runs[excess > 0].append(rest[excess > 0].pop(0))
        yield runs


def _reshape(b: Control, node: Node) -> Value:
    old, new = node.operands[0].type.shape, node.result.type.shape
    static_shape(node.operands[0].type)

    def below(index: Index) -> Index:
        found = [ZERO] * len(old)
        for olds, news in _groups(old, new) if all(new) else ():
            at = total(op("mul", index[d], math.prod(new[d + 1 : news[-1] + 1])) for d in news)
            for d in reversed(olds[1:]):
                at, found[d] = op("floordiv", at, old[d]), op("floormod", at, old[d])
            found[olds[0]] = at
        return found

    return view_of(_source(b, node), static_shape(node.result.type), below)


def padded(
    b: Control, source: Formula, value: ir.Expr, edges: Sequence[Sequence[int]], steps: Sequence[int]
) -> Formula:
    """A tensor with its elements `steps` apart, and `value` between them and at edges, which may cut it."""
    if not any(map(any, edges)) and set(steps) <= {1}:
        return source
    shape, firsts, counts, axes = [], [], [], []
    for d, (extent, (low, high), step) in enumerate(zip(source.shape, edges, steps, strict=True)):
        assert isinstance(extent, ir.Const)
        size = max(low + max((int(extent.value) - 1) * step + 1, 0) + high, 0)
        first, end = max(0, -(low // step)), min(int(extent.value), -((low - size) // step))
        shape.append(const(size))
        firsts.append(Axis(const(first), d))
        counts.append(const(max(end - first, 0)))
        axes.append(Axis(const(low + first * step), d, const(step)))
    made = b.filled(shape, source.type, lambda index: value)
    b.each_element(
        counts,
        lambda index: b.store(made, subscripts(axes, index), source.element(subscripts(firsts, index))),
    )
    return b.formula(made)


def _pad(b: Control, node: Node) -> Value:
    static_shape(node.operands[0].type)
    edges = list(zip(numbers(node, "edge_padding_low"), numbers(node, "edge_padding_high"), strict=True))
    steps = [gap + 1 for gap in numbers(node, "interior_padding")]
    return padded(b, _source(b, node), b.scalars(node.operands)[-1], edges, steps)


OPERATIONS: dict[str, Callable[[Control, Node], Value]] = {
    "iota": _iota,
    "broadcast_in_dim": _broadcast,
    "transpose": _transpose,
    "slice": _slice,
    "reverse": _reverse,
    "reshape": _reshape,
    "pad": _pad,
    "concatenate": lambda b, node: concatenated(b, node.operands, node.attributes["dimension"].value),
    "get_dimension_size": lambda b, node: cast(
        _source(b, node).shape[node.attributes["dimension"].value], scalar_type(node.result.type)
    ),
}

"""StableHLO's sums and other reductions. It leaves their order open, and here that is the subscripts'."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from polymagic.frontends.common.views import Index
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.mlir.buffers import static_shape
from polymagic.frontends.mlir.control import Control
from polymagic.frontends.mlir.stablehlo.attributes import dimensions, factors, padding
from polymagic.frontends.mlir.stablehlo.elementwise import combined
from polymagic.frontends.mlir.stablehlo.shapes import padded
from polymagic.frontends.mlir.unit import Node, numbers
from polymagic.frontends.mlir.values import Formula, Value, scalar_type
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, ZERO, cast, const, op
from polymagic.ir.types import F16, F32

# From the totals so far, the result's subscripts and those of the term, the new totals.
_Step = Callable[[Sequence[ir.Expr], Index, Index], Sequence[ir.Expr]]


def _folded(
    b: Control, node: Node, shape: Index, along: Index, firsts: Sequence[ir.Expr], step: _Step
) -> Sequence[Value]:
    """The results of an operation whose every element takes a step for each point of the shape `along`."""
    made = [b.buffer(shape, scalar_type(each.type)) for each in node.results] if shape else []
    totals = [ir.Var(b.name, first.type) for first in firsts]

    def element(index: Index) -> None:
        b.move(totals, firsts)
        b.each_element(along, lambda inner: b.move(totals, step(totals, index, inner)), first=len(shape))
        for target, value in zip(made, totals, strict=False):
            b.store(target, index, cast(value, target.array.type))

    b.each_element(shape, element)
    return made or [
        cast(value, scalar_type(each.type)) for value, each in zip(totals, node.results, strict=True)
    ]


def _combining(
    b: Control, node: Node, sources: Sequence[Formula], place: Callable[[Index, Index], Index]
) -> tuple[list[ir.Expr], _Step]:
    """The first totals and the step of an operation that has operands, as many starts, and a region."""
    types = [scalar_type(each.type) for each in node.results]

    def step(totals: Sequence[ir.Expr], index: Index, inner: Index) -> Sequence[ir.Expr]:
        terms = [
            b.saved(cast(s.element(place(index, inner)), t)) for s, t in zip(sources, types, strict=True)
        ]
        return b.scalars_of(node.regions[0], [*totals, *terms])

    return list(map(cast, b.scalars(list(node.operands)[len(types) :]), types)), step


def reduce(b: Control, node: Node) -> Sequence[Value]:
    sources = [b.formula(b.values[each]) for each in list(node.operands)[: len(node.results)]]
    whole, axes = sources[0].shape, sorted(numbers(node, "dimensions"))
    order = [*(d for d in range(len(whole)) if d not in axes), *axes]
    extents, kept = [whole[d] for d in order], len(whole) - len(axes)

    def place(index: Index, inner: Index) -> Index:
        return [(*index, *inner)[order.index(d)] for d in range(len(whole))]

    return _folded(b, node, extents[:kept], extents[kept:], *_combining(b, node, sources, place))


def _window(index: Index, inner: Index, strides: Sequence[int], dilations: Sequence[int]) -> list[ir.Expr]:
    parts = zip(index, strides, inner, dilations, strict=True)
    return [op("add", op("mul", at, stride), op("mul", k, gap)) for at, stride, k, gap in parts]


def reduce_window(b: Control, node: Node) -> Sequence[Value]:
    sizes, count = numbers(node, "window_dimensions"), len(node.results)
    rank, operands, shape = len(sizes), list(node.operands), static_shape(node.results[0].type)
    strides, spread, gaps = (
        factors(node, name, rank) for name in ("window_strides", "base_dilations", "window_dilations")
    )
    edges, whole = padding(node, rank), static_shape(operands[0].type)
    long = [d for d in range(rank) if sizes[d] > 1 or any(edges[d])]
    for d in long if len(long) == 1 and {*strides, *spread, *gaps} == {1} else ():
        if whole[d] == const(sizes[d]) and edges[d] == [sizes[d] - 1, 0]:
            return _scan(b, node, d)
    pairs = zip(operands, b.scalars(operands[count:]), strict=False)
    sources = [padded(b, b.reused(each), value, edges, spread) for each, value in pairs]
    firsts, step = _combining(b, node, sources, lambda index, inner: _window(index, inner, strides, gaps))
    return _folded(b, node, shape, [const(size) for size in sizes], firsts, step)


def _scan(b: Control, node: Node, axis: int) -> Sequence[Value]:
    """Windows that all start at the beginning of one axis, as JAX writes `cumsum`, in one pass."""
    sources = [b.formula(b.values[each]) for each in list(node.operands)[: len(node.results)]]
    shape = sources[0].shape
    made = [b.buffer(shape, scalar_type(each.type)) for each in node.results]

    def place(index: Index, inner: Index) -> Index:
        return [*index[:axis], *inner, *index[axis:]]

    firsts, step = _combining(b, node, sources, place)
    totals = [ir.Var(b.name, first.type) for first in firsts]

    def advance(index: Index, inner: Index) -> None:
        b.move(totals, step(totals, index, inner))
        for target, value in zip(made, totals, strict=True):
            b.store(target, place(index, inner), value)

    def row(index: Index) -> None:
        b.move(totals, firsts)
        b.each_element([shape[axis]], lambda inner: advance(index, inner), first=len(index))

    b.each_element([*shape[:axis], *shape[axis + 1 :]], row)
    return made


def _products(
    b: Control, node: Node, shape: Index, along: Index, pair: Callable[[Index, Index], Sequence[ir.Expr]]
) -> Value:
    """Sums of products. Halves are added up in single precision."""
    type = F32 if (own := scalar_type(node.result.type)) == F16 else own

    def step(totals: Sequence[ir.Expr], index: Index, inner: Index) -> Sequence[ir.Expr]:
        x, y = (cast(each, type) for each in pair(index, inner))
        return [combined("add", totals[0], combined("mul", x, y))]

    return _folded(b, node, shape, along, [const(0, type)], step)[0]


def dot_general(b: Control, node: Node) -> Value:
    dims, sources = dimensions(node, "dot_dimension_numbers"), list(map(b.reused, node.operands))
    # Each dimension of an operand has a label: a batch's, a sum's, or one of its own.
    labels, extents = [], dict[tuple[int, int], ir.Expr]()
    for k, (side, source) in enumerate(zip(("lhs", "rhs"), sources, strict=True)):
        own = {d: (1 + k, d) for d in range(len(source.shape))}
        own |= {d: (0, j) for j, d in enumerate(dims[f"{side}_batching_dimensions"])}
        own |= {d: (3, j) for j, d in enumerate(dims[f"{side}_contracting_dimensions"])}
        labels.append(list(own.values()))
        known = [extents.setdefault(*each) for each in zip(labels[-1], source.shape, strict=True)]
        b.same_shape(known, source.shape, "the shapes of this product do not match")
    order, rank = sorted(extents), node.result.type.rank

    def pair(index: Index, inner: Index) -> Sequence[ir.Expr]:
        at = dict(zip(order, (*index, *inner), strict=True))
        return [s.element([at[label] for label in own]) for s, own in zip(sources, labels, strict=True)]

    sizes = [extents[label] for label in order]
    return _products(b, node, sizes[:rank], sizes[rank:], pair)


def convolution(b: Control, node: Node) -> Value:
    if node.attributes["batch_group_count"].value != 1:
        raise Refusal("a convolution with groups of batches is not supported")
    layouts = re.findall(r"\[(.*?)\]", str(node.attributes["dimension_numbers"]))
    given, kernel, result = (each.split(", ") for each in layouts)
    rank, shape = len(given) - 2, static_shape(node.result.type)
    spatial, (image, weights) = [str(d) for d in range(rank)], map(b.reused, node.operands)
    strides, spread, gaps = (
        factors(node, n, rank) for n in ("window_strides", "lhs_dilation", "rhs_dilation")
    )
    turned = numbers(node, "window_reversal") if "window_reversal" in node.attributes else [0] * rank
    edges = dict(zip(spatial, padding(node, rank), strict=True))
    steps = dict(zip(spatial, spread, strict=True))
    static_shape(node.operands[0].type)
    zero = const(0, image.type)
    image = padded(b, image, zero, [edges.get(d, [0, 0]) for d in given], [steps.get(d, 1) for d in given])
    sizes = dict(zip(kernel, static_shape(node.operands[1].type), strict=True))
    groups = node.attributes["feature_group_count"].value
    outputs = op("max", op("floordiv", sizes["o"], groups), ONE)

    def pair(index: Index, inner: Index) -> Sequence[ir.Expr]:
        at, (feature, *taps) = dict(zip(result, index, strict=True)), inner
        group = op("floordiv", at["f"], outputs) if groups > 1 else ZERO
        window = _window([at[d] for d in spatial], taps, strides, gaps)
        here = dict(zip(spatial, window, strict=True))
        here |= {"b": at["b"], "f": op("add", op("mul", group, sizes["i"]), feature)}
        tap = {"i": feature, "o": at["f"]} | {
            d: op("sub", op("sub", sizes[d], 1), k) if back else k
            for d, k, back in zip(spatial, taps, turned, strict=True)
        }
        return image.element([here[d] for d in given]), weights.element([tap[d] for d in kernel])

    return _products(b, node, shape, [sizes[d] for d in ("i", *spatial)], pair)

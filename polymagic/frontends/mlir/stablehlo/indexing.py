"""StableHLO's operations at places that are computed. Slices are clamped, and stray updates are dropped."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from polymagic.frontends.common.views import Index
from polymagic.frontends.mlir.buffers import static_shape, view_of
from polymagic.frontends.mlir.control import Control
from polymagic.frontends.mlir.stablehlo.attributes import dimensions
from polymagic.frontends.mlir.tensors import place_within
from polymagic.frontends.mlir.unit import Node, numbers
from polymagic.frontends.mlir.values import Formula, Value
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, all_of, cast, const, op
from polymagic.ir.structure import when
from polymagic.ir.types import I64, U64


def _position(start: ir.Expr) -> ir.Expr:
    return cast(op("min", start, I64.highest) if start.type == U64 else start, I64)


def _clamped(b: Control, start: ir.Expr, extent: ir.Expr, size: ir.Expr) -> ir.Expr:
    room = op("sub", extent, size)
    return ZERO if room == ZERO else b.saved(op("max", op("min", _position(start), room), 0))


def _starts(b: Control, operands: Sequence[object], whole: Index, part: Index) -> list[ir.Expr]:
    return [_clamped(b, *each) for each in zip(b.scalars(operands), whole, part, strict=True)]


def dynamic_slice(b: Control, node: Node) -> Value:
    source, shape = b.formula(b.values[node.operands[0]]), static_shape(node.result.type)
    starts = _starts(b, list(node.operands)[1:], source.shape, shape)
    return view_of(
        source, shape, lambda index: [op("add", *pair) for pair in zip(starts, index, strict=True)]
    )


def dynamic_update_slice(b: Control, node: Node) -> Value:
    part, target = b.formula(b.values[node.operands[1]]), b.writable(node, 0)
    place_within(b, target, part, _starts(b, list(node.operands)[2:], target.shape, part.shape))
    return target


def _located(
    indices: Formula, index: Index, rank: int, dims: Mapping[str, list[int]], names: Sequence[str]
) -> tuple[dict[int, ir.Expr], list[ir.Expr]]:
    """Where an element of a gather's result, or of a scatter's updates, lies in the operand.

    It gives the starts that are loaded, by dimension, and the offset from those in every dimension.
    """
    window, dropped, mapped, own_batch, their_batch = (dims[name] for name in names)
    (axis,) = dims["index_vector_dim"] or [0]
    batch = [at for d, at in enumerate(index) if d not in window]
    has_vectors = axis < len(indices.shape)

    def place(k: int) -> Index:
        return [*batch[:axis], const(k), *batch[axis:]] if has_vectors else batch

    offsets = [ZERO] * rank
    for d, at in zip((d for d in range(rank) if d not in (*dropped, *own_batch)), window, strict=True):
        offsets[d] = index[at]
    for d, theirs in zip(own_batch, their_batch, strict=True):
        offsets[d] = place(0)[theirs]
    return {d: indices.element(place(k)) for k, d in enumerate(mapped)}, offsets


_GATHER = "offset_dims collapsed_slice_dims start_index_map operand_batching_dims start_indices_batching_dims"
_SCATTER = """update_window_dims inserted_window_dims scatter_dims_to_operand_dims input_batching_dims
    scatter_indices_batching_dims"""


def gather(b: Control, node: Node) -> Value:
    source, indices = map(b.reused, node.operands)
    dims, sizes = dimensions(node, "dimension_numbers"), numbers(node, "slice_sizes")

    def below(index: Index) -> Index:
        starts, offsets = _located(indices, index, len(sizes), dims, _GATHER.split())
        for d, start in starts.items():
            offsets[d] = op("add", _clamped(b, start, source.shape[d], const(sizes[d])), offsets[d])
        return offsets

    view = view_of(source, static_shape(node.result.type), below)
    return replace(view, reads=source.reads | indices.reads, computes=True)


def scatter(b: Control, node: Node) -> Sequence[Value]:
    count, dims = len(node.results), dimensions(node, "scatter_dimension_numbers")
    indices, *updates = (
        b.reused(node.operands[count]),
        *(b.formula(b.values[each]) for each in list(node.operands)[count + 1 :]),
    )
    targets = [b.writable(node, k) for k in range(count)]
    shape, names = targets[0].shape, _SCATTER.split()
    # The last element of a window, which like its first must be inside for any of it to be stored.
    lasts = [op("sub", n, 1) for n in updates[0].shape]
    kept = (d for d in range(len(shape)) if d not in (*dims[names[1]], *dims[names[3]]))
    reach = dict(zip(kept, (lasts[d] for d in dims[names[0]]), strict=True))

    def update(index: Index) -> None:
        starts, place = _located(indices, index, len(shape), dims, names)
        tests = []
        for d, start in starts.items():
            start = b.saved(_position(start))
            tests += [op("le", 0, start), op("lt", start, op("sub", shape[d], reach.get(d, ZERO)))]
            place[d] = op("add", start, place[d])
        new = [b.saved(each.element(index)) for each in updates]
        with b.apart() as code:
            old = [b.saved(b.load(target, place)) for target in targets]
            for target, value in zip(targets, b.scalars_of(node.regions[0], [*old, *new]), strict=True):
                b.store(target, place, value)
        b.code += when(all_of(tests), tuple(code))

    b.each_element(updates[0].shape, update)
    return targets

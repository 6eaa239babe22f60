"""StableHLO, which JAX exports, with the operations of CHLO that it leaves in."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.mlir.control import Control
from polymagic.frontends.mlir.stablehlo import elementwise, indexing, reductions, shapes, sorting
from polymagic.frontends.mlir.unit import Node
from polymagic.frontends.mlir.values import Value
from polymagic.ir.operations import op


def _case(b: Control, node: Node) -> Sequence[Value]:
    (index,) = b.scalars(node.operands)
    return b.branches(node, [op("eq", index, k) for k in range(len(node.regions) - 1)], list(node.regions))


_SINGLE: dict[str, Callable[[Control, Node], Value]] = {
    "constant": lambda b, node: b.constant(node.attributes["value"], node.result.type),
    "dot_general": reductions.dot_general,
    "convolution": reductions.convolution,
    "gather": indexing.gather,
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": indexing.dynamic_update_slice,
    **shapes.OPERATIONS,
}
_SEVERAL: dict[str, Callable[[Control, Node], Sequence[Value]]] = {
    "reduce": reductions.reduce,
    "reduce_window": reductions.reduce_window,
    "scatter": indexing.scatter,
    "sort": sorting.sort,
    "while": Control.while_loop,
    "if": Control.scf_if,
    "case": _case,
    "optimization_barrier": lambda b, node: [b.values[each] for each in node.operands],
}


def operation(b: Control, node: Node) -> Sequence[Value]:
    name = node.name.partition(".")[2]
    if name in _SEVERAL:
        return _SEVERAL[name](b, node)
    if name in _SINGLE:
        return [_SINGLE[name](b, node)]
    if name in elementwise.NAMES:
        return [elementwise.formula(b, node, name)]
    if name == "custom_call":
        raise Refusal(f"the custom call {node.attributes['call_target_name']} is to a library of XLA's")
    raise Refusal(f"`{node.name}` is not supported")

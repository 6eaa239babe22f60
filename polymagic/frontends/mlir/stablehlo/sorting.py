"""StableHLO's `sort`, as a stable merge sort from the bottom up."""

from __future__ import annotations

from collections.abc import Sequence

from polymagic.frontends.common.views import Index
from polymagic.frontends.mlir.control import Control
from polymagic.frontends.mlir.unit import Node
from polymagic.frontends.mlir.values import Value
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, op, select
from polymagic.ir.types import BOOL, I64


def sort(b: Control, node: Node) -> Sequence[Value]:
    tensors = [b.writable(node, k) for k in range(len(node.operands))]
    shape = tensors[0].shape
    axis = (node.attributes["dimension"].value if "dimension" in node.attributes else -1) % len(shape)
    length, spares = shape[axis], [b.buffer(shape, each.array.type) for each in tensors]
    width, left, right = (ir.Var(name, I64) for name in ("width", "left", "right"))
    swaps = ir.Var("swaps", BOOL)

    def source(name: str) -> ir.SourceLoop:
        return ir.SourceLoop(name, b.span, hidden=True)

    def merge(row: Index, start: ir.Expr) -> None:
        """Merge two neighbouring runs of one row into the spare tensors."""

        def place(at: ir.Expr) -> Index:
            return [*row[:axis], at, *row[axis:]]

        middle = b.saved(op("min", op("add", start, width), length))
        end = b.saved(op("min", op("add", middle, width), length))
        b.move([left, right], [start, middle])
        with b.loop(source("k"), end, start) as k:
            with b.apart() as test:
                pairs = [b.saved(b.load(each, place(at))) for each in tensors for at in (right, left)]
                b.move([swaps], b.scalars_of(node.regions[0], pairs))
            both = op("and", op("lt", left, middle), op("lt", right, end))
            b.code.append(ir.If(both, tuple(test), (ir.Assign(swaps, op("le", middle, left)),)))
            for tensor, spare in zip(tensors, spares, strict=True):
                b.store(spare, place(k), b.load(tensor, place(select(swaps, right, left))))
            steps = ((ir.Assign(var, op("add", var, 1)),) for var in (right, left))
            b.code.append(ir.If(swaps, *steps))

    def merge_all(row: Index) -> None:
        with b.loop(source("run"), length, step=op("mul", width, 2)) as start:
            merge(row, start)

    with b.apart() as body:
        b.each_element([*shape[:axis], *shape[axis + 1 :]], merge_all)
        b.move(tensors, spares)
        b.move([width], [op("mul", width, 2)])
    b.code += [ir.Assign(width, ONE), ir.While(op("lt", width, length), tuple(body), source("width"))]
    return tensors

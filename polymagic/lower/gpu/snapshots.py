"""Carries out `snapshot`: a kernel for each array, which copies the elements that will be read."""

from __future__ import annotations

from polymagic.ir import nodes as ir
from polymagic.ir.operations import op, total
from polymagic.ir.relocation import element, put
from polymagic.ir.structure import when
from polymagic.ir.types import I64
from polymagic.lower.gpu.grid import Grid, Range
from polymagic.machine.gpu import BLOCK, Limits
from polymagic.schedule.footprints.space import joined
from polymagic.schedule.images import holds_for
from polymagic.schedule.snapshots import Snapshots, accesses_of
from polymagic.scop import boxes
from polymagic.scop.model import Scop


def taken(scop: Scop, found: Snapshots, limits: Limits, name: str) -> ir.Block:
    """The host's code that makes the copies, with kernels whose names start with this one."""
    code: list[ir.Stmt] = []
    for number, (copy, array) in enumerate({copy: array for (_, (array, _)), copy in found.items()}.items()):
        assert isinstance(array, ir.Array)
        reads = (a for (s, key), own in found.items() if own is copy for a in accesses_of(s, key))
        elements, native = joined(a.relation.range() for a in reads), scop.parameters.native()
        hull, ranges, names = boxes.relaxed(elements), list[Range](), list[str]()
        for d in range(len(scop.strides[array])):
            side = boxes.side(hull, d, native)
            ranges.append(Range(ir.Var("e", I64), side.first, side.stop))
            names.append(f"e{d}")
            native = native.knowing(names[d], ranges[d].var, side.reach)
        strides = map(scop.parameters.inside, scop.strides[array])
        at = total(op("mul", each.var, stride) for each, stride in zip(ranges, strides, strict=True))
        body = when(native.holds(holds_for(elements, names)), (put(element(copy, at), element(array, at)),))
        grid = Grid([ranges], (BLOCK, 1, 1), limits)
        launch = ir.Launch(f"{name}_snapshot{number}", grid.sides, (BLOCK, 1, 1), grid.around(body))
        code += [
            ir.Declare(copy, zeroed=False),
            *when(native.holds(boxes.nonempty(hull)), (*grid.setup, launch)),
        ]
    return tuple(code)

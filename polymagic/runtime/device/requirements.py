"""What kernels need of a device to give the source's bits, beyond what OpenCL promises."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence

from polymagic.codegen.c.opencl import has_doubles, has_wide_atomics
from polymagic.ir import nodes as ir
from polymagic.ir.traverse import walk
from polymagic.ir.types import F32, F64

# These pass a float's bits on, or change only its sign.
_MOVES = "select", "neg", "abs", "copysign", "bitcast", "shuffle", "require"


class Demand(enum.Enum):
    """A `feature`, and the `use` of it that a program may make."""

    DOUBLES = "doubles", "computes with them"
    DENORMALS = "denormal floats", "computes with floats, which the device would flush to zero"
    EXACT_DIVISION = "correctly rounded float division", "divides floats or takes a square root"
    WIDE_ATOMICS = "64-bit atomics", "has a histogram of 64-bit integers"

    def __init__(self, feature: str, use: str) -> None:
        self.feature, self.use = feature, use


def _of_node(node: ir.Node) -> Iterator[Demand]:
    if isinstance(node, ir.Op | ir.Load) and node.type == F64:
        yield Demand.DOUBLES
    if isinstance(node, ir.Op) and node.name not in _MOVES:
        types = {node.type, *(arg.type for arg in node.args)}
        # An integer is never a denormal, and a denormal always becomes the integer zero.
        if F32 in types and not (node.name == "cast" and any(each.is_integer for each in types)):
            yield Demand.DENORMALS
        if node.type == F32 and node.name in ("div", "sqrt"):
            yield Demand.EXACT_DIVISION


def demands(launches: Sequence[ir.Launch]) -> dict[Demand, int | None]:
    """Each with the first line of the source that makes it, if that is known."""
    found: dict[Demand, int | None] = {}
    for launch in launches:
        line = None
        for node in walk(launch.body):
            if isinstance(node, ir.Assign | ir.Store):
                line = node.span.line if node.span else None
            for demand in _of_node(node):
                found[demand] = found.get(demand) or line
        if has_doubles(launch):
            found.setdefault(Demand.DOUBLES)
        if has_wide_atomics(launch):
            found.setdefault(Demand.WIDE_ATOMICS)
    return found

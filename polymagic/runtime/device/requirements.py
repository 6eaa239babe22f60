"""What kernels need of a device to give the source's bits, beyond what OpenCL promises."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence

from polymagic.codegen.c.opencl import has_doubles, has_wide_atomics
from polymagic.codegen.elementary import routine
from polymagic.ir import nodes as ir
from polymagic.ir.operations import LIBRARY_MATH
from polymagic.ir.traverse import walk
from polymagic.ir.types import F32, F64

# These pass a float's bits on, or change only its sign.
_MOVES = "select", "neg", "abs", "copysign", "bitcast", "shuffle", "require"


class Requirement(enum.Enum):
    """An optional `feature` of a device, and the `use` of it that makes a program need it."""

    DOUBLES = "doubles", "computes with them"
    DENORMALS = "denormal floats", "computes with floats, which the device would flush to zero"
    EXACT_DIVISION = "correctly rounded float division", "divides floats or takes a square root"
    WIDE_ATOMICS = "64-bit atomics", "has a histogram of 64-bit integers"

    def __init__(self, feature: str, use: str) -> None:
        self.feature, self.use = feature, use


def _of_node(node: ir.Node) -> Iterator[Requirement]:
    if isinstance(node, ir.Op | ir.Load) and node.type == F64:
        yield Requirement.DOUBLES
    if isinstance(node, ir.Op) and node.name not in _MOVES:
        types = {node.type, *(arg.type for arg in node.args)}
        # An integer is never a denormal, and a denormal always becomes the integer zero.
        if F32 in types and not (node.name == "cast" and any(each.is_integer for each in types)):
            yield Requirement.DENORMALS
        if node.type == F32 and node.name in ("div", "sqrt"):
            yield Requirement.EXACT_DIVISION
        if node.name in LIBRARY_MATH and node.type != F64:
            for inner in walk(routine(node.name, F32).body):
                yield from _of_node(inner)


def requirements(launches: Sequence[ir.Launch]) -> dict[Requirement, int | None]:
    """The features that some kernels need, each with the first source line that needs it, if known."""
    found: dict[Requirement, int | None] = {}
    for launch in launches:
        line = None
        for node in walk(launch.body):
            if isinstance(node, ir.Assign | ir.Store):
                line = node.span.line if node.span else None
            for requirement in _of_node(node):
                found[requirement] = found.get(requirement) or line
        if has_doubles(launch):
            found.setdefault(Requirement.DOUBLES)
        if has_wide_atomics(launch):
            found.setdefault(Requirement.WIDE_ATOMICS)
    return found

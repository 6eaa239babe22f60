"""Chooses lanes for a loop that tests its numbers, as Python does for a root or a logarithm.

LLVM does not vectorise a loop that stores and may be left early. Lanes of our own test a vector at a time.
"""

from __future__ import annotations

from polymagic.ir import nodes as ir
from polymagic.ir.operations import LIBRARY_MATH
from polymagic.ir.traverse import may_fail, walk
from polymagic.machine.processor import Processor
from polymagic.schedule.capabilities import code_of, jam_obstacle
from polymagic.schedule.nodes import Node
from polymagic.schedule.tree import Member

# The operations that take long enough to pay for lanes, wherever their operands lie.
_COSTLY = "sqrt", "div", *LIBRARY_MATH


def lanes(node: Node, member: Member, processor: Processor) -> int:
    """The lanes for an innermost parallel loop, or 0 if it is better left to LLVM."""
    code = code_of(node.statements)
    sizes = [
        n.type.size for n in walk(code) if isinstance(n, ir.Op) and n.type.is_float and n.name in _COSTLY
    ]
    if not (sizes and may_fail(code)) or jam_obstacle(node.scop, node.statements, [member], vector=True):
        return 0
    count = processor.vector_bytes // max(sizes)
    return count if member.length(node.statements) >= count else 0

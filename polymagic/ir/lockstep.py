"""Whether several iterations can go through some code together, as copies or as the lanes of a vector."""

from __future__ import annotations

from polymagic.ir import nodes as ir
from polymagic.ir.operations import CHECKED
from polymagic.ir.traverse import Code, always_loaded, contains, may_divide_by_zero, size, walk

_LARGEST = 600


def can_interleave(block: ir.Block, with_masks: bool = False) -> bool:
    """Whether it is short, has no local array, and unless it is to run `with_masks` no loop or early exit."""
    obstacles = (ir.Declare,) if with_masks else (ir.Declare, ir.While, ir.For, ir.Scope)
    return size(block) <= _LARGEST and not contains(block, *obstacles)


def needs_no_masks(code: Code) -> bool:
    """Whether both sides of every choice can be computed and one result kept, and no subscript is checked."""
    for node in walk(code):
        if isinstance(node, ir.If) or (isinstance(node, ir.Op) and node.name == "select"):
            cond = node.cond if isinstance(node, ir.If) else node.args[0]
            sides = (*node.then, *node.orelse) if isinstance(node, ir.If) else node.args[1:]
            safe = set(always_loaded(cond))
            for part in walk(sides):
                if part not in safe and (isinstance(part, ir.Load | ir.Store) or _raises(part)):
                    return False
    return not any(
        getattr(n, "checked", False) or getattr(n, "name", "") == "within" or may_divide_by_zero(n)
        for n in walk(code)
    )


def divides_integers(node: ir.Node) -> bool:
    """Whether it is a division whose divisor may be zero in a lane that takes no part."""
    if not (isinstance(node, ir.Op) and node.name in ("div", "rem", "floordiv", "floormod")):
        return False
    return node.type.is_integer and not (isinstance(node.args[1], ir.Const) and node.args[1].value)


def _raises(node: ir.Node) -> bool:
    return isinstance(node, ir.Check) or (isinstance(node, ir.Op) and node.name in ("require", *CHECKED))

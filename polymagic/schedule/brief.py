"""The loops that have few iterations whatever the parameters, such as those over x, y and z."""

from __future__ import annotations

from collections.abc import Iterable

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import mentioned
from polymagic.schedule.tree import Loop, Tree, children
from polymagic.scop.model import Scop, Statement


def copies(statement: Statement) -> int:
    """How many times a statement is written out, if its innermost brief loops are unrolled."""
    found = 1
    for length in reversed(statement.lengths):
        if length > ir.BRIEF:
            break
        found *= int(length)
    return found


def is_unrolled(tree: Tree) -> bool:
    """Whether it is straight code, once the loops that are to be unrolled in full have been."""
    is_plain = not isinstance(tree, Loop) or tree.directives.unroll == ir.IN_FULL
    return is_plain and all(map(is_unrolled, children(tree)))


def register_arrays(scop: Scop, statements: Iterable[Statement]) -> list[ir.Array]:
    """The private arrays whose subscripts are constants once the brief loops are unrolled."""
    found: dict[ir.Array, bool] = {}
    for s in statements:
        own = [a for a in s.accesses if isinstance(a.storage, ir.Array) and a.storage in scop.private]
        brief = (
            {c for c, length in zip(s.counters, s.lengths, strict=True) if length <= ir.BRIEF}
            if own
            else set()
        )
        for a in own:
            assert isinstance(a.storage, ir.Array)
            inside = brief.difference(s.counters[: scop.private[a.storage].depth + 1])
            is_fixed = a.exact and mentioned((*a.index, *a.storage.strides)) <= inside
            found[a.storage] = found.get(a.storage, True) and is_fixed
    return [array for array, is_fixed in found.items() if is_fixed]

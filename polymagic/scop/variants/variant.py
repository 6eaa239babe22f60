"""What stands in for a loop, and the slices of a loop that it may be made of."""

from __future__ import annotations

import functools
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import exposed
from polymagic.ir.traverse import Code, assigned, blocks, by_age, mentioned, rebuild, rename


@dataclass(frozen=True)
class Variant:
    """`code` and then `rest`, which is not modelled, do what a loop does.

    That is so only if each of the `extremes` turns out to be a minimum or a maximum, which may then be
    taken in any order. `helpers` are the loops that prepare for that or complete it, as the `remark` says.
    The arrays that it reads `again` must share no memory with those that the loop writes.
    One that `is_whole` is there to be one nest, with no more parallel loops than before.
    """

    code: ir.Block
    rest: ir.Block = ()
    extremes: frozenset[ir.Storage] = frozenset()
    helpers: tuple[ir.While, ...] = ()
    remark: str = ""
    again: frozenset[ir.Array] = frozenset()
    is_whole: bool = False


def arrays_in(code: Code) -> frozenset[ir.Array]:
    return frozenset(storage for storage in mentioned(code) if isinstance(storage, ir.Array))


def in_order(loop: ir.While, live: Set[ir.Storage], why: str) -> ir.Fallback:
    """The loop as it is written, for a call that a variant does not suit."""
    results = tuple(var for var in by_age(assigned((loop,))) if var in live)
    reason = f"the loops at line {loop.source.span.line} ran in their original order, because {why}"
    return ir.Fallback((replace(loop),), results, (), functools.partial(_say, reason))


def _say(reason: str, _: Sequence[int]) -> str:
    return reason


def sliced(loop: ir.While, results: Set[ir.Var], written: Set[ir.Array]) -> tuple[ir.Block, ir.While] | None:
    """The part of a loop that computes some results, unless it reads an array that is `written`.

    It has variables of its own, and comes with the code that starts them as the loop's are.
    """
    needed: set[ir.Storage] = {*results, *mentioned(loop.cond)}

    def part_of(block: ir.Block) -> ir.Block:
        parts = (rebuild(stmt, block=part_of) for stmt in block)
        return tuple(
            s for s in parts if any(blocks(s)) or isinstance(s, ir.Leave) or getattr(s, "var", None) in needed
        )

    while not (reads := mentioned(code := (rebuild(loop, block=part_of),))) <= needed:
        needed |= reads
    if not reads.isdisjoint(written):
        return None
    copies = {var: ir.Var(var.name, var.type) for var in by_age(assigned(code) - results)}
    start = tuple(ir.Assign(copy, var) for var, copy in copies.items() if var in exposed(code))
    (part,) = rename(code, copies)
    assert isinstance(part, ir.While)
    return start, part

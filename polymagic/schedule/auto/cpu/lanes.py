"""Whether lanes of our own pay for a loop that LLVM would not vectorise.

That is one that tests its numbers, gathers from checked subscripts, has loops that end on data, or has a part
that waits for earlier iterations.
"""

from __future__ import annotations

from collections.abc import Sequence as Seq
from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.lockstep import divides_integers, needs_no_masks
from polymagic.ir.operations import LIBRARY_MATH, op
from polymagic.ir.traverse import (
    assigned,
    contains,
    has_floats,
    may_fail,
    mentioned,
    operands,
    rewrite,
    statements,
    walk,
)
from polymagic.ir.types import BOOL, I64
from polymagic.machine.operations import cycles
from polymagic.machine.processor import Processor
from polymagic.schedule.brief import copies, is_unrolled
from polymagic.schedule.capabilities import code_of, jam_obstacle, lane_code
from polymagic.schedule.nodes import Band, Node, is_level
from polymagic.schedule.tree import Member
from polymagic.scop.model import Scop, Statement

# The operations that take long enough to pay for lanes, wherever their operands lie.
_COSTLY = "sqrt", "div", *LIBRARY_MATH
# The cycles of arithmetic that pay for a checked load in each lane, and for a loop of their own.
_GATHER, _WORTH_AHEAD = 3, 7


def pay(scop: Scop, own: Seq[Statement], member: Member) -> bool:
    """Whether a loop can have lanes, and what they need in masks and gathers is worth it."""
    if jam_obstacle(scop, own, [member], vector=True):
        return False
    code = _in_the_interior(scop, own)
    if needs_no_masks(code) and not contains(code, ir.For, ir.While):
        return True
    inner = tuple(stmt for stmt in statements(code) if isinstance(stmt, ir.For | ir.While))
    # A processor does these one lane at a time.
    if any(divides_integers(n) or getattr(n, "name", "") == "checked_mul" for n in walk(inner or code)):
        return False
    if inner:
        # Gathers are worth it only if they decide a branch that no processor predicts, as in a binary search.
        loads = {node for node in walk(inner) if isinstance(node, ir.Load)}
        forks = (s.cond for s in statements(inner) if isinstance(s, ir.If) and s.then and s.orelse)
        return not loads or (len(loads) <= 2 and loads <= set(walk(tuple(forks))))
    gathers = work = 0.0
    for s in own:
        part = _in_the_interior(scop, own, s)
        gathers += copies(s) * len({n for n in walk(part) if isinstance(n, ir.Load) and n.checked})
        work += copies(s) * cycles(part, mentioned(code))
    return 0 < _GATHER * gathers <= work


def _in_the_interior(scop: Scop, own: Seq[Statement], only: Statement | None = None) -> ir.Block:
    """What the statements, or `only` one, do away from the edges, where data alone needs a branch or a check.

    It is for counting: it has both sides of the other choices, and a number for each of their subscripts.
    """
    code, numbers = lane_code(scop, own), dict[tuple[ir.Expr, ...], int]()
    data = {
        *assigned(code),
        *scop.written(),
        *(each for each in mentioned(code) if isinstance(each, ir.Array)),
    }

    def is_regular(exprs: tuple[ir.Expr, ...]) -> bool:
        return data.isdisjoint(mentioned(exprs)) and not has_floats(exprs)

    def rule(node: ir.Node) -> ir.Node | ir.Block:
        match node:
            case ir.Load(index=index) | ir.Store(index=index) if is_regular(index):
                number = ir.Const(numbers.setdefault(index, len(numbers)), I64)
                return replace(node, index=(number,), checked=False)
            case ir.If(cond, then, orelse) if is_regular((cond,)):
                return then + orelse
            case ir.Op("select", (cond, then, orelse)) if is_regular((cond,)) and then.type != BOOL:
                return op("add", then, orelse)
        return node

    return rewrite(lane_code(scop, [only]) if only else code, rule)


def for_checks(node: Node, member: Member, processor: Processor) -> int:
    """The lanes for an innermost parallel loop that tests its numbers, as Python's do, or else 0."""
    code = code_of(node.statements)
    sizes = [
        n.type.size for n in walk(code) if isinstance(n, ir.Op) and n.type.is_float and n.name in _COSTLY
    ]
    if not (sizes and may_fail(code) and pay(node.scop, node.statements, member)):
        return 0
    count = processor.vector_bytes // max(sizes)
    return count if member.length(node.statements) >= count else 0


def with_masks(band: Band, member: Member, processor: Processor) -> int:
    """The lanes for an innermost parallel loop with gathers, or with loops in its statements, or else 0."""
    scop, own = band.node.scop, band.statements
    if (
        band.sequential
        or not is_unrolled(band.inside.tree)
        or (all(a.exact for s in own for a in s.accesses) and not contains(code_of(own), ir.For, ir.While))
    ):
        return 0
    code = _in_the_interior(scop, own)
    is_irregular = contains(code, ir.For, ir.While) or not needs_no_masks(code)
    if not (is_irregular and member.length(own) > ir.BRIEF and pay(scop, own, member)):
        return 0
    widest = max([4, *(stmt.var.type.size for stmt in statements(code) if isinstance(stmt, ir.Assign))])
    return 2 * processor.vector_bytes // widest


def for_a_window(band: Band, member: Member, processor: Processor) -> int:
    """The lanes for a parallel loop around a long unrolled sum, for which LLVM takes too few, or else 0."""
    scop, own = band.node.scop, band.statements
    flows = (d for d in band.inside.dependences if d.kind == "flow" and d.source is d.sink)
    sizes = [d.storage.type.size for d in flows if d.storage.type.is_float and copies(d.source) > ir.BRIEF]
    if band.sequential or not (sizes and is_unrolled(band.inside.tree)) or member.length(own) <= ir.THIN:
        return 0
    return 4 * processor.vector_bytes // max(sizes) if pay(scop, own, member) else 0


def has_work_ahead(node: Node, member: Member) -> bool:
    """Whether a sequential loop spends long on floats that do not wait for its earlier iterations."""
    scop, own, code = node.scop, node.statements, code_of(node.statements)
    waiting = {a.storage for s in own for a in s.accesses if a.write and a.storage not in scop.private}
    waiting |= {d.storage for d in node.dependences if not is_level(d, member)}
    updates = [
        (stmt.var if isinstance(stmt, ir.Assign) else stmt.array, mentioned(stmt.value))
        for stmt in statements(code)
        if isinstance(stmt, ir.Assign | ir.Store)
    ]
    while more := {target for target, reads in updates if reads & waiting} - waiting:
        waiting |= more
    always = (each for stmt in code for each in walk(tuple(operands(stmt))))
    early = tuple(each for each in always if isinstance(each, ir.Op) and waiting.isdisjoint(mentioned(each)))
    moving = {counter for s in own for counter in member.counters(s)}
    return cycles(early, {*moving, *assigned(code), *scop.private}) >= _WORTH_AHEAD

"""What the statements of a loop allow it, apart from their dependences."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

from polymagic.ir import nodes as ir
from polymagic.ir.lockstep import can_interleave
from polymagic.ir.masks import can_mask
from polymagic.ir.operations import ONE, ZERO, dense, evaluate, product
from polymagic.ir.relocation import Place, element, relocated
from polymagic.ir.traverse import arrays_of, contains, mentioned, size, walk
from polymagic.machine.gpu import LOCAL_BYTES
from polymagic.schedule.brief import is_unrolled, register_arrays
from polymagic.schedule.tree import Loop, Member, Tree, children, weight
from polymagic.scop.if_conversion import if_converted
from polymagic.scop.model import OUT, Scop, Statement

# The most nodes of IR that jammed copies may come to, and the lanes that count as one copy.
_LARGEST_JAM, _LANES = 40_000, 16


def code_of(statements: Iterable[Statement]) -> ir.Block:
    return tuple(stmt for s in statements for stmt in s.body)


def has_inner_loops(tree: Tree) -> bool:
    """Whether it has any loop that is not unrolled in full, if only within a statement."""
    return not is_unrolled(tree) or contains(code_of(tree.statements), ir.For, ir.While)


def has_long_loops(tree: Tree) -> bool:
    """Whether it has more than a few iterations that are known beforehand, and will be unrolled."""

    def most(tree: Tree) -> float:
        own = tree.member.length(tree.statements) if isinstance(tree, Loop) else 1
        return own * max(map(most, children(tree)), default=1)

    return not is_unrolled(tree) and most(tree) > ir.BRIEF


def private_arrays(scop: Scop, statements: Iterable[Statement]) -> list[ir.Array]:
    found = (a.storage for s in statements for a in s.accesses if a.storage in scop.private)
    return list(dict.fromkeys(each for each in found if isinstance(each, ir.Array)))


def has_scratch(scop: Scop, statements: Sequence[Statement]) -> bool:
    """Whether they use an array of the thread's own, through which its iterations touch common memory."""
    return bool(private_arrays(scop, statements)) or contains(code_of(statements), ir.Declare)


def oversized(arrays: Iterable[ir.Array]) -> list[ir.Array]:
    """Those of a GPU thread's own arrays that its stack has no room for, once it has taken the smallest."""

    def size_of(array: ir.Array) -> float:
        elements = evaluate(product(array.shape), {})
        return math.inf if elements is None else elements * array.type.size

    by_size = sorted(own := dict.fromkeys(arrays), key=size_of)
    totals = dict(zip(by_size, itertools.accumulate(map(size_of, by_size)), strict=True))
    return [array for array in own if totals[array] > LOCAL_BYTES]


def lane_code(scop: Scop, statements: Sequence[Statement]) -> ir.Block:
    """The statements' code, with loads and stores for all that lives in memory, and for nothing else."""
    cells = {var: element(dense(var.name, var.type, [ONE]), ZERO) for var in scop.shared_scalars()}
    registers = {array: ir.Var(array.name, array.type) for array in register_arrays(scop, statements)}

    def home(place: Place) -> ir.Expr | None:
        return cells.get(place) if isinstance(place, ir.Var) else registers.get(place.array)

    code = tuple(stmt for s in statements for stmt in if_converted(s))
    return relocated(code, home) if cells or registers else code


def jam_obstacle(scop: Scop, statements: Sequence[Statement], members: Sequence[Member], vector: bool) -> str:
    """Why iterations of these loops cannot run together, or "" if they can."""
    code = lane_code(scop, statements)
    if not can_interleave(code, with_masks=vector):
        return "its body is long, or has a local array or a loop with no linear bounds"
    # They can share an outer loop's private array, but can have one each only in registers.
    used = mentioned(code)
    for s in statements:
        for array in filter(used.__contains__, private_arrays(scop, [s])):
            depths = range(min(scop.private[array].depth + 1, len(s.loops)))
            if any(member.follows(s, depth) for member in members for depth in depths):
                return f"each iteration needs its own `{array.name}`"
    across = {counter for s in statements for member in members for counter in member.counters(s)}
    if vector and not can_mask(code, across):
        return (
            "its body stores on a condition or to a checked subscript, or has a loop that differs among lanes"
        )
    return ""


def fits_jammed(statements: Sequence[Statement], jams: Iterable[ir.Jam]) -> bool:
    """Whether the code of these nested jams is small enough to compile quickly."""
    copies = math.prod(max(1, jam.count // _LANES) if jam.vector else jam.count for jam in jams)
    return copies * size(code_of(statements)) <= _LARGEST_JAM


def fits_unrolled(loop: Loop) -> bool:
    """Whether a loop, with those in it that are unrolled in full too, comes to code that compiles quickly."""

    def copies(each: Loop) -> float:
        return each.length if each.directives.unroll == ir.IN_FULL else 1

    return loop.length <= ir.THIN and weight(loop, lambda s: size(s.body), copies) <= _LARGEST_JAM


def transposition_obstacle(scop: Scop, array: ir.Storage) -> str:
    """Why a nest cannot keep a transposed copy of an array, or "" if it can."""
    if not isinstance(array, ir.Array) or array.strides[1:] != (ONE,) or array in scop.recovered:
        return "it is not a matrix with contiguous rows"
    if array in scop.private or any(each.array is array for each in scop.locals):
        return "it is declared in the nest"
    uses = [node for node in walk(code_of(scop.statements)) if array in arrays_of(node)]
    is_plain = all(isinstance(n, ir.Load | ir.Store) and len(n.index) == 2 and not n.checked for n in uses)
    if not (is_plain and all(a.exact and a.relation.dim(OUT) == 2 for a in scop.accesses(array))):
        return "a subscript of it is not linear, or is checked as it runs"
    return ""


def is_indivisible(scop: Scop, statements: Sequence[Statement]) -> bool:
    """Whether a GPU's thread can only take one iteration at a time through these statements."""
    return has_scratch(scop, statements) or contains(code_of(statements), ir.For, ir.While, ir.Scope)

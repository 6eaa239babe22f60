"""Snapshots: reads that see an array as it was before the nest take it from a copy, so no write waits."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from collections.abc import Sequence as Seq
from dataclasses import replace

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.relocation import Place, element, relocated
from polymagic.ir.traverse import stored, walk
from polymagic.schedule.tree import Leaf, Referent, Tree, subtrees
from polymagic.scop.model import Access, Dependence, Scop, Statement

Snapshots = dict[tuple[Statement, Referent], ir.Array]


def snapshots(tree: Tree) -> Snapshots:
    """The copy that each reference reads, if `snapshot` has named it."""
    leaves = (each for each in subtrees(tree) if isinstance(each, Leaf))
    return {(leaf.statement, key): copy for leaf in leaves for key, copy in leaf.snapshots.items()}


def redirected(statement: Statement, found: Snapshots) -> ir.Block:
    """A statement's code, reading the copies."""
    homes: dict[Place, ir.Expr] = {
        ir.Load(array, index): element(copy, *index)
        for (s, (array, index)), copy in found.items()
        if s is statement and isinstance(array, ir.Array)
    }
    return relocated(statement.body, homes.get) if homes else statement.body


def accesses_of(statement: Statement, referent: Referent) -> list[Access]:
    return [access for access in statement.accesses if (access.storage, access.index) == referent]


def _writes(statement: Statement, storage: ir.Storage) -> list[Access]:
    return [access for access in statement.accesses if access.write and access.storage is storage]


def _meeting(d: Dependence, earlier: Iterable[Access], later: Seq[Access]) -> isl.Map:
    """The pairs of a dependence in which these accesses of its two ends touch one element."""
    pairs = (a.relation.apply_range(b.relation.reverse()) for a in earlier for b in later)
    return d.relation.intersect(functools.reduce(isl.Map.union, pairs, isl.Map.empty(d.relation.get_space())))


def remaining(dependences: Iterable[Dependence], found: Snapshots) -> Iterator[Dependence]:
    """The dependences without those that only keep a write after the reads of a snapshot.

    No write comes before such a read, so no other dependence was left out because these imply it.
    """
    relieved = {(s, array) for s, (array, _) in found}
    for d in dependences:
        if d.kind == "flow" or (d.source, d.storage) not in relieved:
            yield d
            continue
        own = (a for a in d.source.accesses if a.storage is d.storage)
        others = [a for a in own if (d.source, (a.storage, a.index)) not in found]
        if not (left := _meeting(d, others, _writes(d.sink, d.storage))).is_empty():
            yield replace(d, relation=left)


def stores_last(body: ir.Block, array: ir.Storage) -> bool:
    """Whether some code has made all its reads of an array by the time that it writes any element."""
    *earlier, last = body
    while isinstance(last, ir.If) and last.then and not last.orelse:
        *earlier, last = *earlier, *last.then
    return array not in stored(tuple(earlier) if isinstance(last, ir.Store) else body)


def obstacle(scop: Scop, statement: Statement, referent: Referent) -> str:
    """Why a reference cannot read a snapshot, or "" if it can."""
    (array, _), own = referent, accesses_of(statement, referent)
    is_local = array in scop.private or any(each.array is array for each in scop.locals)
    if not isinstance(array, ir.Array) or array.layout != "dense" or is_local:
        return f"`{array.name}` is not a contiguous array from outside the nest"
    if not all(a.exact and a.certain for a in own) or _is_checked(statement.body, array):
        return f"{statement.name} reads `{array.name}` on a condition, or with a subscript that is checked"
    flows = (d for d in scop.dependences if d.kind == "flow" and d.storage is array and d.sink is statement)
    if not stores_last(statement.body, array) or any(
        not _meeting(d, _writes(d.source, array), own).is_empty() for d in flows
    ):
        return f"{statement.name} may read a value of `{array.name}` that the nest has written"
    return ""


def _is_checked(body: ir.Block, array: ir.Array) -> bool:
    return any(isinstance(n, ir.Load) and n.array is array and n.checked for n in walk(body))

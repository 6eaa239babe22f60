"""Says which elements the host and the device are about to use. The runtime copies what is stale."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Set

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import exposed, kernel_arguments
from polymagic.ir.operations import FALSE, ONE, TRUE, ZERO, all_of, offset, op, product, reach, select
from polymagic.ir.traverse import (
    always_loaded,
    by_age,
    contains,
    may_fail,
    mentioned,
    operands,
    rebuild,
    statements,
    stored,
    walk,
)
from polymagic.scop import boxes
from polymagic.scop.model import SET, Scop
from polymagic.scop.ranges import extremes


def device_needs(
    scop: Scop, cells: Mapping[ir.Var, ir.Array], code: ir.Block, read_ahead: Set[ir.Array]
) -> ir.Block:
    """Announce what a whole region's kernels use, so that data stays on the device between them.

    Kernels may read an element of the `read_ahead` arrays before they overwrite it.
    """
    launches = [stmt for stmt in statements(code) if isinstance(stmt, ir.Launch)]
    used = {storage for launch in launches for storage in kernel_arguments(launch)}
    nodes = walk(tuple(stmt for s in scop.statements for stmt in s.body))
    unproved = {node.array for node in nodes if isinstance(node, ir.Load | ir.Store) and node.checked}
    needs = [ir.Need(cell, "device", ZERO, ONE, TRUE, True) for cell in cells.values() if cell in used]
    for array in by_age(used & scop.strides.keys()):
        assert isinstance(array, ir.Array)
        accesses = scop.accesses(array)
        written = any(access.write for access in accesses)
        if array in unproved or not all(access.exact for access in accesses):
            needs.append(ir.Need(array, "device", *reach(array), TRUE, written))
            continue
        touched = functools.reduce(isl.Set.union, (access.relation.range() for access in accesses)).coalesce()
        hull = boxes.relaxed(touched)
        low, high, _ = extremes(hull, scop.strides[array], scop.parameters)
        stop = select(scop.parameters.native().holds(boxes.nonempty(hull)), op("add", high, 1), low)
        overwritten = (
            _overwritten(scop, array, hull, op("sub", stop, low))
            if written and array not in read_ahead
            else FALSE
        )
        needs.append(ir.Need(array, "device", low, stop, op("not", overwritten), written))
    return tuple(needs)


def _reads(scop: Scop, array: ir.Array) -> Iterator[tuple[ir.Assign | ir.Store, ir.Load]]:
    for stmt in statements(tuple(stmt for s in scop.statements for stmt in s.body)):
        if isinstance(stmt, ir.Assign | ir.Store):
            yield from ((stmt, n) for n in walk(stmt.value) if isinstance(n, ir.Load) and n.array is array)


def _may_load_early(scop: Scop, array: ir.Array) -> bool:
    """Whether LLVM may load an element before the write that the source makes first.

    It moves a read out of a choice, and keeps in a register an element that a loop sets again and again.
    """
    reads = list(_reads(scop, array))
    if not all(node in list(always_loaded(stmt.value)) for stmt, node in reads):
        return True
    own = ([access for access in s.accesses if access.storage is array] for s in scop.statements)
    settings = (access for accesses in own if all(a.write for a in accesses) for access in accesses)
    return bool(reads) and not all(mentioned(a.index).issuperset(a.counters) for a in settings)


def _overwritten(scop: Scop, array: ir.Array, hull: isl.Set, count: ir.Expr) -> ir.Expr:
    """Whether all `count` elements from the first that the nest touches are written before any is read."""
    kills = [access.relation.range() for access in scop.accesses(array) if access.kills]
    if not kills or array.layout != "dense" or hull.n_basic_set() != 1 or _may_load_early(scop, array):
        return FALSE
    native = scop.parameters.native()
    sides = [boxes.side(hull, d, native) for d in range(hull.dim(SET))]
    box = functools.reduce(isl.Set.flat_product, (side.shadow for side in sides))
    present = boxes.nonempty(hull)
    gaps = functools.reduce(isl.Set.subtract, kills, box).params()
    spoiled = gaps.union(scop.exposed[array].domain().params()).coalesce()
    if present.is_subset(spoiled):
        return FALSE
    filled = op("eq", product(side.extent for side in sides), count)
    return all_of([op("not", native.holds(spoiled.gist(present))), filled])


def with_host_needs(block: ir.Block) -> ir.Block:
    """Announce each use of an array in host code: a whole array for a loop, or else one element."""
    result: list[ir.Stmt] = []
    for stmt in block:
        if isinstance(stmt, ir.Declare):
            result += [stmt, ir.Track(stmt.array, stmt.zeroed)]
        elif isinstance(stmt, ir.Launch | ir.Need):
            result.append(stmt)
        elif isinstance(stmt, ir.While | ir.For | ir.Fallback) and not contains(
            (stmt,), ir.Launch, ir.Rebind, ir.Allocate
        ):
            result += [*_whole_arrays((stmt,)), stmt]
        else:
            needs = list(_elements(stmt))
            stmt = rebuild(stmt, block=with_host_needs)
            if isinstance(stmt, ir.While) and needs:  # its test is made again after each iteration
                stmt = dataclasses.replace(stmt, body=(*stmt.body, *needs))
            result += [*needs, stmt]
    return tuple(result)


def _whole_arrays(block: ir.Block) -> Iterator[ir.Need]:
    written = stored(block)
    for array in by_age(exposed(block)):
        if isinstance(array, ir.Array):
            yield ir.Need(array, "host", *reach(array), TRUE, array in written)


def _elements(stmt: ir.Stmt) -> Iterator[ir.Need]:
    nodes = [*walk(tuple(operands(stmt))), stmt]
    for node in nodes:
        if isinstance(node, ir.Load | ir.Store):
            write = isinstance(node, ir.Store)
            if may_fail(node.index) or any(isinstance(n, ir.Load) for n in walk(node.index)):
                yield ir.Need(node.array, "host", *reach(node.array), TRUE, write)
            else:
                at = offset(node.array, node.index)
                yield ir.Need(node.array, "host", at, op("add", at, 1), FALSE if write else TRUE, write)

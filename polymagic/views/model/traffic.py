"""A model of one access by a warp: the sectors of global memory that it takes, or the banks of shared."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polymagic.ir import nodes as ir
from polymagic.ir.operations import op
from polymagic.ir.polynomial import Poly, exact
from polymagic.ir.text import text
from polymagic.ir.traverse import arrays_of, statements, substitute, walk
from polymagic.machine.gpu import VECTOR_BYTES, WARP
from polymagic.runtime.device.counters import SECTOR_BYTES
from polymagic.schedule.footprints.buffers import Buffer
from polymagic.schedule.footprints.references import Reference
from polymagic.scop.model import OUT, Access, Statement, loop_names
from polymagic.views.model.context import TabContext
from polymagic.views.model.points import Function, Membership, bounds, hull, mesh
from polymagic.views.model.threads import Kernel, Thread

BANKS, WORD = 32, 4
Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Request:
    """One warp's access to global or shared memory, with its cost.

    `places` has the sector or the first bank of each lane that takes part. `cost` counts the sectors, or the
    passes that conflicts add. An access that the model cannot follow has neither.
    """

    reference: str
    verb: str
    memory: str
    places: Mapping[int, int]
    cost: int | None = None
    bytes: int = 0


def buffers(kernel: Kernel) -> list[Buffer]:
    return (
        [each for staging in kernel.tile.stagings.values() for each in staging.buffers] if kernel.tile else []
    )


def declared_shape(context: TabContext, array: ir.Array) -> list[int] | None:
    """An array's declared shape, if the sample sizes decide it and the model keeps its dimensions."""
    shape = [extent for each in array.shape if (extent := context.sample.evaluate(each)) is not None]
    return (
        shape if len(shape) == len(array.shape) and array not in context.region_plan.scop.recovered else None
    )


def extents(context: TabContext, array: ir.Array) -> list[range]:
    """The range of each subscript of an array: as declared if that is known, or else up to the last used."""
    relations = (context.sample.fix(access.relation) for access in context.region_plan.scop.accesses(array))
    sides = hull(bounds(relation.range()) for relation in relations if not relation.is_empty())
    shape = declared_shape(context, array) or [0] * len(sides)
    return [range(min(0, side.start), max(side.stop, size)) for side, size in zip(sides, shape, strict=True)]


def strides_of(context: TabContext, array: ir.Array) -> list[int]:
    """An array's strides, in elements.

    Where only a call could tell, elements are adjacent and each row starts on a sector.
    """
    stride, found, sector = 1, list[int](), SECTOR_BYTES // array.type.size
    for side, own in reversed(
        list(zip(extents(context, array), context.region_plan.scop.strides[array], strict=True))
    ):
        found.insert(0, context.sample.evaluate(own.expr()) or stride)
        stride = -(-found[0] * len(side) // sector) * sector
    return found


def loads(context: TabContext, kernel: Kernel, array: ir.Array) -> bool:
    """Whether a kernel reads an array's memory. It does not if a register has each value that it needs."""
    every = statements(context.explored.pipeline.gpu().function.body)
    launch = next(each for each in every if isinstance(each, ir.Launch) and each.name == kernel.name)
    uses = [node for node in walk(launch.body) if array in arrays_of(node)]
    return not uses or any(not isinstance(node, ir.Store) or node.atomic for node in uses)


def requests(context: TabContext, thread: Thread) -> list[Request]:
    """A warp's request for each reference of the kernel: the first in which the most lanes take part."""
    kernel, launch = thread.kernel, context.focus.launch(thread.kernel, thread.outer)
    spots = launch.cover_of(thread, "warp")
    lanes = np.broadcast_to(launch.owners(list(spots.T))[1], len(spots)) % WARP
    # Lanes take their iterations in step. This says which of its own a spot is.
    order, turns = np.argsort(lanes, kind="stable"), np.zeros(len(lanes), np.int64)
    turns[order] = np.arange(len(lanes)) - np.searchsorted(lanes[order], lanes[order])
    staged = {a: (b, each) for b in buffers(kernel) for each in b.group.references for a in each.accesses}
    strides = functools.cache(functools.partial(strides_of, context))
    found: dict[tuple[str, str], Request] = {}
    is_loaded = functools.cache(functools.partial(loads, context, kernel))
    for statement in sorted(kernel.spots, key=lambda s: -len(s.loops)):
        instances = context.sample.fix(kernel.spots[statement]).reverse()
        at = [*thread.outer, *spots.T]
        active = np.broadcast_to(Membership(instances.domain())(at, {}), len(spots))
        if not active.any():
            continue
        together = active & (turns == np.bincount(turns[active]).argmax())
        own, at = lanes[together], [*thread.outer, *spots[together].T]
        for access in _array_accesses(context, statement):
            array = access.storage
            assert isinstance(array, ir.Array)
            key = _reference(statement, array, access.index), "write" if access.write else "read"
            if key in found or not (access.write or is_loaded(array)):
                continue
            if access in staged:
                found[key] = _shared(context, thread, key, own.tolist(), *staged[access])
            elif not access.exact:
                found[key] = Request(*key, "global", {})
            else:
                elements = instances.lexmin().apply_range(context.sample.fix(access.relation))
                if not elements.is_empty():
                    run = next((share.run for share in launch.shares.values()), 1)
                    found[key] = _global(key, own, at, elements, strides(array), array.type.size, run)
    return list(found.values())


def _reference(statement: Statement, array: ir.Array, index: tuple[ir.Expr, ...]) -> str:
    """An access as text in the source's counters, not the model's, which always count up by one."""
    for name, loop in reversed(list(zip(loop_names(statement), statement.loops, strict=True))):
        own = ir.Var(name, loop.counter.type)
        step, start = _along(loop.shown or loop.counter, loop.counter)
        if not step.terms or (step.constant == 1 and not start.terms):
            index = substitute(index, {loop.counter: own})
        else:
            index = tuple(_in_terms_of(each, loop.counter, Poly.of(own) - start, step) for each in index)
    return text(ir.Load(array, index))


def _along(expr: ir.Expr, counter: ir.Var) -> tuple[Poly, Poly]:
    """Split an expression into the factor of a counter, and the rest."""
    return divmod(exact(expr, []), Poly.of(counter))


def _in_terms_of(expr: ir.Expr, counter: ir.Var, distance: Poly, step: Poly) -> ir.Expr:
    """Rewrite an expression with `distance / step` in the place of a counter."""
    factor, rest = _along(expr, counter)
    whole, left = divmod(factor, step)
    trips = (distance * -1).expr() if step.constant == -1 else op("div", distance.expr(), step.expr())
    return substitute((rest + whole * distance + left * Poly.of(counter)).expr(), {counter: trips})


def _array_accesses(context: TabContext, statement: Statement) -> Iterator[Access]:
    private = context.region_plan.scop.private
    return (a for a in statement.accesses if isinstance(a.storage, ir.Array) and a.storage not in private)


def _global(
    key: tuple[str, str],
    lanes: Numbers,
    at: list[Any],
    elements: Any,
    strides: list[int],
    size: int,
    run: int,
) -> Request:
    """Model a warp's access to global memory.

    A lane whose `run` of iterations has adjacent elements takes them in one vector.
    """
    first = elements.lexmin_pw_multi_aff()
    functions = [Function(first.get_pw_aff(d)) for d in range(elements.dim(OUT))]

    def address(at: list[Any]) -> Numbers:
        offsets = sum(function(at, {}) * stride for function, stride in zip(functions, strides, strict=True))
        return np.broadcast_to(offsets * size, len(lanes))

    active = np.broadcast_to(Membership(elements.domain())(at, {}), len(lanes))
    starts, width = address(at)[active], min(run * size, VECTOR_BYTES)
    if run == 1 or (starts % width).any() or (address([*at[:-1], at[-1] + 1])[active] != starts + size).any():
        width = size
    own = (starts // SECTOR_BYTES).tolist()
    sectors = list(dict.fromkeys(own))
    places = dict(zip(lanes[active].tolist(), map(sectors.index, own), strict=True))
    return Request(*key, "global", places, len(sectors), len(np.unique(starts)) * width)


def _cells(buffer: Buffer, reference: Reference, offsets: Mapping[ir.Var, Any]) -> Any:
    """Where a reference is in the buffer, at these distances from the start of the tile and of the strip."""
    triples = zip(buffer.group.dimensions, buffer.group.references[reference], buffer.lows, strict=True)
    along = (sum(offsets.get(var, 0) * k for var, k in d.form) + at - low for d, at, low in triples)
    return sum(each * pitch for each, pitch in zip(along, buffer.pitches, strict=True))


def _shared(
    context: TabContext,
    thread: Thread,
    key: tuple[str, str],
    lanes: list[int],
    buffer: Buffer,
    reference: Reference,
) -> Request:
    kernel, size = thread.kernel, buffer.group.array.type.size
    shares = context.focus.launch(kernel, thread.outer).shares
    indices = np.unravel_index(thread.group("warp").start + np.array(lanes), kernel.block[::-1])[::-1]
    starts = [index * share.run for index, share in zip(indices, shares.values(), strict=False)]
    if kernel.is_wavefront:  # on the tile's longest diagonal
        starts.append(sum(share.size - 1 for share in shares.values()) // len(shares) - sum(starts))
    cells = np.broadcast_to(
        _cells(buffer, reference, dict(zip(buffer.usage.lanes, starts, strict=True))), len(lanes)
    )
    banks = dict(zip(lanes, (cells * size // WORD % BANKS).tolist(), strict=True))
    return Request(*key, "shared", banks, buffer.cost[0], size * buffer.run)


def used_cells(context: TabContext, thread: Thread, buffer: Buffer, write: bool) -> NDArray[np.bool_]:
    """The cells that the thread, its warp or its block reads or writes, in one strip of a full tile."""
    kernel, usage = thread.kernel, buffer.usage
    shares = list(context.focus.launch(kernel, thread.outer).shares.values())
    moving = [var for var in usage.sizes if buffer.group.follows(var)]
    offsets: dict[ir.Var, Any] = dict(
        zip(moving, mesh([range(usage.sizes[var]) for var in moving]), strict=True)
    )
    group = np.unravel_index(np.array(thread.group(context.state.scope)), kernel.block[::-1])[::-1]
    owned: Any = np.True_
    for var, share, indices in zip(usage.lanes, shares, group, strict=False):
        owned = owned & np.isin(share.owner(offsets[var]), indices) if var in offsets else owned
    used = np.zeros(buffer.cells, bool)
    for reference in (m for m in buffer.group.references if any(a.write == write for a in m.accesses)):
        cells, mask = np.broadcast_arrays(_cells(buffer, reference, offsets), owned)
        used[cells[mask]] = True
    return used

"""Lowers a schedule for a GPU: a host program that launches kernels and says what data each side needs."""

from __future__ import annotations

from polymagic.ir import nodes as ir
from polymagic.lower.gpu.kernels import Kernels
from polymagic.lower.gpu.placement import LoweredKernels
from polymagic.lower.gpu.snapshots import taken
from polymagic.lower.gpu.transfers import device_needs
from polymagic.lower.storage import Storage
from polymagic.machine.gpu import Limits
from polymagic.schedule.snapshots import redirected, snapshots
from polymagic.schedule.value import Schedule
from polymagic.scop.regions import Region


def lower(region: Region, schedule: Schedule, limits: Limits, earlier: int) -> LoweredKernels:
    """Build a nest's kernels and host code. The kernels are numbered after so many `earlier` ones."""
    scop, copies = region.scop, snapshots(schedule.tree)
    storage = Storage(scop, body_of=lambda statement: redirected(statement, copies))
    kernels = Kernels(region, storage, limits, schedule.has("plain"), earlier)
    code = (*taken(scop, copies, limits, f"kernel{earlier}"), *kernels.host(schedule.root))
    tiles = [each.tile for each in kernels.placements if each.tile]
    read_ahead = {array for tile in tiles for array in tile.read_ahead}
    code = storage.around((*device_needs(scop, storage.cells, code, read_ahead), *code))
    groups = (buffer.group for tile in tiles for each in tile.stagings.values() for buffer in each.buffers)
    staged = {(r.statement, r.referent) for group in groups for r in group.references}
    return LoweredKernels(code, staged, kernels.placements)


def staged(launch: ir.Launch) -> tuple[str, ...]:
    """What a kernel keeps in shared memory, by the source's names."""
    return tuple(dict.fromkeys(array.name.removesuffix("_tile") for array in launch.shared))

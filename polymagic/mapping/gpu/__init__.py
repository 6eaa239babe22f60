"""The GPU mapping: a host program that launches kernels and says what data each side needs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from polymagic.loops import ir
from polymagic.mapping.gpu.kernels import Kernels, Limits, Placement
from polymagic.mapping.gpu.transfers import device_needs, with_host_needs
from polymagic.mapping.host import Mapped, Storage, map_regions
from polymagic.model.regions import Model, Region
from polymagic.schedule import schedules
from polymagic.schedule.generate import generate
from polymagic.schedule.tree import Tree


@dataclass
class GpuMapped(Mapped):
    placements: list[Placement] = field(default_factory=list)


def map_gpu(model: Model, limits: Limits) -> GpuMapped:
    placements: list[Placement] = []

    def mapper(region: Region, tree: Tree) -> ir.Block:
        nest, storage = region.nest, Storage(region.nest)
        kernels = Kernels(region, storage, limits, len(placements))
        code = generate(kernels.host(tree, ()), storage.bodies, nest.parameters.native())
        code = storage.around((*device_needs(nest, storage.cells, code), *code))
        placements.extend(kernels.placements)
        return code

    mapped = map_regions(model, lambda nest, note: schedules(nest, False, note), mapper)
    function = replace(mapped.function, body=with_host_needs(mapped.function.body))
    return GpuMapped(function, mapped.schedules, mapped.notes, placements)

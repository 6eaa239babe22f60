"""The GPU mapping: a host program that launches kernels and says what data each side needs."""

from __future__ import annotations

import dataclasses

from polymagic.loops import ir
from polymagic.mapping.gpu.kernels import GpuMapped, Kernels, Limits
from polymagic.mapping.gpu.transfers import device_needs, with_host_needs
from polymagic.mapping.host import GENERATION_BUDGET, Storage, map_regions
from polymagic.model.budget import budget
from polymagic.model.regions import Model, Region
from polymagic.schedule import schedule
from polymagic.schedule.generate import generate


def map_gpu(model: Model, limits: Limits) -> GpuMapped:
    def mapper(region: Region, mapped: GpuMapped) -> ir.Block:
        nest = region.nest
        tree, notes = schedule(nest, deep=False)
        with budget(GENERATION_BUDGET, "generating their kernels"):
            storage = Storage(nest)
            host = Kernels(region, storage, mapped, limits).host(tree, ())
            code = generate(host, storage.bodies, nest.parameters.native())
            needs = device_needs(nest, storage.cells, code)
        mapped.schedules[region] = tree
        for note in notes:
            mapped.note(region, note)
        return storage.around((*needs, *code))

    result = map_regions(model, mapper, GpuMapped(model.function))
    result.function = dataclasses.replace(result.function, body=with_host_needs(result.function.body))
    return result

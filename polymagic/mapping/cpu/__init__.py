"""The CPU mapping: tasks for the cores, tiles for the caches, and vectors across independent iterations."""

from __future__ import annotations

from polymagic.loops import ir
from polymagic.mapping.accumulators import promote
from polymagic.mapping.cpu.jam import jam
from polymagic.mapping.cpu.tasks import Tasks
from polymagic.mapping.host import GENERATION_BUDGET, Mapped, Storage, disjoint, map_regions
from polymagic.model.budget import budget
from polymagic.model.regions import Model, Region
from polymagic.schedule import schedule
from polymagic.schedule.generate import generate


def map_cpu(model: Model, vector_bytes: int) -> Mapped:
    def mapper(region: Region, mapped: Mapped) -> ir.Block:
        nest = region.nest
        tree, notes = schedule(nest, deep=True)
        with budget(GENERATION_BUDGET, "generating their loops"):
            storage = Storage(nest)
            tasks = Tasks(nest, storage, mapped, vector_bytes)
            code = generate(tasks.spread(tree, ()), storage.bodies, nest.parameters.native())
        mapped.schedules[region] = tree
        for note in notes:
            mapped.note(region, note)
        return (disjoint(storage.around((*storage.private(code), *jam(promote(code)))), region),)

    return map_regions(model, mapper, Mapped(model.function))

"""The CPU mapping: tasks for the cores, tiles for the caches, and vectors across independent iterations."""

from __future__ import annotations

import functools

from polymagic.ir import nodes as ir
from polymagic.lower.accumulators import promote
from polymagic.lower.cpu.checks import checked_once
from polymagic.lower.cpu.distances import in_strips
from polymagic.lower.cpu.eager import eager
from polymagic.lower.cpu.jam import jam
from polymagic.lower.cpu.literal import Literal
from polymagic.lower.cpu.mirrors import mirrored
from polymagic.lower.cpu.points import Points
from polymagic.lower.cpu.processor import Processor
from polymagic.lower.cpu.tasks import Tasks
from polymagic.lower.host import Mapped, Storage, map_regions
from polymagic.schedule.generate import generate
from polymagic.schedule.script import Script
from polymagic.schedule.tree import Tree
from polymagic.scop.regions import Model, Region


def map_cpu(model: Model, processor: Processor, script: Script) -> Mapped:
    def mapper(region: Region, tree: Tree, ambitious: bool) -> ir.Block:
        storage = Storage(region.scop)
        storage.bodies = {s: eager(s, body) for s, body in storage.bodies.items()}
        by_hand = script.is_by_hand(region.scop)
        tasks = Tasks(storage, Points(region.scop, processor, storage.bodies), ambitious)
        leader = (Literal(tasks) if by_hand else tasks).spread(tree, ())
        code = jam(promote(generate(leader, storage.bodies, region.scop.parameters.native())))
        code = checked_once(code)
        return storage.on_cpu(in_strips(mirrored(region.scop, code)) if ambitious and not by_hand else code)

    return map_regions(
        model,
        lambda scop, note: script.schedules(scop, True, note),
        [functools.partial(mapper, ambitious=each) for each in (True, False)],
    )

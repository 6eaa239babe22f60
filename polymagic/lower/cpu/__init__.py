"""Lowers a schedule for a CPU: tasks for the cores, packed operands, and vectors."""

from __future__ import annotations

import functools

from polymagic.ir import nodes as ir
from polymagic.ir import verifier
from polymagic.lower.cpu.ahead import with_work_ahead
from polymagic.lower.cpu.brief import collapsed, in_variables, unrolled
from polymagic.lower.cpu.distances import in_strips
from polymagic.lower.cpu.facts import with_facts
from polymagic.lower.cpu.interior import with_interiors
from polymagic.lower.cpu.tasks import Tasks
from polymagic.lower.cpu.transposition import with_transposed_copies
from polymagic.lower.cpu.unroll_and_jam import jam
from polymagic.lower.generate import generate
from polymagic.lower.regions import Lowered
from polymagic.lower.registers import with_accumulators
from polymagic.lower.storage import Storage
from polymagic.machine.processor import Processor
from polymagic.schedule.brief import register_arrays
from polymagic.schedule.tree import promoted
from polymagic.schedule.value import Schedule
from polymagic.scop.if_conversion import if_converted


def lower(schedule: Schedule, processor: Processor) -> Lowered:
    scop, root = schedule.scop, schedule.root.holding(with_facts(schedule.root))
    storage = Storage(scop, body_of=if_converted)
    tasks = Tasks(storage, processor)
    code = generate(root.tree, storage.bodies, scop.parameters.native(), handoffs=dict(tasks.handoffs(root)))
    arrays, own = register_arrays(scop, scop.statements), dict[ir.SourceLoop, list[ir.Array]]()
    for array in arrays:
        if source := scop.private[array].source:
            own.setdefault(source, []).append(array)
    passes = {
        "splitting off edges": with_interiors,
        "collapsing loops": tuple if promoted(schedule.tree, "transpose") else collapsed,  # which needs rows
        "unrolling": unrolled,
        "replacing arrays by variables": functools.partial(in_variables, own=own),
        "keeping totals in registers": with_accumulators,
        "unroll and jam": functools.partial(jam, unshared=set(arrays)),
        "splitting off the edges in jams": functools.partial(with_interiors, counts=False),
        "working ahead": with_work_ahead,
        "cutting strips": in_strips,
    }
    for name, each in passes.items():
        code = verifier.after(name, each(code))
    code, transposed = with_transposed_copies(schedule, code)
    return Lowered(storage.on_cpu(code), tasks.packed | transposed)

"""Lowers a schedule for a CPU: tasks for the cores, packed operands, and vectors."""

from __future__ import annotations

from polymagic.ir import verifier
from polymagic.lower.cpu.checks import checked_once
from polymagic.lower.cpu.distances import in_strips
from polymagic.lower.cpu.facts import with_facts
from polymagic.lower.cpu.tasks import Tasks
from polymagic.lower.cpu.transposition import with_transposed_copies
from polymagic.lower.cpu.unroll_and_jam import jam
from polymagic.lower.generate import generate
from polymagic.lower.regions import Lowered
from polymagic.lower.registers import with_accumulators
from polymagic.lower.storage import Storage
from polymagic.machine.processor import Processor
from polymagic.schedule.value import Schedule
from polymagic.scop.if_conversion import if_converted

_PASSES = with_accumulators, jam, checked_once, in_strips


def lower(schedule: Schedule, processor: Processor) -> Lowered:
    scop, root = schedule.scop, schedule.root.holding(with_facts(schedule.root))
    storage = Storage(scop, body_of=if_converted)
    tasks = Tasks(storage, processor)
    code = generate(root.tree, storage.bodies, scop.parameters.native(), handoffs=dict(tasks.handoffs(root)))
    for each in _PASSES:
        code = verifier.after(each.__name__, each(code))
    code, transposed = with_transposed_copies(schedule, code)
    return Lowered(storage.on_cpu(code), tasks.packed | transposed)

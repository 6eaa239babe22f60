"""Chooses the steps for a CPU: tasks for the cores, tiles for the caches, and vectors."""

from __future__ import annotations

from polymagic.machine.processor import Processor
from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.auto.cpu.in_order import InOrder
from polymagic.schedule.auto.cpu.tasks import Tasks
from polymagic.schedule.auto.cpu.transposition import transpose


def choose(composer: Composer, processor: Processor, keeps_order: bool, ambitious: bool) -> None:
    if keeps_order:
        return InOrder(composer, processor).choose(composer.root)
    Tasks(composer, processor, ambitious).choose(composer.root)
    if ambitious:
        transpose(composer)

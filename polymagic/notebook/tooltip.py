"""What Shift-Tab shows for a program: its signature and its plan."""

from __future__ import annotations

import inspect

from polymagic.errors import ScheduleError, SourceError
from polymagic.ir import nodes as ir
from polymagic.ir.text import text
from polymagic.ir.traverse import mentioned
from polymagic.program import Program
from polymagic.report.plan import joined_plan, make_plan


def tooltip(program: Program, with_source: bool) -> str:
    """A program's signatures and plans, as text.

    It runs none of the user's code, so a program without declared types is shown as it has been called.
    """
    parts = []
    try:
        if program.is_by_hand:
            parts.append(f"{program.title}\n\nIt is written by hand for a GPU, and has no plan.")
        for pipeline in () if program.is_by_hand else program.specialisations():
            plan = make_plan(pipeline, None, program.options)
            parts.append(f"{_signature(program.name, pipeline.function)}\n\n{plan!r}")
        if split := program.last_split():
            parts.append(f"{program.title}\n\n{joined_plan(split, program.options)!r}")
    except (ScheduleError, SourceError) as error:
        parts.append(f"{program.title}\n\n{type(error).__name__}: {error}")
    parts = parts or [f"{program.title}\n\nIt is planned at its first call, which gives its types."]
    if own := vars(program).get("__doc__"):
        parts.append(inspect.cleandoc(own))
    parts.append(
        f"target: {program.options.target}" + (f"; schedule: {program.schedule}" if program.schedule else "")
    )
    return "\n\n".join(parts + ([program.source.rstrip()] if with_source else []))


def _signature(name: str, function: ir.Function) -> str:
    def typed(storage: ir.Storage) -> str:
        if not isinstance(storage, ir.Array):
            return f"{storage.name}: {storage.type.dtype}"
        extents = (":" if mentioned(each) & set(function.extents) else text(each) for each in storage.shape)
        return f"{storage.name}: {storage.type.dtype}[{', '.join(extents)}]"

    parts = dict.fromkeys(p.argument if p.part else typed(p.storage) for p in function.parameters)
    return f"{name}({', '.join(parts)})"

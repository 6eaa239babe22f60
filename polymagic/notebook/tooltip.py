"""What `?` and Shift-Tab show for a program: its signature and its plan."""

from __future__ import annotations

import inspect

from polymagic.errors import ScheduleError, SourceError
from polymagic.ir import nodes as ir
from polymagic.ir.text import text
from polymagic.ir.traverse import mentioned
from polymagic.program import Program
from polymagic.report.plan import joined_plan, make_plan


def tooltip(program: Program, with_source: bool) -> list[tuple[str, str]]:
    """A program's signatures and plans, as headings with their text.

    It runs none of the user's code, so a program without declared types is shown as it has been called.
    """
    plans = []
    try:
        if program.is_by_hand:
            plans.append((program.title, "It is written by hand for a GPU, and has none."))
        for pipeline in () if program.is_by_hand else program.specialisations():
            plan = make_plan(pipeline, None, program.options)
            plans.append((_signature(program.name, pipeline.function), repr(plan)))
        if split := program.last_split():
            plans.append((program.title, repr(joined_plan(split, program.options))))
    except (ScheduleError, SourceError) as error:
        plans.append((program.title, f"{type(error).__name__}: {error}"))
    plans = plans or [(program.title, "It is planned at its first call, which gives its types.")]
    sections = [each for signature, told in plans for each in (("Signature", signature), ("Plan", told))]
    sections += [
        ("Docstring", inspect.cleandoc(vars(program).get("__doc__") or "")),
        ("Target", program.options.target),
        ("Schedule", program.schedule),
        ("Source", program.source if with_source else ""),
    ]
    return [(head, body) for head, body in sections if body]


def _signature(name: str, function: ir.Function) -> str:
    def typed(storage: ir.Storage) -> str:
        if not isinstance(storage, ir.Array):
            return f"{storage.name}: {storage.type.dtype}"
        extents = (":" if mentioned(each) & set(function.extents) else text(each) for each in storage.shape)
        return f"{storage.name}: {storage.type.dtype}[{', '.join(extents)}]"

    parts = dict.fromkeys(p.argument if p.part else typed(p.storage) for p in function.parameters)
    return f"{name}({', '.join(parts)})"

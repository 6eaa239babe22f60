"""Schedule: the user's text and controls that add to it, the steps that run, and what they do."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from polymagic.errors import ScheduleError
from polymagic.schedule import tree
from polymagic.views import page
from polymagic.views.draw.window import Window
from polymagic.views.model.context import TabContext
from polymagic.views.tabs import code, iterations

_HINT = "none: polymagic chooses. Ctrl+Enter applies what you type."


def tab(context: TabContext) -> Iterator[page.Part]:
    explored, state = context.explored, context.state
    text = explored.text if state.refused_text is None else state.refused_text
    undo = page.button("undo", "Undo", bool(state.history or state.refusal))
    yield page.controls(
        [page.builder("step", "Add", _forms(context)), undo, page.button("reset", "Clear", bool(text))]
    )
    yield page.controls([page.entry("schedule", "schedule", text, _HINT)])
    if state.refusal:
        yield page.note(state.refusal, "error")
    try:
        steps, loops = code.stage(context, "steps"), [code.stage(context, "schedule")]
    except ScheduleError as error:
        steps, loops = page.note(str(error), "error"), []
    edit = page.button("edit", "Edit these steps", bool(loops and explored.nests))
    yield page.controls([code.machine_control(context), edit])
    yield steps
    yield page.controls([*context.nest_controls(), iterations.order_control(context)])
    yield iterations.picture(context, Window(context))
    yield from loops
    yield page.note("\n".join([*explored.plan.notes, *map(str, explored.plan.kernels[:12])]), "quiet")


def _loop_names(context: TabContext) -> list[str]:
    """The source's loops, and then those that the user's steps have made."""
    names = [loop.label for loop in context.explored.plan.loops]
    with suppress(ScheduleError):
        given = context.explored.pipeline.script(context.state.machine).given.values()
        made = (loop for schedule in given for loop in tree.loops(schedule.tree))
        names += [loop.label for loop in made if not loop.label.startswith("_")]
    return list(dict.fromkeys(names))


def _forms(context: TabContext) -> dict[str, list[Any]]:
    """The builder's forms for the usual steps, with the loops and the arrays that each could name.

    The other steps are typed.
    """
    loops = _loop_names(context)
    others = [*loops[1:], *loops[:1]]
    arrays = list(
        dict.fromkeys(
            a.name for r, _ in context.explored.nests for a in context.explored.region_plan(r).arrays
        )
    )

    def sized(size: int) -> list[Any]:
        return [loops, "=", size]

    depth = max((len(statement.loops) for _, statement in context.explored.nests), default=0)
    more = [
        {"among": loops, "first": name if k == 0 else "", "number": 4}
        for k, name in enumerate(loops[1:depth])
    ]
    forms: dict[str, list[Any]] = {
        "interchange": [loops, ", ", others], "skew": [others, ", ", loops], "reverse": [loops],
        "tile": [*sized(4), *more], "fuse": [loops, ", ", others],
        "distribute": [loops], "unroll": sized(4), "block": sized(32), "per_thread": sized(2),
        "bind": [loops, "=", ["x", "y", "z"]], "stage": [arrays], "unstage": [arrays],
        "assume_parallel": [loops],
    }  # fmt: skip
    found = {name: [f"{name}(", *parts, ")"] for name, parts in forms.items() if [] not in parts}
    return found | {"plain": ["plain"]}

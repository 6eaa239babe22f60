"""Schedule: controls that add steps to the schedule's text, and what it does to the iterations."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from polymagic.views import page
from polymagic.views.draw.window import Window
from polymagic.views.model.context import TabContext
from polymagic.views.tabs import code, iterations


def tab(context: TabContext) -> Iterator[page.Part]:
    explored, state = context.explored, context.state
    text = explored.schedule
    undo = page.button("undo", "Undo", bool(state.history or state.refusal))
    yield page.controls(
        [page.builder("step", "Add", _forms(context)), undo, page.button("reset", "Clear", bool(text))]
    )
    yield page.controls([page.entry("schedule", "schedule", text, "none: polymagic chooses")])
    if state.refusal:
        yield page.note(state.refusal, "error")
    yield page.controls([*context.nest_controls(), iterations.order_control(context)])
    yield iterations.picture(context, Window(context))
    yield code.stage(context, "schedule")
    yield page.note("\n".join([*explored.plan.notes, *map(str, explored.plan.kernels[:12])]), "quiet")


def _forms(context: TabContext) -> dict[str, list[Any]]:
    """The form of each step for the builder, with the loops and the arrays that it could name."""
    loops = list(dict.fromkeys(loop.label for loop in context.explored.plan.loops))
    loops += [
        f"{name}_tile"
        for step in context.explored.pipeline.steps
        if step.verb == "tile"
        for name in step.names
    ]
    others = [*loops[1:], *loops[:1]]
    arrays = list(
        dict.fromkeys(
            a.name for r, _ in context.explored.nests for a in context.explored.region_plan(r).arrays
        )
    )

    def sized(size: int) -> list[Any]:
        return [loops, "=", size]

    second = [", ", others, "=", 4] if len(loops) > 1 else []
    forms: dict[str, list[Any]] = {
        "interchange": [loops, ", ", others], "skew": [others, ", ", loops], "reverse": [loops],
        "tile": [*sized(4), *second], "fuse": [loops, ", ", others],
        "distribute": [loops], "unroll": sized(4), "block": sized(32), "per_thread": sized(2),
        "bind": [loops, "=", ["x", "y", "z"]], "stage": [arrays], "unstage": [arrays],
        "assume_parallel": [loops],
    }  # fmt: skip
    found = {name: [f"{name}(", *parts, ")"] for name, parts in forms.items() if [] not in parts}
    return found | {"plain": ["plain"]}

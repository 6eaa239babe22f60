"""Schedule: controls that add steps to the schedule's text, and what it does to the iterations."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from polymagic.views import page
from polymagic.views.draw.window import Window
from polymagic.views.model.context import Look
from polymagic.views.tabs import code, iterations


def tab(look: Look) -> Iterator[page.Part]:
    subject, state = look.subject, look.state
    text = subject.schedule
    undo = page.button("undo", "Undo", bool(state.history or state.refusal))
    yield page.controls(
        [page.builder("step", "Add", _forms(look)), undo, page.button("reset", "Clear", bool(text))]
    )
    yield page.controls([page.entry("schedule", "schedule", text, "none: polymagic chooses")])
    if state.refusal:
        yield page.note(state.refusal, "error")
    yield page.controls([*look.nest_controls(), iterations.order_control(look)])
    yield iterations.picture(look, Window(look))
    yield code.stage(look, "schedule")
    yield page.note("\n".join([*subject.plan.notes, *map(str, subject.plan.kernels[:12])]), "quiet")


def _forms(look: Look) -> dict[str, list[Any]]:
    """Each step, with the loops and the arrays that it could name."""
    loops = list(dict.fromkeys(loop.label for loop in look.subject.plan.loops))
    loops += [
        f"{name}_tile" for step in look.subject.stages.steps if step.verb == "tile" for name in step.names
    ]
    others = [*loops[1:], *loops[:1]]
    arrays = list(dict.fromkeys(a.name for r, _ in look.subject.nests for a in look.subject.study(r).arrays))

    def sized(size: int) -> list[Any]:
        return [loops, "=", size]

    forms: dict[str, list[Any]] = {
        "interchange": [loops, ", ", others], "skew": [others, ", ", loops], "reverse": [loops],
        "tile": [*sized(4), *[", ", others, "=", 4] * (len(loops) > 1)], "fuse": [loops, ", ", others],
        "distribute": [loops], "unroll": sized(4), "block": sized(32), "per_thread": sized(2),
        "bind": [loops, "=", ["x", "y", "z"]], "stage": [arrays], "unstage": [arrays],
        "assume_parallel": [loops],
    }  # fmt: skip
    found = {name: [f"{name}(", *parts, ")"] for name, parts in forms.items() if [] not in parts}
    return found | {"plain": ["plain"]}

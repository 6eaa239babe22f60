"""Code: the text of a stage beside the source, with the lines of each that belong together."""

from __future__ import annotations

from collections.abc import Iterator

from polymagic.compiled.function import MACHINES
from polymagic.errors import DeviceError, PassError, ScheduleError
from polymagic.options import STAGES
from polymagic.report.changes import differences, makers
from polymagic.report.listings import linked_listing
from polymagic.views import page
from polymagic.views.draw.highlight import LEXERS, highlighted
from polymagic.views.model import editing
from polymagic.views.model.context import TabContext
from polymagic.views.tabs.summary import source

_MOST_LINES = 2500
# Steps and isl's notation read well enough as Python.
_NOTATION = "python"
_OF_SCHEDULES = "steps", "schedule", "changes"


def tab(context: TabContext) -> Iterator[page.Part]:
    name = context.state.stage or ("opencl" if context.explored.options.target == "opencl" else "cuda")
    yield page.controls([page.switch("stage", "stage", STAGES, name)])
    if name in _OF_SCHEDULES:
        made_by = page.switch("maker", "made by", makers(context.explored.pipeline), context.state.maker)
        yield page.controls([machine_control(context), *([made_by] if name == "changes" else [])])
    try:
        yield page.beside(source(context), stage(context, name))
    except (DeviceError, PassError, ScheduleError) as error:
        yield page.note(str(error), "error")


def machine_control(context: TabContext) -> page.Control:
    return page.switch("machine", "steps for the", editing.MACHINES, context.state.machine)


def stage(context: TabContext, name: str) -> page.Part:
    explored = context.explored
    kind = context.state.machine if name in _OF_SCHEDULES else MACHINES[explored.options.target]
    title = f"changes by {context.state.maker}" if name == "changes" else name
    if (title, kind) not in explored.listings:
        if name == "changes":
            pipeline = explored.pipeline.for_cpu(explored.arguments) if kind == "cpu" else explored.pipeline
            (text,) = differences(pipeline, kind, None, [context.state.maker]).values()
            linked: list[tuple[str, int | None]] = [(line, None) for line in text.split("\n")]
        else:
            linked = linked_listing(explored.pipeline, name, kind, None, explored.arguments)
        tokens = highlighted([text for text, _ in linked[:_MOST_LINES]], LEXERS.get(name, _NOTATION))
        lines = [page.line(own, None, line) for own, (_, line) in zip(tokens, linked, strict=False)]
        more = f'… and {len(linked) - _MOST_LINES:,} more lines, which code("{name}") gives'
        lines += [page.line([(more, "muted")])] if len(linked) > _MOST_LINES else []
        explored.listings[title, kind] = (
            lines if any(text for text, _ in linked) else [page.line([("(nothing)", "muted")])]
        )
    return page.listing(title, explored.listings[title, kind], context.lines)

"""Code: the text of a stage beside the source, with the lines of each that belong together."""

from __future__ import annotations

from collections.abc import Iterator

from polymagic.compiled.function import MACHINES
from polymagic.errors import DeviceError
from polymagic.options import STAGES
from polymagic.report.listings import linked_listing
from polymagic.views import page
from polymagic.views.draw.highlight import LEXERS, highlighted
from polymagic.views.model.context import Look
from polymagic.views.tabs.summary import source

_MOST_LINES = 2500
# isl's notation reads well enough as Python.
_NOTATION = "python"


def tab(look: Look) -> Iterator[page.Part]:
    name = look.state.stage or ("opencl" if look.subject.options.target == "opencl" else "cuda")
    yield page.controls([page.switch("stage", "stage", STAGES, name)])
    try:
        yield page.beside(source(look), stage(look, name))
    except DeviceError as error:
        yield page.note(str(error), "error")


def stage(look: Look, name: str) -> page.Part:
    subject = look.subject
    if name not in subject.listings:
        kind = "gpu" if name == "schedule" else MACHINES[subject.options.target]
        linked = linked_listing(subject.stages, name, kind, None)
        tokens = highlighted([text for text, _ in linked[:_MOST_LINES]], LEXERS.get(name, _NOTATION))
        lines = [page.line(own, None, line) for own, (_, line) in zip(tokens, linked, strict=False)]
        more = f'… and {len(linked) - _MOST_LINES:,} more lines, which code("{name}") gives'
        lines += [page.line([(more, "muted")])] * (len(linked) > _MOST_LINES)
        subject.listings[name] = (
            lines if any(text for text, _ in linked) else [page.line([("(nothing)", "muted")])]
        )
    return page.listing(name, subject.listings[name], look.lines)

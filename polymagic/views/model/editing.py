"""The text in the Schedule tab's field: how it is laid out, and what the controls write into it."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import get_args

from polymagic.compiled.pipeline import Pipeline
from polymagic.errors import ScheduleError
from polymagic.report.listings import steps_text
from polymagic.schedule import steps
from polymagic.schedule.catalogue import Target
from polymagic.schedule.steps import SECTION, Step
from polymagic.schedule.value import Schedule

MACHINES: tuple[Target, ...] = get_args(Target)
_INDENT = "    "
# Comments are matched too, so that a heading inside one is passed over.
_HEADING = re.compile(r"#.*|\bnest\s+(?P<number>\d+)\s+on\s+(?P<machine>cpu|gpu)\s*:")
# A nest's number and a machine, or None for the steps before the first section.
Section = tuple[int, Target] | None


def laid_out(text: str) -> str:
    """Text with several lines or a comment stays as it was typed. One line gets the usual spelling."""
    if "\n" in text.strip() or "#" in text:
        return textwrap.dedent(text).strip()
    parsed = steps.parse(text)
    first = next((k for k, step in enumerate(parsed) if step.verb == SECTION), len(parsed))
    lines = (str(step) if step.verb == SECTION else f"{_INDENT}{step}" for step in parsed[first:])
    return "\n".join([steps.text(parsed[:first]), *lines]).strip()


def written_out(pipeline: Pipeline, machine: Target) -> str:
    """All the steps that a machine runs, with their reasons, as a section for each nest.

    If the present schedule says anything to the other machine, that one's sections follow, so that neither
    machine's loops change.
    """
    machines = [machine]
    for other in (each for each in MACHINES if each != machine):
        with suppress(ScheduleError):  # A machine that refuses the schedule has no loops to keep.
            if (script := pipeline.script(other)).asked or script.exact:
                pipeline.mapped(other)
                machines.append(other)
    return steps_text(pipeline, machines)


def with_steps(pipeline: Pipeline, text: str, added: str, machine: Target) -> str:
    """A schedule's text with more steps, each in the sections of the nests that it names.

    `pipeline` is the function under any schedule. Of two sections for one nest, `machine`'s gets the step.
    """
    for step in steps.parse(added):
        if step.verb == SECTION:
            raise ScheduleError(f"`{step}` is a heading and not a step, so it belongs in the schedule's text")
        if (parsed := steps.parse(text)) != pipeline.steps and _headings(text):
            pipeline = pipeline.under(parsed)
        places = list(_places(pipeline, step, machine)) if _headings(text) else []
        for section, own in places or [(None, step)]:
            text = _inserted(text, section, own)
    return text


def _headings(text: str) -> list[re.Match[str]]:
    return [found for found in _HEADING.finditer(text) if found["number"]]


def _places(pipeline: Pipeline, step: Step, machine: Target) -> Iterator[tuple[Section, Step]]:
    """Each section that a step belongs in, with the part of the step that is about it.

    A step that names nothing known goes in a section too, where its refusal can list the right names.
    """
    if step.verb == "assume_parallel":  # a claim about the source, whatever the section
        return
    heeding = [step.form.target] if step.form.target else sorted(MACHINES, key=lambda each: each != machine)
    headed = {(int(each.names[0]), each.arguments[0][1]) for each in pipeline.steps if each.verb == SECTION}
    nests: dict[Section, list[Schedule]] = {}
    for number in range(1, len(pipeline.script(heeding[0]).given) + 1):
        section = next(((number, each) for each in heeding if (number, each) in headed), None)
        given = pipeline.script(section[1] if section else heeding[0]).given
        nests.setdefault(section, []).append(list(given.values())[number - 1])
    known = {section: _known(step, schedules) for section, schedules in nests.items()}
    if step.form.takes == "nothing":
        yield from ((section, step) for section in nests)
    elif 1 in step.form.count and step.verb != "fuse" and set(step.names) == set().union(*known.values()):
        for section, names in known.items():
            if own := tuple(pair for pair in step.arguments if pair[0] in names):
                yield section, replace(step, arguments=own)
    elif whole := [section for section, names in known.items() if names == set(step.names)]:
        yield from ((section, step) for section in whole)
    elif known:
        yield max(known, key=lambda section: len(known[section])), step


def _known(step: Step, schedules: Sequence[Schedule]) -> set[str]:
    """The names of a step that mean something in any of these nests."""
    pairs = (pair for each in schedules for pair in zip(step.names, each.arguments(step), strict=True))
    return {name for name, meaning in pairs if meaning.loops or meaning.references}


def _inserted(text: str, section: Section, step: Step) -> str:
    """The text with a step at the end of a section. All else stays as it was typed."""
    headings = _headings(text)
    sections = [None, *((int(each["number"]), each["machine"]) for each in headings)]
    ends = [*(each.start() for each in headings), len(text)]
    end = dict(zip(sections, ends, strict=True))[section]
    before, after = text[:end].rstrip(), text[end:]
    if not (headings or "\n" in before or "#" in before):
        return f"{before}; {step}"
    return "\n".join(filter(None, [before, f"{_INDENT}{step}" if section else str(step), after]))

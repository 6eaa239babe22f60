"""Schedules as text: the steps with their reasons, and the loops that they make."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Iterator

from polymagic.schedule.catalogue import Target
from polymagic.schedule.steps import SECTION, Step
from polymagic.schedule.tree import Directives, Leaf, Loop, Private, Tree, children
from polymagic.schedule.value import Schedule, reference_names

_NONE = Directives()


def section(schedule: Schedule, number: int, target: Target, line: int) -> Iterator[str]:
    """The lines that give a nest exactly this schedule."""
    yield f"{Step(SECTION, ((str(number), target),))}  # line {line}"
    for step in schedule.steps:
        yield f"    {step}  # {step.why}" if step.why else f"    {step}"
    for verb, why in schedule.declined:
        yield f"    # no {verb}: {why}"


def described(tree: Tree) -> str:
    """A line for each loop, with its counter for each statement and its directives in brackets."""
    if isinstance(tree, Leaf):
        names = reference_names(tree.statement)
        several = {name for name, exact in names.values() if not exact.endswith(".1")}
        steps = (*tree.promotions.items(), *((key, "snapshot") for key in tree.snapshots))
        marks = (f"{verb} {names[key][names[key][0] in several]}" for key, verb in steps)
        return _marked(tree.statement.name, sorted(marks))
    inside = "\n".join(map(described, children(tree)))
    if isinstance(tree, Loop):
        counters = (str(tree.member.of[s]).partition("{ ")[2].removesuffix(" }") for s in tree.statements)
        word = "parallel" if tree.directives.parallel else "for"
        head = (
            _marked(f"{word} {tree.label}", list(_directives(tree.directives))) + f": {'; '.join(counters)}"
        )
    elif isinstance(tree, Private):
        head = "in one thread"
    else:
        return inside
    return f"{head}\n{textwrap.indent(inside, '    ')}"


def _directives(directives: Directives) -> Iterator[str]:
    for verb, value in dataclasses.asdict(directives).items():
        if verb != "parallel" and value != getattr(_NONE, verb):
            yield verb if value is True or value == 0 else f"{verb} {value}"


def _marked(head: str, marks: list[str]) -> str:
    return f"{head} [{', '.join(marks)}]" if marks else head

"""The C front end, on libclang."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from polymagic import interrupts
from polymagic.errors import SourceError, Span
from polymagic.frontends.c import bare
from polymagic.frontends.c.functions import parameters_of, translate
from polymagic.frontends.c.growth import check_growth
from polymagic.frontends.c.lexical import check_lengths, without_comments
from polymagic.frontends.c.statics import Statics
from polymagic.frontends.c.unit import Unit
from polymagic.frontends.entry import Cell, Entry

__all__ = ["read", "without_comments"]


@interrupts.never_lost()
def read(text: str, defines: Mapping[str, object]) -> Cell:
    check_lengths(text)
    check_growth(text)
    if (start := bare.start_of_loops(text)) is not None:
        return bare.read(text, start, defines)
    unit, statics = Unit(text, defines), Statics()
    unit.raise_errors_outside_bodies()
    if not unit.functions:
        raise SourceError("there is no function and no loop here", Span(1), text)

    called = {
        callee
        for name, node in unit.functions.items()
        if name != "main"
        for callee in unit.uses(node).calls - {name}
    }
    entries = {
        name: Entry(
            name,
            tuple(child.name for child in parameters_of(node)),
            functools.partial(translate, unit, node, statics),
            helper=name in called or name == "main",
        )
        for name, node in unit.functions.items()
    }
    return Cell(text, entries, statics.memory)

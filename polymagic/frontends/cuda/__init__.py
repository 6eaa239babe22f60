"""The front end for CUDA C: the C front end, with the part of C++ and the names that kernels use."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from polymagic import interrupts
from polymagic.errors import SourceError, Span
from polymagic.frontends.c.functions import parameters_of, translate
from polymagic.frontends.c.growth import check_growth
from polymagic.frontends.c.lexical import check_lengths
from polymagic.frontends.c.statics import Statics
from polymagic.frontends.cuda.kernel import Kernel
from polymagic.frontends.cuda.unit import CudaUnit
from polymagic.frontends.entry import Cell, Entry


@interrupts.never_lost()
def read(text: str, defines: Mapping[str, object]) -> Cell:
    """Parse a cell, with an entry for each `__global__` function. The host's functions are passed over."""
    check_lengths(text)
    check_growth(text)
    unit, statics = CudaUnit(text, defines), Statics()
    unit.raise_errors_outside_bodies()
    if not unit.functions:
        raise SourceError("there is no `__global__` function here", Span(1), text)
    entries = {
        name: Entry(
            name,
            tuple(child.name for child in parameters_of(node)),
            functools.partial(translate, unit, node, statics, make=Kernel),
            is_kernel=True,
        )
        for name, node in unit.functions.items()
    }
    return Cell(text, entries, statics.memory)

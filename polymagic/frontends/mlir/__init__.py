"""The MLIR front end, on the parser and the verifier in IREE's compiler."""

from __future__ import annotations

import functools

from polymagic.errors import SourceError, Span
from polymagic.frontends.entry import Cell, Entry
from polymagic.frontends.mlir.functions import translate
from polymagic.frontends.mlir.gpu import Gpu, is_kernel, launched
from polymagic.frontends.mlir.unit import Unit, symbol, walk

_CALLEES = {"func.call": "callee", "stablehlo.composite": "decomposition"}


def read(text: str) -> Cell:
    unit = Unit(text)
    if not unit.functions:
        raise SourceError("there is no `func.func` with a body here", Span(1), text)
    called = {
        symbol(node, attribute)
        for function in unit.functions.values()
        for node in walk(function)
        if (attribute := _CALLEES.get(node.name))
    }
    launches = (
        node for each in unit.functions.values() for node in walk(each) if node.name == "gpu.launch_func"
    )
    called.update(map(launched, launches if unit.has_gpu else ()))
    entries = {
        name: Entry(
            name,
            unit.parameters(node),
            functools.partial(translate, unit, node, Gpu),
            helper=name in called,
            is_kernel=is_kernel(node),
        )
        for name, node in unit.functions.items()
    }
    return Cell(text, entries, unit.statics)

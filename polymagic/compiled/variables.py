"""Lets Python change a notebook's variables for the length of a call, and then puts them back."""

from __future__ import annotations

import ast
import contextlib
import random
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from polymagic.compiled.routines import Routine
from polymagic.frontends.python import survey
from polymagic.frontends.python.definitions import MISSING, Definition
from polymagic.frontends.python.rewriting import ENTER


def run_bare(
    routine: Routine, enter: object, args: Sequence[Any], kwargs: Mapping[str, Any], keep: bool
) -> Any:
    """Run bare loops on the variables themselves, and put those back unless they are to `keep` them."""
    if args:
        raise TypeError("bare loops take their variables by name")
    assert routine.rewritten
    definition, code, names = routine.definition, routine.rewritten.code, routine.rewritten.variables
    variables: Any = definition.globals
    cells = {**definition.cells, ENTER: types.CellType(enter)}
    function = types.FunctionType(code, variables, closure=tuple(cells[n] for n in code.co_freevars))
    touched = (names | kwargs.keys()) - cells.keys()
    before = {name: dict.get(variables, name, MISSING) for name in touched}
    defines = [(cell, cell.cell_contents) for cell in definition.cells.values()]
    try:
        for name, value in kwargs.items():
            if name in cells:
                cells[name].cell_contents = value
            else:
                variables[name] = value
        function()
        assigned = sorted(names - (cells.keys() - definition.locals))
        return {name: value for name in assigned if (value := definition.lookup(name)) is not MISSING}
    finally:
        for cell, value in defines:
            cell.cell_contents = value
        for name, value in () if keep else before.items():
            if value is MISSING:
                variables.pop(name, None)
            else:
                variables[name] = value


@contextlib.contextmanager
def undoing(definition: Definition | None) -> Iterator[None]:
    """Afterwards put back the globals that a call may change by name, and the state of random generators."""
    saved: list[tuple[Any, Any]] = []
    names: list[tuple[Any, str, Any]] = []
    generators, legacy, own = list[tuple[Any, Any]](), np.random.get_state(), random.getstate()
    for each in survey.with_helpers(definition) if definition else ():
        nodes = [node for stmt in each.body for node in ast.walk(stmt)]
        declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        names += [(each.globals, name, each.globals[name]) for name in declared if name in each.globals]
        outer = {path[0] for path in each.paths} | (declared if each.function else each.locals)
        values = list(map(each.lookup, outer))
        generators += [
            (v.bit_generator, v.bit_generator.state) for v in values if isinstance(v, np.random.Generator)
        ]
        saved += [(v, v.copy()) for v in values if type(v) in (np.ndarray, list, dict, set)]
    try:
        yield
    finally:
        np.random.set_state(legacy)
        random.setstate(own)
        for generator, state in generators:
            generator.state = state
        for variables, name, value in names:
            variables[name] = value
        for value, contents in saved:
            if isinstance(value, dict | set):
                value.clear()
                value.update(contents)
            elif isinstance(value, list):
                value[:] = contents
            elif value.flags.writeable:
                value[...] = contents

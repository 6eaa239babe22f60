"""Bare loops: statements outside any function, on variables that the caller supplies."""

from __future__ import annotations

import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

from polymagic.errors import SourceError
from polymagic.frontends.c import types
from polymagic.frontends.c.functions import Bare, translate
from polymagic.frontends.c.lexical import only_code
from polymagic.frontends.c.statics import Statics
from polymagic.frontends.c.unit import Unit
from polymagic.frontends.entry import BARE, Cell, Entry, Inputs, Kinds, by_name
from polymagic.ir import nodes as ir

_WRAPPER = "__polymagic_loops"
_HEADERS = ("float", "limits", "math", "stdbool", "stdint", "stdio", "stdlib", "string")
_PRELUDE = "".join(f"\n#include <{name}.h>" for name in _HEADERS)


def start_of_loops(text: str) -> int | None:
    """Where the statements begin, after any helper functions; None if the cell has only definitions."""
    depth, start, in_function = 0, 0, False
    for token in re.finditer(r"\)\s*{|[{}]|\b(?:for|while|do|if|switch)\b", only_code(text)):
        if token[0].endswith("{"):
            in_function = in_function if depth else token[0] != "{"
            depth += 1
        elif token[0] == "}":
            depth -= 1
            start = token.end() if in_function and not depth else start
        elif not depth:
            return start
    return None


def read(text: str, start: int, defines: Mapping[str, object]) -> Cell:
    statics = Statics()

    def parse(parameters: list[str]) -> Unit:
        header = f"{_PRELUDE}\nvoid {_WRAPPER}({', '.join(parameters) or 'void'}) {{\n"
        return Unit(text, defines, start, header, "\n}\n")

    def function(kinds: Kinds) -> ir.Function:
        sizes = {kind.name: [f"{kind.name}_shape{d}" for d in range(kind.rank)] for kind in kinds}
        extents = [size for shape in sizes.values() for size in shape]
        declared = []
        for kind in kinds:
            if kind.type is None or kind.is_complex:
                raise TypeError(f"`{kind.name}` must be a real number or an array of them")
            declared.append(
                f"{types.spelling(kind.type)} {kind.name}" + "".join(f"[{s}]" for s in sizes[kind.name])
            )
        unit = parse([*(f"__INT64_TYPE__ {size}" for size in extents), *declared])
        try:
            unit.raise_errors_outside_bodies()
            return translate(
                unit,
                unit.functions[_WRAPPER],
                statics,
                Bare(set(extents), {k.name for k in kinds if not k.native}),
            )
        except SourceError as error:
            if missing := re.fullmatch(r"use of undeclared identifier '(.*)'", error.cause):
                hint = "Give it a value in an earlier cell or with -D, or declare it here."
                if any(kind.name == missing[1] for kind in kinds):
                    hint = "A helper function cannot see the notebook's variables. Pass it as an argument."
                raise SourceError(f"`{missing[1]}` is not defined", error.span, text, hint) from None
            raise

    free: dict[str, None] = {}
    # One unknown name can hide others in the same statement, so look again with those found declared.
    while True:
        unit = parse([f"long {name}" for name in free])
        found = (
            re.fullmatch(r"use of undeclared identifier '(.*)'", error.spelling) for error in unit.errors
        )
        if not (new := [m[1] for m in found if m and m[1] not in free]):
            break
        free |= dict.fromkeys(new)
    # A variable may be named like a library function, such as `index` or `floor`, if it is never called.
    code = only_code(text[start:])
    uncalled = set(re.findall(r"\w+", code)) - set(re.findall(r"(\w+)\s*\(", code))
    free |= dict.fromkeys(sorted(uncalled & unit.prototypes))
    counters = dict(re.findall(r"\bfor\s*\(\s*(\w+)\s*=([^{]*?;.*?;.*?)\)", code))

    def gather(args: Sequence[Any], kwargs: Mapping[str, Any], variables: Mapping[str, Any]) -> Inputs:
        given = {name: variables[name] for name in free if name in variables}
        for name in counters.keys() & free.keys():
            # What an earlier cell left in a counter only matters if the loop could be one over floats.
            wanted = numbers.Integral if re.search(r"\+\+|--", counters[name]) else numbers.Real
            given[name] = given[name] if isinstance(given.get(name), wanted) else 0
        given |= by_name(f"{BARE}({', '.join(free)})", list(free), args, kwargs)
        return Inputs({name: given[name] for name in free if name in given}, function, given.keys())

    return Cell(text, {BARE: Entry(BARE, tuple(free), gather=gather)}, statics.memory)

"""Tries a test of the guard on made-up sizes. One that ordinary calls would fail is not worth relying on."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Set
from dataclasses import dataclass

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import exposed, without_dead_code
from polymagic.ir.operations import TRUE, cast, evaluate, op
from polymagic.ir.traverse import by_age, rewrite
from polymagic.ir.types import Number
from polymagic.scop.intervals import SAFE

_SAMPLES, _LONGEST_LOOP, _FEWEST_ITERATIONS = 18, 6, 3
_SIZES, _MULTIPLE = (3, 4, 12, 24, 48), 144


@dataclass(frozen=True)
class Test:
    """Code that finds whether some iterations are `apart`, and how many `iterations` it has looked at.

    The answer counts only if all that it evaluated was `defined`.
    """

    code: ir.Block
    apart: ir.Var
    defined: ir.Var
    iterations: ir.Var

    @property
    def holds(self) -> ir.Expr:
        return op("and", self.apart, self.defined)


def passes(test: Test, sizes: Set[ir.Storage], always: bool) -> bool:
    """Whether a test passes for some sample, or `always`. `sizes` are what the loops' bounds are made of."""
    code = without_dead_code(rewrite(test.code, _without_memory), {test.apart, test.iterations})
    variables = [var for var in by_age(exposed(code)) if isinstance(var, ir.Var)]
    runs = (run(code, known) for known in _samples(variables, sizes))
    outcomes = (end[test.apart] for end in runs if end and end[test.iterations] >= _FEWEST_ITERATIONS)
    return bool(next(outcomes, False)) and all(outcomes) if always else any(outcomes)


def _without_memory(node: ir.Node) -> ir.Node:
    """Make up the contents of arrays: they rise, as offsets do, and repeat, as indices may."""
    match node:
        case ir.Load(array, index):
            return cast(op("mul", op("floordiv", index[0], 2), 4), array.type)
        case ir.Assign(var) if var.name == SAFE:
            return ir.Assign(var, TRUE)
    return node


def _samples(variables: list[ir.Var], sizes: Set[ir.Storage]) -> Iterator[dict[ir.Var, Number]]:
    """Equal values first. Then in turn small ones, strides far apart, and sizes with many divisors."""
    choices = random.Random(0)
    yield {var: var.type.convert(12) for var in variables}
    for k in range(_SAMPLES):
        strides = itertools.cycle(choices.sample([1 << 6, 1 << 12, 1 << 18, 1 << 24], 4))
        values = {var: choices.choice(_SIZES) for var in variables}
        if k % 3 == 1:
            values |= {var: next(strides) for var in variables if var not in sizes}
        elif k % 3 == 2:
            values = {var: _MULTIPLE if var in sizes else choices.choice(_SIZES[:2]) for var in variables}
        yield {var: var.type.convert(value) for var, value in values.items()}


def run(code: ir.Block, known: dict[ir.Var, Number]) -> dict[ir.Var, Number] | None:
    """Run the first iterations of each loop. It gives None if some value cannot be told."""
    for stmt in code:
        if isinstance(stmt, ir.For):
            start, stop = (evaluate(end, known) for end in (stmt.start, stmt.stop))
            if start is None or stop is None:
                return None
            for known[stmt.var] in range(int(start), int(stop))[:_LONGEST_LOOP]:
                if run(stmt.body, known) is None:
                    return None
        elif isinstance(stmt, ir.Assign) and (value := evaluate(stmt.value, known)) is not None:
            known[stmt.var] = value
        else:
            return None
    return known

"""A model of a call's work: its floating-point operations, and the fewest bytes that it must move."""

from __future__ import annotations

from dataclasses import dataclass

from polymagic.compiled.pipeline import Pipeline
from polymagic.ir import nodes as ir
from polymagic.ir.traverse import statements, walk
from polymagic.machine.trace import DependsOnData, Sampling, follow
from polymagic.machine.work import work_of
from polymagic.runtime.arguments.signature import Arguments

_CLOSELY = Sampling(each=32, nest=2048, exact=True)


@dataclass(frozen=True)
class Work:
    operations: float
    bits: int
    traffic: int


def work(pipeline: Pipeline, arguments: Arguments) -> Work | None:
    """Count a call's operations and traffic, or return None if the data decide how long a loop runs.

    Each side of a branch on data counts half.
    """
    try:
        found = work_of(follow(pipeline.mapped("serial").function.body, arguments.scalars, _CLOSELY))
    except DependsOnData:
        return None
    read = {node.array for node in walk(pipeline.function.body) if isinstance(node, ir.Load)}
    views = {node.source for node in statements(pipeline.function.body) if isinstance(node, ir.Rebind)}
    traffic = sum(
        view.array.nbytes
        for used in (read | views, arguments.written)
        for array, view in arguments.arrays.items()
        if array in used
    )
    bits = 32 if found.single_flops > found.double_flops else 64
    return Work(float(round(found.single_flops + found.double_flops)), bits, traffic)

"""Sums the operations of a trace, whatever machine they run on."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from polymagic.ir import nodes as ir
from polymagic.machine.trace import Trace, is_spread


@dataclass
class Work:
    """The `operations` of all threads, those of one (`depth`), and those in statements on `doubles`.

    `runs` says how often each statement without others inside it runs.
    """

    operations: float = 0
    depth: float = 0
    doubles: float = 0
    single_flops: float = 0
    double_flops: float = 0
    runs: defaultdict[ir.Stmt, float] = field(default_factory=lambda: defaultdict(float))


def work_of(trace: Trace) -> Work:
    """An assignment counts as an operation. Subscripts and the tests of loops and branches do not."""
    _add(work := Work(), trace, 1, 1)
    return work


def _add(work: Work, trace: Trace, times: float, alone: float) -> None:
    for visit in trace:
        stmt, count = visit.stmt, visit.own
        work.single_flops += times * count.single_flops
        work.double_flops += times * count.double_flops
        if isinstance(stmt, ir.Assign | ir.Store | ir.Check):
            own = count.arithmetic + count.accesses + (1 if isinstance(stmt, ir.Assign) else 0)
            work.operations += times * own
            work.depth += alone * own
            work.doubles += times * own if count.double_flops else 0
            work.runs[stmt] += times
        for each in visit.passes:
            is_shared = isinstance(stmt, ir.Launch) or is_spread(stmt)
            _add(
                work, each, times * visit.share, alone * (1 / len(visit.passes) if is_shared else visit.share)
            )

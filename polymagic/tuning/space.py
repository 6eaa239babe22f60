"""The schedules that tuning chooses among: a few knobs, each of whose settings is some steps' text."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from polymagic.compiled.pipeline import Pipeline
from polymagic.errors import ScheduleError
from polymagic.ir import nodes as ir
from polymagic.ir.traverse import mentioned
from polymagic.options import DEVICE_TARGETS
from polymagic.schedule.script import labels
from polymagic.schedule.steps import parse
from polymagic.scop.model import Statement

Point = tuple[int, ...]
Chain = tuple[str, ...]

TILES = (16, 64, 256)
REGISTERS = ((4, 8), (2, 16), (8, 4))
_BLOCKS = ((8, 32), (16, 16), (4, 64), (4, 32), (16, 32))
_POINTS = ((1, 1), (2, 2), (4, 4), (8, 4), (8, 8))
_STRIPS = (8, 16, 32)
_DEEPEST, _MOST_NESTS, _MOST_ARRAYS = 3, 4, 4


@dataclass(frozen=True)
class Space:
    """A schedule has one setting of each knob, in order. The first setting of each is the default."""

    knobs: Mapping[str, Sequence[str]]

    @property
    def size(self) -> int:
        return math.prod(map(len, self.knobs.values()))

    def points(self) -> Iterator[Point]:
        return itertools.product(*(range(len(settings)) for settings in self.knobs.values()))

    def neighbours(self, point: Point) -> Iterator[Point]:
        for k, settings in enumerate(self.knobs.values()):
            yield from ((*point[:k], other, *point[k + 1 :]) for other in range(len(settings)))

    def text(self, point: Point) -> str:
        chosen = (settings[k] for settings, k in zip(self.knobs.values(), point, strict=True))
        return "; ".join(filter(None, chosen))


def _sized(verb: str, chains: Sequence[Chain], sizes: Sequence[int]) -> str:
    """A step for each nest, with the last sizes on its last loops. A size of 0 leaves its loop out."""
    steps = (
        ", ".join(
            f"{name}={size}"
            for name, size in zip(chain[-len(sizes) :], sizes[-len(chain) :], strict=True)
            if size
        )
        for chain in chains
        if chain
    )
    return "; ".join(f"{verb}({step})" for step in dict.fromkeys(steps) if step)


def _reordered(chains: Sequence[Chain], order: Sequence[int]) -> str:
    steps = []
    for chain in chains:
        now = list(chain)
        for place, wanted in enumerate(chain[k] for k in order):
            if (other := now.index(wanted)) != place:
                steps.append(f"interchange({now[place]}, {wanted})")
                now[place], now[other] = wanted, now[place]
    return "; ".join(dict.fromkeys(steps))


def _fusions(nests: Sequence[Chain]) -> Iterator[str]:
    """Each pair of neighbouring loops joined, as deep as both go, and the loop around them split."""
    for first, second in itertools.pairwise(dict.fromkeys(nests)):
        pairs = list(zip(first, second, strict=False))
        shared = [one for one, other in pairs if one == other]
        joins = [f"fuse({one}, {other})" for one, other in pairs[len(shared) :]]
        yield from ("; ".join(joins[: k + 1]) for k in range(len(joins)))
        yield from (f"distribute({name})" for name in shared)


def _subscripting(statement: Statement) -> list[ir.SourceLoop]:
    """Its loops, but for those like a loop over time steps, whose counters are in no subscript."""
    used = mentioned(tuple(index for access in statement.accesses for index in access.index))
    return [loop.source for loop in statement.loops if loop.source and loop.counter in used]


def space(
    pipeline: Pipeline,
    target: str,
    tiles: Sequence[int] = TILES,
    registers: Sequence[tuple[int, int]] = REGISTERS,
) -> Space:
    """The knobs turn the innermost loops of the deepest nests, all of them alike."""
    names, verdicts = labels(pipeline.function), pipeline.verdicts()
    regions = [region for region in pipeline.model().regions.values() if not region.opened]
    statements = [s for region in regions for s in region.scop.statements if s.loops]
    loops = {s: [loop for loop in _subscripting(s) if loop in names] for s in statements}
    deepest = max(((len(loops[s]), len(s.loops)) for s in statements), default=(0, 0))
    main = [s for s in statements if (len(loops[s]), len(s.loops)) == deepest]
    chains = list(dict.fromkeys(tuple(names[loop] for loop in loops[s][-_DEEPEST:]) for s in main))[
        :_MOST_NESTS
    ]
    free = {names[loop] for loop, verdict in verdicts.items() if loop in names and verdict.parallel}
    parallel = [tuple(name for name in chain if name in free) for chain in chains]
    depth = min(deepest[0], _DEEPEST)

    def legal(text: str) -> bool:
        try:
            pipeline.under((*pipeline.steps, *parse(text))).script("serial")
        except ScheduleError:
            return False
        return True

    nests = [tuple(names[each.source] for each in s.loops if each.source in names) for s in statements]
    knobs = {"fusion": list(filter(legal, list(dict.fromkeys(_fusions(nests)))[:12]))}
    if target in DEVICE_TARGETS:
        inner = [chain[-1:] for chain in chains if chain and chain[-1] not in free]
        knobs["strips"] = [_sized("tile", inner, [size]) for size in _STRIPS]
        lines = all(len(chain) < 2 for chain in parallel)
        knobs["block"] = [_sized("block", parallel, [y * x] if lines else [y, x]) for y, x in _BLOCKS]
        knobs["per_thread"] = [_sized("per_thread", parallel, sizes) for sizes in _POINTS]
        read = [a.storage for s in main for a in s.accesses if not a.write]
        for name in list(dict.fromkeys(a.name for a in read if isinstance(a, ir.Array)))[:_MOST_ARRAYS]:
            knobs[f"staging of {name}"] = [f"stage({name})", f"unstage({name})"]
    else:
        orders = (_reordered(chains, order) for order in itertools.permutations(range(depth)))
        knobs["order"] = list(filter(legal, orders))
        knobs["tiles"] = [
            _sized("tile", chains, each) for each in itertools.product([0, *tiles], repeat=depth)
        ]
        knobs["registers"] = [_sized("per_thread", parallel, sizes) for sizes in registers]
    settings = {name: list(dict.fromkeys(["", *texts])) for name, texts in knobs.items()}
    return Space({name: texts for name, texts in settings.items() if len(texts) > 1})

"""The iterations of a kernel's deepest statements, and the dependences between them."""

from __future__ import annotations

from dataclasses import dataclass

import islpy as isl

from polymagic.mapping.gpu.kernels import Placement
from polymagic.model.nest import SET, Statement
from polymagic.model.verdicts import counter_value
from polymagic.views.samples import Point, listed, sample, window

# By the number of loops that are drawn: a size for the parameters, and the most points on a side.
_SIZES = {0: (1, 1), 1: (16, 16), 2: (8, 10), 3: (4, 4)}
_MOST_STATEMENTS = 3


@dataclass(frozen=True)
class Arrow:
    """Each end is the number of a statement in `DomainView.points`, and one of its points."""

    source: tuple[int, Point]
    sink: tuple[int, Point]
    flow: bool


@dataclass(frozen=True)
class DomainView:
    """Points are values of the source's counters, for up to three `loops`."""

    loops: tuple[str, ...]
    points: list[tuple[str, list[Point]]]
    arrows: list[Arrow]
    caption: str


def domain_view(placement: Placement) -> DomainView:
    nest = placement.region.nest
    main = max(placement.statements, key=lambda s: len(s.loops))
    depth = len(main.loops)
    hidden = max(0, depth - 3)
    size, width = _SIZES[depth - hidden]
    for grown in range(size, size + 3):  # a stencil's edges leave little of so small a cube
        chosen = sample(nest, main.domain, grown)
        corner, cut = window(chosen.fix(main.domain), [1] * hidden + [width] * (depth - hidden))
        if depth < 3 or len(listed(corner)) >= 24:
            break
    names = [counter.name for counter in main.counters]
    alike = [
        s
        for s in nest.statements
        if [c.name for c in s.counters] == names and s.loops[:hidden] == main.loops[:hidden]
    ]

    def shown(statement: Statement, point: Point) -> Point:
        place = dict(zip(statement.counters, point, strict=True))
        return tuple(counter_value(loop, place, chosen.values) for loop in statement.loops)

    boxes: dict[Statement, isl.Set] = {}
    for statement in dict.fromkeys([main, *alike]):
        box = chosen.fix(statement.domain)
        for d in range(depth):
            box = box.lower_bound_val(SET, d, corner.dim_min_val(d)).upper_bound_val(
                SET, d, corner.dim_max_val(d)
            )
        if len(boxes) < _MOST_STATEMENTS and not box.is_empty():
            boxes[statement] = box
    order = [s for s in nest.statements if s in boxes]
    arrows = []
    for each in (d for d in nest.dependences if d.source in boxes and d.sink in boxes):
        pairs = chosen.fix(
            each.relation.intersect_domain(boxes[each.source]).intersect_range(boxes[each.sink]).wrap()
        )
        for pair in listed(pairs):
            source = order.index(each.source), shown(each.source, pair[:depth])[hidden:]
            sink = order.index(each.sink), shown(each.sink, pair[depth:])[hidden:]
            arrows.append(Arrow(source, sink, each.kind == "flow"))
    points = [
        (f"line {s.span.line}" if s.span else s.name, [shown(s, p)[hidden:] for p in listed(boxes[s])])
        for s in order
    ]
    fixed = [
        f"{name} = {value}"
        for name, value in zip(names[:hidden], shown(main, listed(corner)[0]), strict=False)
    ]
    caption = ", ".join(filter(None, [chosen.label, *fixed, "the first few" * cut]))
    return DomainView(tuple(names[hidden:]), points, arrows, caption)

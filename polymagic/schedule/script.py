"""Applies a user's steps to a model, one at a time, and checks each."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from collections.abc import Sequence as Seq
from dataclasses import replace
from typing import Any

from polymagic.errors import ScheduleError
from polymagic.ir import nodes as ir
from polymagic.ir.traverse import mentioned, statements
from polymagic.schedule import legality, order, schedules
from polymagic.schedule.gather import gathered
from polymagic.schedule.source import as_written
from polymagic.schedule.steps import Step, suggestion
from polymagic.schedule.tree import Band, OneThread, Row, Sequence, Tree, Wish
from polymagic.scop.budget import GaveUp, budget
from polymagic.scop.model import Scop
from polymagic.scop.regions import Model, Region, Requests
from polymagic.scop.verdicts import verdicts

_BUDGET = 1_000_000
_WISHES = {"block": "threads", "per_thread": "points", "bind": "axis"}


def labels(function: ir.Function) -> dict[ir.SourceLoop, str]:
    """Each loop's name in a schedule: `i`, or `i.2` for the second of several. Inlined copies share one."""
    loops = [s.source for s in statements(function.body) if isinstance(s, ir.While) and not s.source.hidden]
    places = sorted(
        dict.fromkeys((loop.name, loop.span, loop.origin) for loop in loops),
        key=lambda place: (place[1].line, place[1].column),
    )
    totals, seen, found = Counter(name for name, *_ in places), Counter[str](), {}
    for place in places:
        seen[name := place[0]] += 1
        found[place] = f"{name}.{seen[name]}" if totals[name] > 1 else name
    return {loop: found[loop.name, loop.span, loop.origin] for loop in loops}


def _named(function: ir.Function, names: Seq[str]) -> frozenset[ir.SourceLoop]:
    return frozenset(loop for loop, label in labels(function).items() if label in names or loop.name in names)


def requests(function: ir.Function, steps: Seq[Step]) -> Requests:
    """What the model itself must know of some steps."""
    claimed = [name for step in steps if step.verb == "assume_parallel" for name in step.names]
    fused = (_named(function, [n.replace("_tile", "") for n in s.names]) for s in steps if s.verb == "fuse")
    return Requests(_named(function, claimed), tuple(fused))


class Script:
    """A region whose loops some step rearranges keeps that order. The others are scheduled as ever.

    `staging` says for some arrays, by name, whether kernels copy them to shared memory. The `placed` loops
    must end up on a grid.
    """

    def __init__(self, model: Model, steps: Seq[Step]) -> None:
        self._model, self._labels = model, labels(model.function)
        self.plain, self.staging = False, dict[str, bool]()
        self.placed: list[tuple[Step, str, set[ir.SourceLoop | None]]] = []
        self._orders = {
            region: order.written(region.scop, self._names)
            for region in model.regions.values()
            if steps and not (region.opened or region.loop.source.processor)
        }
        self._by_hand: set[Scop] = set()
        for step in steps:
            try:
                with budget(_BUDGET, "checking it"):
                    self._apply(step)
            except GaveUp as reason:
                raise ScheduleError(f"`{step}` cannot be applied, because {reason}") from None
        for step, name, _ in self.placed:
            self._check_parallel(step, name)

    def is_by_hand(self, scop: Scop) -> bool:
        return scop in self._by_hand

    def schedules(self, scop: Scop, on_cpu: bool, note: Callable[[str], None]) -> Iterator[Tree]:
        own = next((body for region, body in self._orders.items() if region.scop is scop), ())
        if self.is_by_hand(scop):
            yield gathered(own, scop.dependences, keep_tiles=on_cpu)
            yield OneThread(as_written(scop.statements))
            return
        wishes = {node.row.source: node.row.wish for node in order.nodes_of(own) if node.row.wish != Wish()}
        for tree in schedules(scop, on_cpu, note, fuse=on_cpu or not self.plain):
            yield _wished(tree, wishes) if wishes else tree

    def _names(self, row: Row) -> frozenset[str]:
        return frozenset([row.name, self._labels[row.source]] if row.source in self._labels else ())

    def _mapped(self) -> set[ir.SourceLoop]:
        """The loops that the source puts on a GPU. They need no linear bounds, and take only a claim."""
        heads = tuple(region.loop for region in self._model.regions.values() if region.loop.source.processor)
        return {s.source for s in statements(heads) if isinstance(s, ir.While) and s.source.processor}

    def _having(self, step: Step, name: str) -> list[Region]:
        nodes = {region: list(order.nodes_of(body)) for region, body in self._orders.items()}
        if found := [region for region, each in nodes.items() if any(name in node.names for node in each)]:
            return found
        for loop in _named(self._model.function, [name]):
            mapped = loop in self._mapped()
            why = "the source maps it to the GPU" if mapped else verdicts(self._model)[loop].reason
            raise ScheduleError(f"`{step}` cannot be applied: loop {name} runs as it is written, since {why}")
        known = [
            *self._labels.values(),
            *(n for each in nodes.values() for x in each for n in sorted(x.names)),
        ]
        raise ScheduleError(f"in `{step}`, there is no loop `{name}`{suggestion(name, known)}")

    def _apply(self, step: Step) -> None:
        if step.verb == "plain":
            self.plain = True
        elif step.verb in ("stage", "unstage"):
            arrays = sorted(s.name for s in mentioned(self._model.function.body) if isinstance(s, ir.Array))
            for name in step.names:
                if name not in arrays:
                    raise ScheduleError(f"in `{step}`, there is no array `{name}`{suggestion(name, arrays)}")
                self.staging[name] = step.verb == "stage"
        elif step.verb == "assume_parallel":
            for name in step.names:
                if _named(self._model.function, [name]).isdisjoint(self._mapped()):
                    self._having(step, name)
        else:
            regions = dict.fromkeys(region for name in step.names for region in self._having(step, name))
            if step.verb in _WISHES:
                for name, value in zip(step.names, step.values, strict=True):
                    self._wish(step, name, {_WISHES[step.verb]: value})
            else:
                self._rearrange(step, list(regions))

    def _wish(self, step: Step, name: str, change: dict[str, Any]) -> None:
        sources: set[ir.SourceLoop | None] = set()

        def wished(row: Row) -> Row:
            if row.is_tile:
                raise ScheduleError(f"`{step}` must name the loop within a tile, since a block is a tile")
            sources.add(row.source)
            return replace(row, wish=replace(row.wish, **change))

        self._orders = {region: order.with_row(body, name, wished) for region, body in self._orders.items()}
        self.placed.append((step, name, sources))

    def _check_parallel(self, step: Step, name: str) -> None:
        for region in self._having(step, name):
            body = self._orders[region]
            loops = {node.row.source for node in order.nodes_of(body) if name in node.names}
            reduces = not self.is_by_hand(region.scop) and loops <= region.parallel_loops()
            if not reduces and (found := legality.carried_by(region.scop, body, name)):
                raise legality.refusal(
                    step, region.scop, found, "{later} would run at the same time as {earlier}"
                )

    def _rearrange(self, step: Step, regions: list[Region]) -> None:
        changed = False
        for region in regions:
            scop, before = region.scop, self._orders[region]
            try:
                after = _rearranged(step, before)
            except order.Entangled as error:
                reuse = legality.reuse_of(scop, error.unit)
                hint = f"Keep `{reuse.storage.name}` in an array, with an element for each iteration."
                raise legality.refusal(
                    step, scop, reuse, "{later} would run before {earlier}", hint
                ) from None
            if after is None:
                continue
            if found := legality.broken(scop, after):
                raise legality.refusal(step, scop, found, "{later} would run before {earlier}")
            self._orders[region], changed = after, True
            self._by_hand.add(scop)
        if not changed:
            needs = {
                "interchange": "two loops of which one is inside the other",
                "skew": "the second loop to be around the first",
                "fuse": "loops that stand side by side, with no other loop, call or store between two nests",
            }
            raise ScheduleError(f"`{step}` needs {needs[step.verb]}")


def _rearranged(step: Step, body: order.Body) -> order.Body | None:
    """None if its loops do not stand as the step needs."""
    names = step.names
    match step.verb:
        case "interchange":
            return order.interchange(body, *names) if order.are_nested(body, *names) else None
        case "skew":
            outer = (node for node in order.nodes_of(body) if names[1] in node.names)
            inside = any(names[0] in each.names for node in outer for each in order.nodes_of(node.body))
            return order.skew(body, names[0], names[1], step.values[0]) if inside else None
        case "tile":
            return order.tile(body, dict(zip(names, step.values, strict=True)))
        case "fuse":
            fused = order.fuse(body, names)
            return fused if len(list(order.nodes_of(fused))) < len(list(order.nodes_of(body))) else None
    for k, name in enumerate(names):
        if step.verb == "unroll":
            body = order.with_row(body, name, functools.partial(replace, unroll=step.values[k]))
        else:
            body = (order.reverse if step.verb == "reverse" else order.distribute)(body, name)
    return body


def _wished(tree: Tree, wishes: dict[ir.SourceLoop | None, Wish]) -> Tree:
    match tree:
        case Band(rows, child):
            own = tuple(replace(row, wish=wishes.get(row.source, row.wish)) for row in rows)
            return replace(tree, rows=own, child=_wished(child, wishes))
        case Sequence(parts):
            return Sequence(tuple(_wished(part, wishes) for part in parts))
    return tree

"""The user's schedule for a function: which of its steps are for which nest, and what they make of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from polymagic.errors import ScheduleError
from polymagic.ir import nodes as ir
from polymagic.ir.traverse import mentioned, statements
from polymagic.schedule import isl_input, legality
from polymagic.schedule.catalogue import Target
from polymagic.schedule.steps import SECTION, Step, suggestion
from polymagic.schedule.transformations import Entangled, Inapplicable
from polymagic.schedule.tree import Loop, as_written, loops, spelling
from polymagic.schedule.value import Schedule
from polymagic.scop.budget import GaveUp, budget
from polymagic.scop.named import names_of, nests_of
from polymagic.scop.reductions import shared_by
from polymagic.scop.regions import Model, Region, Requests
from polymagic.scop.verdicts import verdicts

_BUDGET, _MOST_IN_SECTION = 1_000_000, 1000
# The steps that put a loop on a GPU's grid, which takes only parallel ones.
PLACING = "block", "per_thread", "bind"


def labels(function: ir.Function) -> dict[ir.SourceLoop, str]:
    """Each loop's name in a schedule: `i`, or `i.2` for the second of several. Inlined copies share one."""
    found = [s.source for s in statements(function.body) if isinstance(s, ir.While) and not s.source.hidden]
    place_of = {loop: (spelling(loop.name), loop.span, loop.origin) for loop in found}
    places = sorted(dict.fromkeys(place_of.values()), key=lambda place: (place[1].line, place[1].column))
    totals, seen, names = Counter(name for name, *_ in places), Counter[str](), {}
    for place in places:
        seen[name := place[0]] += 1
        names[place] = f"{name}.{seen[name]}" if totals[name] > 1 else name
    return {loop: names[place] for loop, place in place_of.items()}


def _called(known: dict[ir.SourceLoop, str], names: Sequence[str]) -> frozenset[ir.SourceLoop]:
    return frozenset(loop for loop, label in known.items() if label in names or spelling(loop.name) in names)


def requests(function: ir.Function, steps: Sequence[Step]) -> Requests:
    """What the model itself must know of some steps."""
    known, fused, in_section = labels(function) if steps else {}, [], False
    for step in steps:
        in_section |= step.verb == SECTION
        if step.verb == "fuse":
            group = _called(known, [name.replace("_tile", "") for name in step.names])
            # A section is about one nest, which must not draw in the inlined copies of its loops.
            if not in_section or len(group) == len(step.names):
                fused.append(group)
    claimed = [name for step in steps if step.verb == "assume_parallel" for name in step.names]
    return Requests(_called(known, claimed), tuple(fused))


@contextmanager
def _checking(what: object) -> Iterator[None]:
    try:
        with budget(_BUDGET, "checking it"):
            yield
    except GaveUp as reason:
        raise ScheduleError(f"`{what}` cannot be applied, because {reason}") from None


def _check_totals(schedule: Schedule) -> None:
    for step in (each for each in schedule.steps if each.verb == "reduce"):
        for s, (storage, _) in (each for name in schedule.arguments(step) for each in name.references):
            if storage in s.reductions and storage not in shared_by([s], schedule.scop.fast_math):
                raise ScheduleError(f"`{step}` would reorder a floating-point total, which needs fast_math")


class Script:
    """The user's steps for one kind of machine, applied and checked. With no `target`, those for any.

    `given` has what they make of each nest. A nest that has a section of its own is `exact`, and gets no
    other step. `asked` has the steps that the machine heeds.
    """

    def __init__(self, model: Model, steps: Sequence[Step], target: Target | None) -> None:
        self._model, self.target, self.labels = model, target, labels(model.function)
        nests = nests_of(model)
        self.given = {each: Schedule(each.scop, as_written(each.scop, self.labels)) for each in nests}
        self.exact: set[Region] = set()
        self.asked: list[Step] = []
        self._quotes: dict[str, str] = {}
        self.claims = [step for step in steps if step.verb == "assume_parallel"]
        sections = self._sections(steps, nests)
        loose = [each for each in nests if each not in self.exact and not each.loop.source.processor]
        mapped = [each for each in nests if each not in self.exact and each not in loose]
        for step in self.claims:
            for name in step.names:
                if not any(loop.processor for loop in _called(self.labels, [name])):
                    self._require_loop(step, name, [each for each in nests if not each.loop.source.processor])
        with self._quoting():
            for region, own in sections.items():
                for step in own:
                    self._apply(step, [region] if region else mapped if step.verb == "map" else loose)
            for schedule in (each for each in self.given.values() if each.steps):
                with _checking(schedule.steps[-1]):
                    _check_totals(schedule)
                    legality.check(schedule, target)
                    self._check_placing(schedule)

    @contextmanager
    def _quoting(self) -> Iterator[None]:
        """Have a refusal quote an isl map as it was given, and not in the model's counters and parameters."""
        try:
            yield
        except ScheduleError as error:
            for own, given in self._quotes.items():
                error.args = (str(error).replace(own, given),)
            raise

    def _sections(self, steps: Sequence[Step], nests: Sequence[Region]) -> dict[Region | None, list[Step]]:
        """The steps for each nest that has a section, and under None those for the others."""
        sections: dict[Region | None, list[Step]] = {None: []}
        current: list[Step] = sections[None]
        for step in steps:
            if step.verb != SECTION:
                # In an order of the user's own, the CPU takes `per_thread` for a register tile.
                is_register_tile = step.verb == "per_thread" and self.target == "cpu"
                heeded = step.form.target in (None, self.target) or is_register_tile
                if heeded and step not in self.claims and step.verb != "specialize":
                    current.append(step)
                if len(current) > _MOST_IN_SECTION:
                    raise ScheduleError(f"a section may have at most {_MOST_IN_SECTION:,} steps")
            elif step.arguments[0][1] != self.target:
                current = []
            elif 0 < (number := int(step.names[0])) <= len(nests):
                self.exact.add(nests[number - 1])
                current = sections.setdefault(nests[number - 1], [])
            else:
                raise ScheduleError(f"`{step}` names no nest of this function, which has {len(nests)}")
        return sections

    def _apply(self, step: Step, regions: Sequence[Region]) -> None:
        """Apply a step to each of these nests that has any of its names. It must suit one of them."""
        if isl_input.is_named(step):
            return self._apply_named(step, regions)
        if step.form.target in (None, self.target):
            self._require_names(step, regions)
            self.asked.append(step)
        refusal, applied = None, False
        for region in regions:
            before = self.given[region]
            is_elsewhere = step.verb == "map" and self.labels.get(region.loop.source) not in step.names
            if is_elsewhere or (own := self._confined(step, before)) is None:
                continue
            try:
                with _checking(step):
                    self.given[region], applied = before.then(own), True
            except Inapplicable as need:
                refusal = ScheduleError(f"`{step}` needs {need}")
            except Entangled as error:
                raise legality.entanglement(step, region.scop, error.unit) from None
        if refusal and not applied:
            raise refusal

    def _apply_named(self, step: Step, regions: Sequence[Region]) -> None:
        names = names_of(self._model)
        with _checking(step):
            isl_input.require_statements(step, (names[region] for region in regions))
            own = {region: isl_input.for_nest(step, names[region]) for region in regions}
        for region, each in own.items():
            if each:
                self._quotes[str(each)] = str(step)
                self._apply(each, [region])

    def _confined(self, step: Step, schedule: Schedule) -> Step | None:
        """The step with only the names that mean something in this nest, if any do."""
        if not step.form.is_scoped:
            return step
        pairs = zip(step.arguments, schedule.arguments(step), strict=True)
        own = tuple(pair for pair, meaning in pairs if meaning.loops or meaning.references)
        if not own:
            return None
        return step if 1 not in step.form.count else replace(step, arguments=own)

    def _require_names(self, step: Step, regions: Sequence[Region]) -> None:
        present = [s.name for region in regions for s in region.scop.statements]
        for name in (name for name in step.scope if name not in present):
            raise ScheduleError(f"in `{step}`, there is no statement `{name}`{suggestion(name, present)}")
        if step.verb == "map":
            mapped = {s.source for r in regions for s in statements((r.loop,)) if isinstance(s, ir.While)}
            known = [self.labels[loop] for loop in self.labels if loop in mapped and loop.processor]
            for name in (name for name in step.names if name not in known):
                raise ScheduleError(
                    f"`{step}` takes only the loops that the source maps to a GPU, not `{name}`"
                )
        elif step.form.takes == "loops":
            for name in step.names:
                self._require_loop(step, name, regions)
        elif step.form.takes == "storage":
            for name in step.names:
                self._require_storage(step, name, regions)

    def _require_storage(self, step: Step, name: str, regions: Sequence[Region]) -> None:
        k, is_total = step.names.index(name), step.verb == "reduce"
        found = [each for region in regions for each in self.given[region].arguments(step)[k].references]
        what, kind = ("variable", ir.Storage) if is_total else ("array", ir.Array)
        known = sorted(spelling(s.name) for s in mentioned(self._model.function.body) if isinstance(s, kind))
        if not found and name not in known:
            raise ScheduleError(f"in `{step}`, there is no {what} `{name}`{suggestion(name, known)}")
        if not found and not self.exact.isdisjoint(regions):
            raise ScheduleError(f"`{step}` cannot be applied: its section's statements do not use `{name}`")
        if is_total and not any(storage in s.reductions for s, (storage, _) in found):
            raise ScheduleError(f"`{step}` cannot be applied: `{name}` is not the total of a reduction")

    def _require_loop(self, step: Step, name: str, regions: Sequence[Region]) -> None:
        k = step.names.index(name)
        if any(self.given[region].arguments(step)[k].loops for region in regions):
            return
        inside = [loop for region in regions for loop in loops(self.given[region].tree)]
        known = [label for loop in inside for s in loop.statements for label in loop.member.labels[s]]
        if name in known:
            raise ScheduleError(f"in `{step}`, there is no loop `{name}` around those statements")
        for loop in _called(self.labels, [name]):
            if why := self._whereabouts(loop, regions):
                raise ScheduleError(f"`{step}` cannot be applied to loop {name}, since {why}")
            why = "the source maps it to the GPU" if loop.processor else verdicts(self._model)[loop].reason
            raise ScheduleError(f"`{step}` cannot be applied: loop {name} runs as it is written, since {why}")
        raise ScheduleError(
            f"in `{step}`, there is no loop `{name}`{suggestion(name, [*self.labels.values(), *known])}"
        )

    def _whereabouts(self, loop: ir.SourceLoop, regions: Sequence[Region]) -> str:
        """Why a step for these nests does not find a loop that some nest has, or "" if none has it."""
        homes = [r for r in self.given if any(each.source is loop for each in r.scop.domains)]
        if not homes or loop.processor:
            return ""
        if any(home in regions for home in homes):
            return "an earlier step has replaced it"
        if not self.exact.isdisjoint(regions):
            return f"it is in nest {list(self.given).index(homes[0]) + 1}, and this section is for another"
        return "its nest has a section of its own" if homes[0] in self.exact else ""

    def _check_placing(self, schedule: Schedule) -> None:
        """Refuse a step that places a loop on a GPU's grid, unless the loop is parallel."""
        scop, keeps_order = schedule.scop, any(step.form.orders for step in schedule.steps)
        for step in schedule.steps:
            if step.verb not in PLACING or self.target != "gpu":
                continue
            named = {loop for argument in schedule.arguments(step) for loop in argument.loops}
            for node in schedule.root.descendants():
                if not (isinstance(loop := node.tree, Loop) and loop in named):
                    continue
                if loop.member.tiled and not loop.directives.parallel:
                    raise ScheduleError(f"`{step}` must name the loop within a tile, since a block is a tile")
                totals = (
                    shared_by(node.statements, scop.fast_math)
                    if schedule.has("reduce") or not keeps_order
                    else {}
                )
                ordering = (d for d in node.dependences if d.storage not in totals)
                for fault in legality.carried(ordering, loop.member):
                    assert fault.dependence
                    raise legality.refusal(step, scop, fault.dependence, fault.cause)

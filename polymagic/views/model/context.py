"""What a tab is given: the explored program, the user's choices, and what follows from both."""

from __future__ import annotations

import functools

from polymagic.scop.budget import GaveUp
from polymagic.scop.model import Statement, loop_names
from polymagic.views import page
from polymagic.views.model.explored import ExploredProgram
from polymagic.views.model.focus import Focus
from polymagic.views.model.points import Point
from polymagic.views.model.region_plan import RegionPlan, line_of, lines_of, unmapped
from polymagic.views.model.sample import Sample
from polymagic.views.model.state import SCOPES, State
from polymagic.views.model.threads import Kernel, Thread

_MOST_SLIDERS = 6
# Every small size, and then four to each doubling.
_STOPS = [*range(1, 16), *(k << shift for shift in range(2, 14) for k in (4, 5, 6, 7))]


class TabContext:
    """The explored program in one state, with the nest, sample sizes and selection that follow.

    Its members raise `GaveUp`, with the reason, where there is nothing to draw.
    """

    def __init__(self, explored: ExploredProgram, state: State) -> None:
        self.explored, self.state = explored, state

    @property
    def nest(self) -> int:
        if not self.explored.nests:
            raise GaveUp("no loop here is in the polyhedral model")
        return self.explored.main if self.state.nest is None else self.state.nest

    @functools.cached_property
    def leader(self) -> Statement:
        return self.explored.nests[self.nest][1]

    @functools.cached_property
    def region_plan(self) -> RegionPlan:
        return self.explored.region_plan(self.explored.nests[self.nest][0])

    @functools.cached_property
    def sample(self) -> Sample:
        return Sample(self.region_plan.sizes, {**self.region_plan.usual_sizes, **self.state.sizes})

    @functools.cached_property
    def focus(self) -> Focus:
        return Focus(self.region_plan, self.sample, self.state.pick, self.state.scope)

    @functools.cached_property
    def launches(self) -> tuple[list[tuple[Kernel, Point]], bool]:
        return self.region_plan.launches(self.sample)

    @functools.cached_property
    def thread(self) -> Thread:
        """The selected thread, or else a typical one."""
        if self.focus.thread:
            return self.focus.thread
        if not (launches := self.launches[0]):
            running = (
                p for p in self.region_plan.placements if self.sample.decides(p.condition, {}) is not False
            )
            idle = "nothing is launched at these sizes" if self.region_plan.kernels else None
            reason = next(filter(None, map(unmapped, running)), idle)
            raise GaveUp(reason or "these loops have no kernel of their own")
        own = [each for each in launches if self.leader in each[0].spots] or launches
        # A wavefront's first launch is its smallest.
        is_wave = any(member.source is None for member in own[0][0].outer)
        return self.focus.typical_thread(*own[len(own) // 2 if is_wave else 0])

    @property
    def lines(self) -> list[int]:
        """The source lines of the selection."""
        if self.state.line:
            return [self.state.line]
        return sorted(lines_of(self.focus.iteration[0])) if self.state.pick and self.focus.iteration else []

    def sizes_note(self, of_arrays: bool = False) -> str:
        names = self.region_plan.sizes.used if of_arrays else self.region_plan.sizes.bounding
        values = ", ".join(f"{name} = {self.sample.sizes[name]}" for name in names)
        return f"Sample sizes: {values}." if names else ""

    def nest_controls(self) -> list[page.Control]:
        """The controls that choose which nest is drawn, and at what sizes."""
        if not self.explored.nests:
            return []
        names = [f"{', '.join(loop_names(s))} (line {line_of(s)})" for _, s in self.explored.nests]
        controls = [page.menu("nest", "loops", dict(enumerate(names)), self.nest)] if len(names) > 1 else []
        # Besides the loops' bounds, what may move a dependence.
        sizes = self.region_plan.sizes
        names = list(
            dict.fromkeys([*sizes.bounding, *(sizes.used if self.region_plan.scop.dependences else [])])
        )
        for name in names[:_MOST_SLIDERS]:
            usual, value = self.region_plan.usual_sizes[name], self.sample.sizes[name]
            most = min(max(64, 4 * usual), sizes.limits[name][1])
            stops = sorted({usual, value, *(stop for stop in _STOPS if stop <= most)})
            controls.append(page.stepper(f"size:{name}", name, stops, value))
        return controls

    def thread_controls(self) -> list[page.Control]:
        """The controls that choose a launch, and whether a click selects a thread, a warp or a block."""
        (launches, whole), own = self.launches, (self.thread.kernel, self.thread.outer)
        place = launches.index(own) + 1 if own in launches else len(launches)
        shown = f"{place if own in launches else 'later'} of {len(launches)}{'' if whole else '+'}"
        slider = page.slider("launch", "launch", 1, len(launches), place, shown)
        return [
            *([slider] if len(launches) > 1 else []),
            page.switch("scope", "select a", SCOPES, self.state.scope),
        ]

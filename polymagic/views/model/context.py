"""A subject in some state: all that a tab is given."""

from __future__ import annotations

import functools

from polymagic.scop.budget import GaveUp
from polymagic.scop.model import Statement, loop_names
from polymagic.views import page
from polymagic.views.model.explored import Subject
from polymagic.views.model.focus import Focus
from polymagic.views.model.points import Point
from polymagic.views.model.region_plan import Study, line_of, lines_of, unmapped
from polymagic.views.model.sample import Sample
from polymagic.views.model.state import SCOPES, State
from polymagic.views.model.threads import Kernel, Thread

_MOST_SLIDERS = 6
# Every small size, and then four to each doubling.
_STOPS = [*range(1, 16), *(k << shift for shift in range(2, 14) for k in (4, 5, 6, 7))]


class Look:
    """Its members raise `GaveUp`, with the reason, where there is nothing to draw."""

    def __init__(self, subject: Subject, state: State) -> None:
        self.subject, self.state = subject, state

    @property
    def nest(self) -> int:
        if not self.subject.nests:
            raise GaveUp("no loop here is in the polyhedral model")
        return self.subject.main if self.state.nest is None else self.state.nest

    @functools.cached_property
    def leader(self) -> Statement:
        return self.subject.nests[self.nest][1]

    @functools.cached_property
    def study(self) -> Study:
        return self.subject.study(self.subject.nests[self.nest][0])

    @functools.cached_property
    def sample(self) -> Sample:
        return Sample(self.study.sizes, {**self.study.usual_sizes, **self.state.sizes})

    @functools.cached_property
    def focus(self) -> Focus:
        return Focus(self.study, self.sample, self.state.pick, self.state.scope)

    @functools.cached_property
    def launches(self) -> tuple[list[tuple[Kernel, Point]], bool]:
        return self.study.launches(self.sample)

    @functools.cached_property
    def thread(self) -> Thread:
        """The selected one, or else one that is typical."""
        if self.focus.thread:
            return self.focus.thread
        if not self.study.kernels:
            reasons = filter(None, map(unmapped, self.study.placements))
            raise GaveUp(next(reasons, "these loops have no kernel of their own"))
        launches = self.launches[0]
        if not launches:
            raise GaveUp("nothing is launched at these sizes")
        own = [each for each in launches if self.leader in each[0].spots] or launches
        is_wave = any(row.source is None for row in own[0][0].outer)  # whose first launch is its smallest
        return self.focus.typical_thread(*own[len(own) // 2 * is_wave])

    @property
    def lines(self) -> list[int]:
        """The selection's, in the source."""
        if self.state.line:
            return [self.state.line]
        return sorted(lines_of(self.focus.iteration[0])) if self.state.pick and self.focus.iteration else []

    def sizes_note(self, of_arrays: bool = False) -> str:
        names = self.study.sizes.used if of_arrays else self.study.sizes.bounding
        return f"Sample sizes: {', '.join(f'{name} = {self.sample.sizes[name]}' for name in names)}." * bool(
            names
        )

    def nest_controls(self) -> list[page.Control]:
        """Which nest is drawn, and at what sizes."""
        if not self.subject.nests:
            return []
        names = [f"{', '.join(loop_names(s))} (line {line_of(s)})" for _, s in self.subject.nests]
        controls = [page.menu("nest", "loops", dict(enumerate(names)), self.nest)] * (len(names) > 1)
        # Besides the loops' bounds, what may move a dependence.
        sizes = self.study.sizes
        names = list(dict.fromkeys([*sizes.bounding, *sizes.used * bool(self.study.scop.dependences)]))
        for name in names[:_MOST_SLIDERS]:
            usual, value = self.study.usual_sizes[name], self.sample.sizes[name]
            most = min(max(64, 4 * usual), sizes.limits[name][1])
            stops = sorted({usual, value, *(stop for stop in _STOPS if stop <= most)})
            controls.append(page.stepper(f"size:{name}", name, stops, value))
        return controls

    def thread_controls(self) -> list[page.Control]:
        """Which launch is drawn, and how much of it a selected thread stands for."""
        (launches, whole), own = self.launches, (self.thread.kernel, self.thread.outer)
        place = launches.index(own) + 1 if own in launches else len(launches)
        shown = f"{place if own in launches else 'later'} of {len(launches)}{'+' * (not whole)}"
        slider = page.slider("launch", "launch", 1, len(launches), place, shown)
        return [*[slider] * (len(launches) > 1), page.switch("scope", "select a", SCOPES, self.state.scope)]

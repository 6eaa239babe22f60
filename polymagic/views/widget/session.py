"""An explorer without its widget: the state, the changes that controls make to it, and the page for it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from polymagic.codegen.llvm.backend import COMPILING
from polymagic.errors import ScheduleError, Violation
from polymagic.options import STAGES
from polymagic.scop.budget import GaveUp, budget
from polymagic.scop.model import Statement
from polymagic.views import page
from polymagic.views.draw.window import Window
from polymagic.views.model.context import Look
from polymagic.views.model.explored import Subject
from polymagic.views.model.focus import Focus, Iteration
from polymagic.views.model.points import least
from polymagic.views.model.reasons import explained, nest_of, statements_at
from polymagic.views.model.region_plan import line_of
from polymagic.views.model.state import SCOPES, Pair, Pick, State
from polymagic.views.model.threads import Thread
from polymagic.views.tabs import TABS

_BUDGET = 3_000_000
_WORDS = {
    "tab": TABS,
    "scope": SCOPES,
    "order": ("source", "scheduled"),
    "stage": STAGES,
    "plot": ("bars", "breakdown", "roofline", "search"),
}
_LARGEST_SIZE = 1 << 36


class Session:
    def __init__(self, subject: Subject, state: State) -> None:
        self.subject, self.state = subject, state
        self._look = Look(subject, state)
        self._before_refusal: tuple[Subject, State] | None = None

    @property
    def look(self) -> Look:
        if self._look.subject is not self.subject or self._look.state is not self.state:
            self._look = Look(self.subject, self.state)
        return self._look

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Budgets do not nest, so the stages that have their own are built first."""
        with COMPILING:
            _ = self.subject.plan
            try:
                with budget(_BUDGET, "drawing"):
                    yield
            except OverflowError:
                raise GaveUp("its numbers are too large") from None

    def parts(self, tab: str) -> list[page.Part]:
        """As much of a tab as can be drawn, and then why the rest cannot."""
        parts: list[page.Part] = []
        try:
            with self._working():
                for part in TABS[tab](self.look):
                    parts.append(part)
        except GaveUp as reason:
            parts.append(page.note(f"There is no picture, because {reason}."))
        return parts

    def page(self) -> dict[str, Any]:
        selection = self.describe(self.state.pick)
        if selection and (pair := self.state.pair):
            ends = (self.look.focus.iteration_at(at) for at in (pair.source, pair.sink))
            selection.insert(0, ["dependence", " → ".join(self.look.focus.name(*end) for end in ends if end)])
        selection = selection or [["line", str(self.state.line)]] * bool(self.state.line)
        return {
            "tabs": list(TABS),
            "tab": self.state.tab,
            "parts": self.parts(self.state.tab),
            "selection": selection,
        }

    def describe(self, pick: Pick | None) -> list[list[str]]:
        with suppress(GaveUp), self._working():
            if pick:
                look = self.look
                focus = (
                    look.focus if pick == self.state.pick else Focus(look.study, look.sample, pick, "thread")
                )
                return [*map(list, focus.describe())]
        return []

    def change(self, changes: Mapping[str, Any]) -> None:
        """What a control or a caller asks for. Nothing comes of a change to a picture that is not there."""
        for key, value in changes.items():
            if key in ("schedule", "step", "undo", "reset"):
                self._reschedule(key, value)
            elif key == "measure":  # outside the compiler's lock, which a call's own thread may need
                self.subject.bench.measure(self.subject.schedule)
            else:
                with suppress(GaveUp), self._working():
                    self._change(key, value)

    def _set(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)

    def _change(self, key: str, value: Any) -> None:
        kind, _, name = key.partition(":")
        match kind:
            case _ if kind in _WORDS:
                if value not in _WORDS[kind]:
                    raise ValueError(f"{kind} must be one of {', '.join(_WORDS[kind])}, not {value!r}")
                self._set(**{kind: value})
            case "turn":
                self._set(turn=int(value))
            case "nest":
                if value not in range(len(self.subject.nests)):
                    raise ValueError(f"nest must be below {len(self.subject.nests)}, not {value!r}")
                self._show_nest(value)
            case "sizes" | "corner" if not name:
                for each, number in value.items():
                    self._change(f"{kind.removesuffix('s')}:{each}", number)
            case "size":
                if name not in self.look.sample.sizes or abs(value) > _LARGEST_SIZE:
                    raise ValueError(
                        f"the sizes are {', '.join(self.look.sample.sizes) or 'fixed'}, and at most 2**36"
                    )
                self._set(sizes={**self.state.sizes, name: int(value)})
            case "corner":
                self._set(corner={**self.state.corner, name: int(value)})
            case "axes":
                names = Window(self.look).names
                if (
                    not set(value) <= set(names)
                    or len(set(value)) != len(value)
                    or len(value) not in (1, 2, 3)
                ):
                    raise ValueError(f"axes must be up to three of {', '.join(names)}, not {value!r}")
                self._set(axes=tuple(value))
            case "down" | "depth" | "across":
                self._set(axes=_with_axis(Window(self.look).axes, kind, value))
            case "pick":
                self._pick(value and Pick(value["kind"], tuple(map(int, value["at"]))))
            case "launch":
                self._launch(int(value))
            case "line":
                self._line(int(value))
            case "reason":
                self._reason(*value)
            case _:
                raise TypeError(f"the explorer has no setting `{key}`")

    def _show_nest(self, number: int) -> None:
        """A selection means nothing in another region."""
        if number != (before := self.look.nest):
            same = self.subject.nests[number][0] is self.subject.nests[before][0]
            self._set(
                nest=number, axes=(), corner={}, **({} if same else {"pick": None, "pair": None, "sizes": {}})
            )

    def _pick(self, pick: Pick | None) -> None:
        """The window moves to the selection, unless some of that is in sight."""
        self._set(pick=pick, pair=None, line=None)
        if not (pick and (focus := self.look.focus).kind):
            return self._set(pick=None)
        if focus.iteration:
            window = Window(self.look)
            if focus.kind == "iteration" or not any(
                focus.lit(f.statement, f.at).any() for f in window.families
            ):
                self._reveal([focus.iteration])

    def _reveal(self, iterations: Sequence[Iteration]) -> None:
        number = nest_of(self.subject, *(statement for statement, _ in iterations))
        drawn = {family.statement for family in Window(self.look).families}
        if number is not None and not drawn >= {statement for statement, _ in iterations}:
            self._show_nest(number)
        self._set(corner=Window(self.look).corner_for(iterations))

    def _enter(self, *statements: Statement) -> bool:
        """Go to the nest that draws some statements, if there is one."""
        if (number := nest_of(self.subject, *statements)) is not None:
            self._show_nest(number)
        return number is not None

    def _at(self, statement: Statement, point: Sequence[int]) -> tuple[int, ...]:
        return self.look.study.scop.statements.index(statement), *point

    def _launch(self, number: int) -> None:
        """The same thread of another launch, if it has work there."""
        look, launches = self.look, self.look.launches[0]
        if not 1 <= number <= len(launches):
            raise ValueError(f"launch must be from 1 to {len(launches)}, not {number}")
        kernel, outer = launches[number - 1]
        same = Pick("thread", look.focus.at(Thread(kernel, outer, look.thread.block, look.thread.number)))
        works = look.focus.thread and Focus(look.study, look.sample, same, "thread").iteration
        self._pick(same if works else Pick("thread", look.focus.at(look.focus.typical_thread(kernel, outer))))

    def _line(self, line: int) -> None:
        for statement in statements_at(self.subject, line):
            if (
                self._enter(statement)
                and (point := least(self.look.sample.fix(statement.domain))) is not None
            ):
                self._pick(Pick("iteration", self._at(statement, point)))
                break
        else:
            self._pick(None)
        self._set(line=line)

    def _reason(self, name: str, line: int) -> None:
        _, dependence = explained(self.subject)[name, line]
        source, sink = dependence.source, dependence.sink
        if not self._enter(source, sink):
            return
        names = list(self.look.sample.sizes)
        others = (
            {n: size + k * spread for k, n in enumerate(names)}
            for size, spread in ((8, 0), (8, 1), (2, 0), (64, 3), (1, 0), (0, 0), (1024, -1))
        )
        before = self.state.sizes
        for sizes in (before, *others):
            self._set(sizes=sizes)
            if (pair := least(self.look.sample.fix(dependence.relation).wrap().flatten())) is not None:
                depth = len(source.loops)
                return self._pair((source, pair[:depth]), (sink, pair[depth:]), illegal=False)
        self._set(sizes=before)

    def _pair(self, source: Iteration, sink: Iteration, illegal: bool) -> None:
        ends = self._at(*source), self._at(*sink)
        self._set(pick=Pick("iteration", ends[1]), pair=Pair(*ends, illegal), line=None, order="source")
        self._reveal([source, sink])
        if None in map(Window(self.look).number, ends):
            self._set(axes=())
            self._reveal([source, sink])

    def _reschedule(self, key: str, value: Any) -> None:
        """Undoing a step that was refused only takes away the refusal."""
        if refused := self._before_refusal:
            self.subject, self.state = refused[0], replace(refused[1], tab=self.state.tab)
            self._before_refusal = None
        current, history = self.subject.schedule, self.state.history
        if key == "undo":
            text, history = (current, history) if refused or not history else (history[-1], history[:-1])
        else:
            text, history = (
                {"schedule": value, "step": f"{current}; {value}", "reset": ""}[key],
                (*history, current),
            )
        other = self.subject
        try:
            if (other := self.subject.scheduled(text)).schedule == current:
                return
            other.stages.gpu()
        except ScheduleError as error:
            return self._refuse(error, other)
        self._take(other)
        self._set(history=history, order="scheduled" if other.schedule else "source")

    def _take(self, other: Subject) -> None:
        """Threads are numbered anew under another schedule, and statements if the regions change."""
        if other.outline != self.subject.outline:
            self._set(nest=None, axes=(), corner={}, pick=None)
        elif self.subject.nests:
            self._set(nest=self.look.nest)
        pick = self.state.pick
        self._set(pick=None if pick and pick.kind == "thread" else pick, pair=None)
        self.subject = other

    def _refuse(self, error: ScheduleError, refused: Subject) -> None:
        self._before_refusal = self.subject, self.state
        self._set(refusal=str(error))
        if error.violation:
            with suppress(GaveUp, ScheduleError):
                if refused.outline != self.subject.outline:
                    (other := self.subject.modelled_as(refused)).stages.gpu()
                    self._take(other)
                with self._working():
                    self._violation(error.violation)

    def _violation(self, violation: Violation) -> None:
        """Statements' names come again in each region, so their lines tell which is meant."""
        for region in sorted(self.subject.stages.model().regions.values(), key=lambda region: region.opened):
            named = {(s.name, line_of(s), len(s.loops)): s for s in region.scop.statements}
            ends = violation.source, violation.sink
            source, sink = (named.get((end.statement, end.line, len(end.point))) for end in ends)
            if source and sink and self._enter(source, sink):
                self._set(sizes={**self.state.sizes, **self.look.study.sizes.giving(violation.sizes)})
                return self._pair((source, ends[0].point), (sink, ends[1].point), illegal=True)


def _with_axis(axes: Sequence[str], role: str, name: str) -> tuple[str, ...]:
    """A loop that is drawn already changes places with the one that had the role."""
    roles = {"down": axes[0], "depth": axes[1] if len(axes) == 3 else "", "across": axes[-1]}
    changed = {each: roles[role] if name and own == name else own for each, own in roles.items()} | {
        role: name
    }
    return (
        tuple(dict.fromkeys(filter(None, changed.values())))
        if changed["down"] and changed["across"]
        else tuple(axes)
    )

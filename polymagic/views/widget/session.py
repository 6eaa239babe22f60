"""An explorer without its widget: the state, the changes that controls make to it, and the page for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from polymagic.codegen.llvm.backend import COMPILING
from polymagic.errors import ScheduleError, Violation
from polymagic.options import STAGES
from polymagic.report.changes import makers
from polymagic.scop.budget import GaveUp, budget
from polymagic.scop.model import Statement, loop_names
from polymagic.views import page
from polymagic.views.draw.window import Window
from polymagic.views.model.context import TabContext
from polymagic.views.model.editing import MACHINES, with_steps, written_out
from polymagic.views.model.explored import ExploredProgram
from polymagic.views.model.focus import Focus, Iteration
from polymagic.views.model.points import least
from polymagic.views.model.reasons import nest_of, statements_at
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
    "machine": MACHINES,
    "plot": ("bars", "breakdown", "roofline", "search"),
}
_LARGEST_SIZE = 1 << 36


class Session:
    def __init__(self, explored: ExploredProgram, state: State) -> None:
        self.explored, self.state = explored, state
        self._context = TabContext(explored, state)
        self._before_refusal: tuple[ExploredProgram, State] | None = None

    @property
    def context(self) -> TabContext:
        if self._context.explored is not self.explored or self._context.state is not self.state:
            self._context = TabContext(self.explored, self.state)
        return self._context

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Hold the compiler's lock, and a budget of isl operations for drawing.

        Budgets do not nest, so the stages that have their own are built first.
        """
        with COMPILING:
            _ = self.explored.plan
            with suppress(ScheduleError):  # which the listing of that machine's steps will tell
                self.explored.pipeline.mapped(self.state.machine)
                if self.state.stage == "changes":
                    self.explored.pipeline.mapped("serial")
            try:
                with budget(_BUDGET, "drawing"):
                    yield
            except OverflowError:
                raise GaveUp("its numbers are too large") from None

    def parts(self, tab: str) -> list[page.Part]:
        """The parts of a tab, as far as they can be drawn, and then a note on why the rest cannot."""
        parts: list[page.Part] = []
        try:
            with self._working():
                for part in TABS[tab](self.context):
                    parts.append(part)
        except GaveUp as reason:
            parts.append(page.note(f"There is no picture, because {reason}."))
        return parts

    def page(self) -> dict[str, Any]:
        selection = self.describe(self.state.pick)
        if selection and (pair := self.state.pair):
            ends = (self.context.focus.iteration_at(at) for at in (pair.source, pair.sink))
            selection.insert(
                0, ["dependence", " → ".join(self.context.focus.name(*end) for end in ends if end)]
            )
        selection = selection or ([["line", str(self.state.line)]] if self.state.line else [])
        return {
            "tabs": list(TABS),
            "tab": self.state.tab,
            "parts": self.parts(self.state.tab),
            "selection": selection,
        }

    def describe(self, pick: Pick | None) -> list[list[str]]:
        with suppress(GaveUp), self._working():
            if pick:
                context = self.context
                focus = (
                    context.focus
                    if pick == self.state.pick
                    else Focus(context.region_plan, context.sample, pick, "thread")
                )
                return [*map(list, focus.describe())]
        return []

    def change(self, changes: Mapping[str, Any], report: Callable[[str], object] = lambda text: None) -> None:
        """Apply the changes that a control or a caller asks for.

        Nothing comes of a change to a picture that is not there. A measurement `report`s its progress.
        """
        for key, value in changes.items():
            if key in ("schedule", "step", "edit", "undo", "reset"):
                self._reschedule(key, value)
            elif key == "measure":  # outside the compiler's lock, which a call's own thread may need
                # Until the schedule is edited here it is the program's, which tuning may have changed.
                self.explored.timer.measure(self.explored.schedule if self.state.history else None, report)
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
            case "maker":
                if value not in (known := makers(self.explored.pipeline)):
                    raise ValueError(f"maker must be one of {', '.join(known)}, not {value!r}")
                self._set(maker=value)
            case "turn":
                self._set(turn=int(value))
            case "nest":
                if value not in range(len(self.explored.nests)):
                    raise ValueError(f"nest must be below {len(self.explored.nests)}, not {value!r}")
                self._show_nest(value)
            case "sizes" | "corner" if not name:
                for each, number in value.items():
                    self._change(f"{kind.removesuffix('s')}:{each}", number)
            case "size":
                if name not in self.context.sample.sizes or abs(value) > _LARGEST_SIZE:
                    raise ValueError(
                        f"the sizes are {', '.join(self.context.sample.sizes) or 'fixed'}, and at most 2**36"
                    )
                self._set(sizes={**self.state.sizes, name: int(value)})
            case "corner":
                self._set(corner={**self.state.corner, name: int(value)})
            case "axes":
                names = Window(self.context).names
                if (
                    not set(value) <= set(names)
                    or len(set(value)) != len(value)
                    or len(value) not in (1, 2, 3)
                ):
                    raise ValueError(f"axes must be up to three of {', '.join(names)}, not {value!r}")
                self._set(axes=tuple(value))
            case "down" | "depth" | "across":
                self._set(axes=_with_axis(Window(self.context).axes, kind, value))
            case "pick":
                self._pick(value and Pick(value["kind"], tuple(map(int, value["at"]))))
            case "launch":
                self._launch(int(value))
            case "line":
                self._line(int(value))
            case "reason":
                if example := self.explored.plan.loops[value].example:
                    self._show_pair(example, illegal=False)
            case _:
                raise TypeError(f"the explorer has no setting `{key}`")

    def _show_nest(self, number: int) -> None:
        """Switch to a nest, and drop the selection if that is in another region."""
        if number != (before := self.context.nest):
            same = self.explored.nests[number][0] is self.explored.nests[before][0]
            self._set(
                nest=number, axes=(), corner={}, **({} if same else {"pick": None, "pair": None, "sizes": {}})
            )

    def _pick(self, pick: Pick | None) -> None:
        """Select something, and move the window to it unless some of it is in sight."""
        self._set(pick=pick, pair=None, line=None)
        if not (pick and (focus := self.context.focus).kind):
            return self._set(pick=None)
        if focus.iteration:
            window = Window(self.context)
            if focus.kind == "iteration" or not any(
                focus.lit(f.statement, f.at).any() for f in window.families
            ):
                self._reveal([focus.iteration])

    def _reveal(self, iterations: Sequence[Iteration]) -> None:
        number = nest_of(self.explored, *(statement for statement, _ in iterations))
        drawn = {family.statement for family in Window(self.context).families}
        if number is not None and not drawn >= {statement for statement, _ in iterations}:
            self._show_nest(number)
        self._set(corner=Window(self.context).corner_for(iterations))

    def _enter(self, *statements: Statement) -> bool:
        """Go to the nest that draws some statements, if there is one."""
        if (number := nest_of(self.explored, *statements)) is not None:
            self._show_nest(number)
        return number is not None

    def _at(self, statement: Statement, point: Sequence[int]) -> tuple[int, ...]:
        return self.context.region_plan.scop.statements.index(statement), *point

    def _launch(self, number: int) -> None:
        """Select the same thread in another launch, or a typical one if it has no work there."""
        context, launches = self.context, self.context.launches[0]
        if not 1 <= number <= len(launches):
            raise ValueError(f"launch must be from 1 to {len(launches)}, not {number}")
        kernel, outer = launches[number - 1]
        same = Pick(
            "thread", context.focus.at(Thread(kernel, outer, context.thread.block, context.thread.number))
        )
        works = context.focus.thread and Focus(context.region_plan, context.sample, same, "thread").iteration
        self._pick(
            same if works else Pick("thread", context.focus.at(context.focus.typical_thread(kernel, outer)))
        )

    def _line(self, line: int) -> None:
        for statement in statements_at(self.explored, line):
            if (
                self._enter(statement)
                and (point := least(self.context.sample.fix(statement.domain))) is not None
            ):
                self._pick(Pick("iteration", self._at(statement, point)))
                break
        else:
            self._pick(None)
        self._set(line=line)

    def _pair(self, source: Iteration, sink: Iteration, illegal: bool) -> None:
        ends = self._at(*source), self._at(*sink)
        self._set(pick=Pick("iteration", ends[1]), pair=Pair(*ends, illegal), line=None, order="source")
        self._reveal([source, sink])
        # A window with fewer axes is longer, so the last try has only the loops in which the two differ.
        first, second = (dict(zip(loop_names(s), point, strict=True)) for s, point in (source, sink))
        names = Window(self.context).names
        apart = [name for name in names if name in first and name in second and first[name] != second[name]]
        for axes in ((), *([tuple(apart)] if 0 < len(apart) <= 3 else [])):
            if None in map(Window(self.context).number, ends):
                self._set(axes=axes)
                self._reveal([source, sink])

    def _reschedule(self, key: str, value: Any) -> None:
        """Set, extend, write out, undo or clear the schedule.

        Undoing a step that was refused only takes away the refusal. A step extends the text in the field,
        even if that was refused.
        """
        typed = value if key == "schedule" else self.state.refused_text if key == "step" else None
        if refused := self._before_refusal:
            self.explored = refused[0]
            self.state = replace(refused[1], tab=self.state.tab, machine=self.state.machine)
            self._before_refusal = None
        other, history = self.explored, self.state.history
        if key == "undo" and (refused or not history):
            return
        try:
            with COMPILING:
                other = self.explored.scheduled(self._text_after(key, value, typed))
                if other.text == self.explored.text:
                    return
                other.check()
        except ScheduleError as error:
            return self._refuse(error, other, typed)
        self._set(history=history[:-1] if key == "undo" else (*history, self.explored.text))
        self._take(other)
        self._set(order="scheduled" if other.schedule else "source")

    def _text_after(self, key: str, value: Any, typed: str | None) -> str:
        pipeline, machine = self.explored.pipeline, self.state.machine
        match key:
            case "schedule":
                return typed or ""
            case "step":
                return with_steps(pipeline, self.explored.text if typed is None else typed, value, machine)
            case "edit":
                return written_out(pipeline, machine)
            case "undo":
                return self.state.history[-1]
        return ""

    def _take(self, other: ExploredProgram) -> None:
        """Switch to the program under another schedule, and drop what no longer applies of the selection.

        Threads are numbered anew under another schedule, and statements if the regions change.
        """
        if other.outline != self.explored.outline:
            self._set(nest=None, axes=(), corner={}, pick=None)
        elif self.explored.nests:
            self._set(nest=self.context.nest)
        pick = self.state.pick
        self._set(pick=None if pick and pick.kind == "thread" else pick, pair=None)
        self.explored = other

    def _refuse(self, error: ScheduleError, refused: ExploredProgram, typed: str | None) -> None:
        self._before_refusal = self.explored, self.state
        self._set(refusal=str(error), refused_text=typed)
        if error.violation:
            with suppress(GaveUp, ScheduleError):
                if refused.outline != self.explored.outline:
                    (other := self.explored.modelled_as(refused)).pipeline.gpu()
                    self._take(other)
                with self._working():
                    self._show_pair(error.violation, illegal=True)

    def _show_pair(self, violation: Violation, illegal: bool) -> None:
        """Select the pair of iterations that a loop's reason names, or that makes a schedule `illegal`.

        Statements' names come again in each region, so their lines tell which is meant.
        """
        for region in sorted(
            self.explored.pipeline.model().regions.values(), key=lambda region: region.opened
        ):
            named = {(s.name, line_of(s), len(s.loops)): s for s in region.scop.statements}
            ends = violation.source, violation.sink
            source, sink = (named.get((end.statement, end.line, len(end.point))) for end in ends)
            if source and sink and self._enter(source, sink):
                self._set(
                    sizes={**self.state.sizes, **self.context.region_plan.sizes.giving(violation.sizes)}
                )
                return self._pair((source, ends[0].point), (sink, ends[1].point), illegal)


def _with_axis(axes: Sequence[str], role: str, name: str) -> tuple[str, ...]:
    """The axes after giving a role to a loop.

    A loop that is drawn already changes places with the one that had the role.
    """
    roles = {"down": axes[0], "depth": axes[1] if len(axes) == 3 else "", "across": axes[-1]}
    changed = {each: roles[role] if name and own == name else own for each, own in roles.items()} | {
        role: name
    }
    return (
        tuple(dict.fromkeys(filter(None, changed.values())))
        if changed["down"] and changed["across"]
        else tuple(axes)
    )

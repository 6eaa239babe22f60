"""The text of a schedule: steps such as `tile(i=32, j=32)`, on lines of their own or joined by semicolons."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from polymagic.errors import ScheduleError
from polymagic.schedule.catalogue import FORMS, LOOP, Form

# The most steps before the first section, and the most characters of a map.
MOST_STEPS, _LONGEST_MAP = 64, 20_000
SECTION = "nest"
_NAME, _NUMBER = r"[^\s,;()={}:]+", r"[+-]?[0-9]{1,9}"
_FACTORS = range(-(1 << 20), (1 << 20) + 1)
# A step runs up to a semicolon, a colon or the end of a line, unless that is within a map or within a list.
_STEP = re.compile(r"(?:\{[^{}]*\}|[,(=]\s*|\s*(?=[),=])\s|[^;:\n])+:?")
_PARTS = re.compile(
    r"(?P<verb>[^(]*?)\s*(?:\((?P<inside>.*)\))?(?:\s*\bin\s+(?P<scope>[S\d,\s]+))?", re.DOTALL
)
Value = int | str | None


@dataclass(frozen=True)
class Step:
    """One step: its names with their values, and the statements that it is confined to, if any.

    The step `SECTION` is a heading. Its one name is the number of a nest, whose value is a target.
    """

    verb: str
    arguments: tuple[tuple[str, Value], ...] = ()
    scope: tuple[str, ...] = ()
    why: str = field(default="", compare=False)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.arguments)

    @property
    def form(self) -> Form:
        return FORMS[self.verb]

    def __str__(self) -> str:
        if self.verb == SECTION:
            return "nest {} on {}:".format(*self.arguments[0])
        link = ", " if self.verb == "skew" else "="
        inside = ", ".join(
            name if value is None else f"{name}{link}{value}" for name, value in self.arguments
        )
        call = f"{self.verb}({inside})" if inside else self.verb
        return f"{call} in {', '.join(self.scope)}" if self.scope else call


def text(steps: Iterable[Step]) -> str:
    """The steps on one line."""
    return "; ".join(map(str, steps)).replace(":; ", ": ")


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a word that is none of the known ones."""
    known = list(dict.fromkeys(known))
    if close := difflib.get_close_matches(word, known, 1):
        return f"; did you mean `{close[0]}`?"
    return f"; the choices are {', '.join(known)}" if known else ""


def parse(schedule: str | None) -> tuple[Step, ...]:
    """The steps and the section headings of a schedule's text, in which `#` starts a comment."""
    written = (schedule or "").removeprefix("\N{BYTE ORDER MARK}")
    lines = (" ".join(line.partition("#")[0].split()) for line in written.splitlines())
    found = (part.strip() for part in _STEP.findall("\n".join(filter(None, lines))))
    steps = tuple(
        _section(part) if re.match(rf"{SECTION}\b|.*:$", part) else _step(part) for part in found if part
    )
    if next((k for k, step in enumerate(steps) if step.verb == SECTION), len(steps)) > MOST_STEPS:
        raise ScheduleError(f"a schedule may have at most {MOST_STEPS} steps outside its sections")
    return steps


def _shown(part: str) -> str:
    return " ".join(part.split()) if len(part) <= 80 else f"{part[:77]}..."


def _section(part: str) -> Step:
    if not (found := re.fullmatch(r"nest (\d{1,6}) on (cpu|gpu) ?:", part)):
        raise ScheduleError(f"`{_shown(part)}` should look like `nest 1 on cpu:` or `nest 1 on gpu:`")
    return Step(SECTION, ((str(int(found[1])), found[2]),))


def _advice(part: str) -> str:
    """The end of the message about a malformed step, if it seems to run on into something else."""
    if "//" in part or "/*" in part:
        return ", and a comment starts with `#`"
    return ", with `;` between steps" if FORMS.keys() & set(re.findall(r"\w+", part)[1:]) else ""


def _step(part: str) -> Step:
    shown, verb = _shown(part), re.split(r"[\s(]", part)[0][:80]
    if (form := FORMS.get(verb)) is None:
        raise ScheduleError(f"`{verb or shown}` is not a step{suggestion(verb, FORMS)}")
    wrong = ScheduleError(f"`{shown}` should look like {form.example}{_advice(part)}")
    if not (found := _PARTS.fullmatch(part)) or found["verb"] != verb:
        raise wrong
    inside, scope = (found["inside"] or "").strip(), tuple(re.findall(r"[^,\s]+", found["scope"] or ""))
    if scope and not form.is_scoped:
        raise ScheduleError(f"`{shown}` cannot be confined to some statements with `in`")
    if form.takes == "map":
        if not re.fullmatch(r"(\[[\w\s,']*\]\s*->\s*)?\{[^{}]*\}", inside) or len(inside) > _LONGEST_MAP:
            raise wrong
        return Step(verb, ((" ".join(inside.split()), None),))
    items = inside.removesuffix(",").split(",") if inside else []
    pairs = [
        match for item in items if (match := re.fullmatch(rf"\s*({_NAME})\s*(?:=\s*({_NAME})\s*)?", item))
    ]
    if len(pairs) < len(items) or len(items) not in form.count:
        raise wrong
    if any(not form.values if pair[2] else form.values and form.needs_values for pair in pairs):
        raise wrong
    arguments = [(pair[1], _value(shown, pair[2], form.values) if pair[2] else None) for pair in pairs]
    if verb == "skew" and len(arguments) == 3:
        factor = _value(shown, arguments.pop()[0], _FACTORS)
        arguments[1] = arguments[1][0], None if factor == 1 else factor
    if len(dict(arguments)) < len(arguments):
        raise ScheduleError(f"`{shown}` has the same name twice")
    return Step(verb, tuple(arguments), scope)


def _value(step: str, word: str, allowed: Sequence[int] | Sequence[str]) -> int | str:
    if isinstance(allowed, range):
        if not re.fullmatch(_NUMBER, word) or int(word) not in allowed:
            raise ScheduleError(
                f"in `{step}`, expected a whole number from {allowed[0]:,} to {allowed[-1]:,}"
            )
        return int(word)
    if allowed[0] == LOOP:
        return word
    for choice in allowed:
        if word in (str(choice), f"thread.{choice}"):
            return choice
    raise ScheduleError(f"in `{step}`, expected {', '.join(map(str, allowed[:-1]))} or {allowed[-1]}")

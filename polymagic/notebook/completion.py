"""Tab completion of options, targets, stages and schedules, on the magic's line and in calls to programs.

Names come from the text alone: a cell that is being written seldom compiles, and reading Python would run it.
"""

from __future__ import annotations

import argparse
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any

from polymagic.options import STAGES, TARGETS

_COMMENT = re.compile(r"/\*.*?\*/|(?<!\S)#[^\n]*|(?:^|[;{}])[ \t]*//[^\n]*", re.DOTALL | re.MULTILINE)
_COUNTERS = re.compile(
    r"""\bfor\s*\((?:\w+\s+)*(\w+)\s*=                                  # C
      | \bfor\ +\(?(\w+)[\w, ()]*?\ in\b                                # Python
      | \.(?:for|forall|parallel)\ +(?:unsigned\ +)?\(?((?:%\w+(?:,\ *)?)+)  # MLIR
      | %([\w.]+)\ *=\ *phi\ +i\d                                       # LLVM IR
    """,
    re.VERBOSE,
)
_ARRAY = re.compile(r"\b([A-Za-z_]\w*)\[")
_TOTAL = re.compile(r"\b([A-Za-z_]\w*)\s*(?:[-+*&|^]=|=[^=;\n][^;\n]*?\b\1\b(?!\[))")
# A quote that is not yet closed, with the text so far. Within three quotes, a comment may have a single one.
_OPEN_STRING = r"""(?:"{3}|'{3}|["'](?=[^"']*$))((?:(?!"{3}|'{3})[\s\S])*)$"""
# A semicolon, a heading's colon or the end of a line, unless that is within a map or within a list.
_BETWEEN_STEPS = re.compile(r"(?:[;:]|(?<![,(=])\n)(?![^{}]*\})")


class Matcher:
    """A completer of options, targets, stages and steps, for `IPCompleter.custom_matchers`.

    Where it has matches, Python's own are left out.
    """

    matcher_api_version = 2
    matcher_priority = 100

    def __init__(self, parser: argparse.ArgumentParser, variables: Mapping[str, Any]) -> None:
        self._parser, self._variables = parser, variables
        self.__qualname__ = "polymagic"  # by which IPython tells matchers apart

    def __call__(self, context: Any) -> dict[str, Any]:
        from IPython.core.completer import SimpleCompletion

        lines = context.full_text.split("\n")
        line, above = lines[context.cursor_line][: context.cursor_position], lines[: context.cursor_line]
        if line.lstrip().startswith("%%polyacc ") and not "".join(above).strip():
            choices = self._on_magic_line(line, "\n".join(lines[context.cursor_line + 1 :]))
        else:
            choices = self._in_python("\n".join([*above, line]))
        word = re.split(r"\\n|[^\w.-]", line)[-1]
        found = [SimpleCompletion(each, type="param") for each in choices if each.startswith(word)]
        return {"completions": found, "matched_fragment": word, "suppress": True, "ordered": True}

    def _on_magic_line(self, line: str, body: str) -> Iterable[str]:
        if schedule := re.search(rf"--schedule[ =]+(?:{_OPEN_STRING}|([^\s\"']*)$)", line):
            return _in_schedule(schedule[1] or schedule[2] or "", body)
        *_, before, word = re.split(r"[\s=]+", line)
        actions = {flag: action for action in self._parser._actions for flag in action.option_strings}
        if before in actions and actions[before].nargs != 0:
            return actions[before].choices or ()
        if word.startswith("-"):
            return actions
        from polymagic.frontends import LANGUAGES

        languages = [*LANGUAGES, "isl"]
        return actions if set(line.split()) & set(languages) else [*languages, *actions]

    def _in_python(self, text: str) -> Iterable[str]:
        """Complete within the quotes of an argument of `compile`, `polyacc`, or a program's method."""
        calls = list(re.finditer(r"\b(?:(\w+)\.(?:using|code|compile)|polyacc)\(", text))
        if not calls:
            return ()
        call, arguments = calls[-1], text[calls[-1].end() :]
        owner = self._variables.get(call[1])
        if call[1] not in (None, "polymagic") and not type(owner).__module__.startswith("polymagic."):
            return ()
        if _has_ended(arguments):
            return ()
        if call[0].endswith(".code("):
            return STAGES if re.match(rf"\s*{_OPEN_STRING}", arguments) else ()
        if re.search(rf"\btarget\s*=\s*{_OPEN_STRING}", arguments):
            return TARGETS
        if schedule := re.search(rf"\bschedule\s*=\s*{_OPEN_STRING}", arguments):
            return _in_schedule(schedule[1].replace("\\n", "\n"), getattr(owner, "source", ""))
        return ()


def _has_ended(arguments: str) -> bool:
    """Whether the text after a call's opening bracket has the closing one."""
    return -1 in accumulate(1 if each == "(" else -1 for each in arguments if each in "()")


def _in_schedule(schedule: str, source: str) -> Iterable[str]:
    """What may come at the end of some of a schedule's text."""
    from polymagic.schedule.catalogue import FORMS, LOOP
    from polymagic.schedule.steps import SECTION

    if "#" in schedule.rpartition("\n")[2]:
        return ()
    *earlier, step = _BETWEEN_STEPS.split(re.sub(r"#.*", "", schedule))
    if heading := re.fullmatch(rf"\s*{SECTION} +\d+ +(on +)?\w*", step):
        return ("cpu", "gpu") if heading[1] else ("on",)
    verb, bracket, arguments = step.lstrip().partition("(")
    if not bracket:
        return () if " " in verb else [*FORMS, SECTION]
    if not (form := FORMS.get(verb.strip())) or _has_ended(arguments):
        return ()
    code = _COMMENT.sub("", source)
    if "=" in arguments.split(",")[-1] and LOOP not in form.values[:1]:
        return () if isinstance(form.values, range) else [str(value) for value in form.values]
    if form.takes == "storage":
        return dict.fromkeys([*_ARRAY.findall(code), *(_TOTAL.findall(code) if verb == "reduce" else ())])
    if form.takes == "loops":
        return dict.fromkeys([*_loop_names(code), *(name for each in earlier for name in _made_by(each))])
    return ()


def _made_by(step: str) -> list[str]:
    """The names of the loops that a step adds."""
    verb, _, arguments = step.strip().partition("(")
    names = re.findall(r"(?:^|,)\s*([\w.]+)", arguments.partition(")")[0])
    match verb:
        case "tile":
            return [f"{name}_tile" for name in names]
        case "split":
            return [f"{name}_phase" for name in names]
        case "wavefront":
            return [f"{name}_wave" for name in names[:1]]
        case "affine":
            times = re.findall(r"->\s*\[([^\]]*)\]", arguments)
            return [f"c{d}" for time in times for d in range(time.count(",") + 1)]
    return []


def _loop_names(code: str) -> list[str]:
    counts = Counter(
        name for found in _COUNTERS.findall(code) for name in re.findall(r"[\w.]+", "".join(found))
    )
    numbered = [f"{name}.{n + 1}" for name, count in counts.items() if count > 1 for n in range(count)]
    return [*counts, *numbered]

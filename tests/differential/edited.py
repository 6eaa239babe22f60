"""The automatic steps of random nests, given back and then edited at random, against gcc.

An edit that is refused is left out.
"""

import contextlib
import dataclasses
import re

import polymagic
from polymagic.schedule.catalogue import FORMS, LOOP
from polymagic.schedule.steps import SECTION, Step, parse, text

from . import ordered, scheduled, tiled

ATTEMPTS = 7
NUMBERS = (1, 2, 3, 4, 5, 8, 16, 24, 32, 64, 100)


def random_value(rng, form, loops):
    if not form.values or (not form.needs_values and rng.random() < 0.4):
        return None
    if isinstance(form.values, range):
        return rng.choice([number for number in NUMBERS if number in form.values])
    return rng.choice(loops if LOOP in form.values else form.values)


def random_step(rng, target, listing):
    """Any step of the catalogue that is checked, on the loops and statements of a listing."""
    loops = re.findall(r"(?:parallel|for) ([\w.]+)", listing)
    verbs = [verb for verb, form in FORMS.items() if form.transform and form.target in (None, target)]
    form = FORMS[verb := rng.choice([*verbs, "parallel", "tile"])]
    if form.takes == "map":
        times = (rng.choice(["i0", "-i0", "i1", "i0 + i1", "i1 - i0", "floor(i0 / 4)", "0"]) for _ in "ab")
        return Step(verb, ((f"{{ S0[i0, i1] -> [{', '.join(times)}] }}", None),))
    pool = (
        loops if form.takes == "loops" else [*tiled.MATRICES, *tiled.VECTORS, "A", "B", "H", "total", "A.2"]
    )
    start, count = rng.randrange(len(pool)), max(form.count[0], rng.choice([1, 1, 2]))
    names = pool[start : start + count] if rng.random() < 0.7 else rng.sample(pool * 2, count)
    scope = (rng.choice(re.findall(r"S\d+", listing)),) if rng.random() < 0.2 else ()
    return Step(verb, tuple((name, random_value(rng, form, loops)) for name in names), scope)


def edited(rng, steps, target, listing):
    steps, at = list(steps), rng.randrange(len(steps))
    step, kind = steps[at], rng.choice(["add"] * 4 + ["number"] * 3 + ["drop", "swap"])
    if kind == "add" or step.verb == SECTION:
        steps.insert(rng.choice([at + 1, len(steps)]), random_step(rng, target, listing))
    elif kind == "number" and isinstance(step.form.values, range):
        changed = dict(step.arguments) | {rng.choice(step.names): random_value(rng, step.form, ())}
        steps[at] = dataclasses.replace(step, arguments=tuple(changed.items()))
    elif kind == "swap" and steps[at - 1].verb != SECTION:
        steps[at - 1 : at + 1] = step, steps[at - 1]
    else:
        del steps[at]
    return steps


class Writer(scheduled.Writer):
    def compiled(self, source):
        automatic, whole = ordered.Writer.compiled(self, source), []
        for target, arch in (("cpu", "cpu"), ("gpu", "sm_90")):
            steps = parse(automatic.code("steps", arch=arch))
            listing = automatic.code("schedule", arch=arch)
            again = automatic.using(schedule=text(steps)).code("schedule", arch=arch)
            assert again == listing, f"other loops from `{text(steps)}`"
            for _ in range(ATTEMPTS if re.search("(parallel|for) ", listing) else 0):
                new = edited(self.rng, steps, target, listing)
                with contextlib.suppress(polymagic.ScheduleError):
                    try:
                        listing, steps = automatic.using(schedule=text(new)).code("schedule", arch=arch), new
                    except Exception as error:
                        error.add_note(f"the schedule was `{text(new)}`")
                        raise
            whole += steps
        return automatic.using(schedule=text(whole))


def check(seed, targets=("cpu", "sim")):
    return tiled.check(seed, targets, Writer)

"""The automatic steps of random nests, given back and then edited at random, against gcc.

An edit that is refused is left out.
"""

import dataclasses
import functools
import random
import re

import polymagic
from polymagic.schedule.catalogue import FORMS, LOOP
from polymagic.schedule.steps import SECTION, Step, parse, text
from tests.oracle import on_every_thread

from . import compare, ordered, scheduled, tiled

ATTEMPTS = 7
NUMBERS = (1, 2, 3, 4, 5, 8, 16, 24, 32, 64, 100)


def random_value(rng, form, loops):
    if not form.values or (not form.needs_values and rng.random() < 0.4):
        return None
    if isinstance(form.values, range):
        return rng.choice([number for number in NUMBERS if number in form.values])
    return rng.choice(loops if LOOP in form.values else form.values)


def random_step(rng, target, listing, storage):
    """Any step of the catalogue that is checked, on the loops and statements of a listing."""
    loops = re.findall(r"(?:parallel|for) ([\w.]+)", listing)
    verbs = [verb for verb, form in FORMS.items() if form.transform and form.target in (None, target)]
    form = FORMS[verb := rng.choice([*verbs, "parallel", "tile"])]
    if form.takes == "map":
        times = (rng.choice(["i0", "-i0", "i1", "i0 + i1", "i1 - i0", "floor(i0 / 4)", "0"]) for _ in "ab")
        return Step(verb, ((f"{{ S0[i0, i1] -> [{', '.join(times)}] }}", None),))
    pool = loops if form.takes == "loops" else storage
    start, count = rng.randrange(len(pool)), max(form.count[0], rng.choice([1, 1, 2]))
    names = pool[start : start + count] if rng.random() < 0.7 else rng.sample(pool * 2, count)
    scope = (rng.choice(re.findall(r"S\d+", listing)),) if rng.random() < 0.2 else ()
    return Step(verb, tuple((name, random_value(rng, form, loops)) for name in names), scope)


def edited(rng, steps, target, listing, storage):
    steps, at = list(steps), rng.randrange(len(steps))
    step, kind = steps[at], rng.choice(["add"] * 4 + ["number"] * 3 + ["drop", "swap"])
    if kind == "add" or step.verb == SECTION:
        steps.insert(rng.choice([at + 1, len(steps)]), random_step(rng, target, listing, storage))
    elif kind == "number" and isinstance(step.form.values, range):
        changed = dict(step.arguments) | {rng.choice(step.names): random_value(rng, step.form, ())}
        steps[at] = dataclasses.replace(step, arguments=tuple(changed.items()))
    elif kind == "swap" and steps[at - 1].verb != SECTION:
        steps[at - 1 : at + 1] = step, steps[at - 1]
    else:
        del steps[at]
    return steps


def with_edited_steps(rng, automatic):
    whole, used = [], re.findall(r"-> (\w+)\[", automatic.code("model"))
    storage = [*used, *(f"{name}.2" for name in used[:1]), "A"]
    for target, arch in (("cpu", "cpu"), ("gpu", "sm_90")):
        steps, listing = parse(automatic.code("steps", arch=arch)), automatic.code("schedule", arch=arch)
        again = automatic.using(schedule=text(steps)).code("schedule", arch=arch)
        assert again == listing, f"other loops from `{text(steps)}`"
        for _ in range(ATTEMPTS if re.search("(parallel|for) ", listing) else 0):
            new = edited(rng, steps, target, listing, storage)
            try:
                listing, steps = automatic.using(schedule=text(new)).code("schedule", arch=arch), new
            except polymagic.ScheduleError:
                continue
            except Exception as error:
                raise AssertionError(f"`{text(new)}` gives {error!r}") from error
        whole += steps
    return automatic.using(schedule=text(whole))


class Writer(scheduled.Writer):
    def compiled(self, source):
        return with_edited_steps(self.rng, ordered.Writer.compiled(self, source))


def check(seed, targets=("cpu", "sim")):
    """Odd seeds have the shapes that get tiles, and even ones any control flow and bad subscripts."""
    if seed % 2:
        return tiled.check(seed, targets, Writer)
    with on_every_thread():
        return compare.check(
            seed, targets, scheduler=functools.partial(with_edited_steps, random.Random(seed))
        )

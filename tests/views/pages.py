"""Ways into a session and its pages."""

import itertools

import polymagic
from polymagic.views.model.state import State
from polymagic.views.widget.sessions import session_of, subject_of


def session(source, *args, options=None, **settings):
    program = polymagic.compile(source, **options or {}) if isinstance(source, str) else source
    found = session_of(subject_of(program, args, {}), State())
    found.change(settings)
    return found


def parts(found, tab, kind):
    flat = (inner for part in found.parts(tab) for inner in part.get("parts", [part]))
    return [part for part in flat if part["type"] == kind]


def picture(found, tab):
    return parts(found, tab, "picture")[0]


def texts(drawn):
    return [mark["text"] for mark in drawn["marks"] if mark["type"] == "text"]


def arrows(drawn, colour):
    """The labels of their ends."""
    ends = (each for group in drawn["arrows"] if group["colour"] == colour for each in group["ends"])
    return {(drawn["dots"][a]["label"], drawn["dots"][b]["label"]) for a, b, _ in ends}


def coloured(drawn, colour, name=None):
    """What a click picks on each cell of a colour, in all targets or in one."""
    boxes = [path for mark in drawn["marks"] if mark.get("fill") == colour for path in mark["paths"]]
    found = set()
    for target in (each for each in drawn["targets"] if name in (None, each["label"])):
        x, y, width, height = target["box"]
        for row, column in itertools.product(*map(range, target["shape"])):
            middle = x + (column + 0.5) * width, y + (row + 0.5) * height
            if any(x0 < middle[0] < x1 and y0 < middle[1] < y1 for (x0, y0), _, (x1, y1), _ in boxes):
                steps = zip(target["at"], target["across"], target["down"], strict=True)
                found.add(tuple(k + column * across + row * down for k, across, down in steps))
    return found


def iteration(*at):
    return {"kind": "iteration", "at": at}

"""Reads the step `affine` in the names of `Program.scops`, as it comes from an isl schedule of the user's."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import islpy as isl

from polymagic.errors import ScheduleError
from polymagic.schedule.steps import Step, suggestion
from polymagic.scop.dependences import maps
from polymagic.scop.model import IN, PARAM, owners
from polymagic.scop.named import Names


def is_named(step: Step) -> bool:
    """Whether a step has a map that declares its parameters, and so uses the source's names."""
    return step.form.takes == "map" and step.names[0].startswith("[")


def _times(step: Step) -> list[isl.Map]:
    try:
        return maps(isl.UnionMap(step.names[0]))
    except isl.Error:
        raise ScheduleError(f"`{step}` needs a map in isl's notation") from None


def require_statements(step: Step, nests: Iterable[Names]) -> None:
    """Refuse a map that is empty, or has a statement twice, or one that none of these nests has."""
    known = [each.statement(s) for each in nests for s, _ in owners(each.scop, each.scop.statements).values()]
    given = [each.get_tuple_name(IN) or "" for each in _times(step)]
    for name in given or [""]:
        if name in known and given.count(name) > 1:
            raise ScheduleError(f"in `{step}`, all the times of `{name}` must have the same length and name")
        if name not in known:
            lack = f"there is no statement `{name}`" if name else "a statement must be named"
            raise ScheduleError(f"in `{step}`, {lack}{suggestion(name, known)}")


def for_nest(step: Step, names: Names) -> Step | None:
    """The step in the model's own terms, if it has any of a nest's statements."""
    given, scop, found = {each.get_tuple_name(IN): each for each in _times(step)}, names.scop, []
    own = {name: parameter for parameter, name in names.parameters.items()}
    for s, (owner, depth) in owners(scop, scop.statements).items():
        if (times := given.get(names.statement(owner))) is None:
            continue
        if times.dim(IN) != depth:
            shown = names.instances(s, owner, depth).range()
            why = (
                "" if depth == len(s.loops) else ", since statements that share private storage count as one"
            )
            raise ScheduleError(f"in `{step}`, the instances must be {shown}{why}")
        times = times.drop_unused_params()
        for d, name in enumerate(times.get_var_names(PARAM)):
            if name not in own:
                raise ScheduleError(f"in `{step}`, there is no parameter `{name}`{suggestion(name, own)}")
            times = times.set_dim_name(PARAM, d, own[name])
        times = names.instances(s, owner, depth).apply_range(isl.Map(str(times)))
        found.append(times.gist_domain(s.domain))
    text = "; ".join(str(each).partition("{ ")[2].removesuffix(" }") for each in found)
    return replace(step, arguments=((f"{{ {text} }}", None),)) if found else None

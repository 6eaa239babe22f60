"""The iterations of some loops, and the instances within one such iteration, named by parameters."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from collections.abc import Sequence as Seq

import islpy as isl

from polymagic.schedule.tree import Member
from polymagic.scop import boxes
from polymagic.scop.model import PARAM, SET, Statement, tuple_of

Domains = Mapping[Statement, isl.Set]


def parameter(name: str, domain: isl.Set) -> isl.PwAff:
    count = domain.dim(PARAM)
    if (position := domain.find_dim_by_name(PARAM, name)) < 0:
        domain, position = domain.add_dims(PARAM, 1).set_dim_name(PARAM, count, name), count
    return isl.PwAff.var_on_domain(isl.LocalSpace.from_space(domain.get_space()), PARAM, position)


def image(domains: Domains, members: Seq[Member]) -> isl.Set:
    """The iterations of some loops that have instances, and perhaps a few more."""
    images = []
    for s, domain in domains.items():
        pairs = tuple_of(domain, [member.of[s] for member in members]).wrap().flatten()
        images.append(pairs.remove_divs().remove_dims(SET, 0, len(s.loops)))
    return boxes.relaxed(functools.reduce(isl.Set.union, images))


def holds_for(points: isl.Set, names: Iterable[str]) -> isl.Set:
    """That the parameters of these names are one of the points."""
    for d, name in enumerate(names):
        counter = isl.PwAff.var_on_domain(isl.LocalSpace.from_space(points.get_space()), SET, d)
        points = points.intersect(counter.eq_set(parameter(name, points)))
    return points.params()


def within(domains: Domains, members: Seq[Member], names: Seq[str]) -> dict[Statement, isl.Set]:
    """The instances at which the loops have the values of the parameters of these names."""
    result = dict(domains)
    for s in result:
        for member, name in zip(members, names, strict=False):
            result[s] = result[s].intersect(member.of[s].eq_set(parameter(name, s.domain)))
    return result

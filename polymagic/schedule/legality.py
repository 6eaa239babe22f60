"""Checks an order against the dependences, and explains a fault with one pair of iterations."""

from __future__ import annotations

from collections.abc import Iterator
from collections.abc import Sequence as Seq
from dataclasses import replace

import islpy as isl

from polymagic.errors import Iteration, ScheduleError, Violation
from polymagic.ir import nodes as ir
from polymagic.ir.text import text
from polymagic.schedule.order import Body, Node, statements_of
from polymagic.schedule.tree import among, remaining
from polymagic.scop.dependences import within
from polymagic.scop.model import IN, OUT, PARAM, Dependence, Scop, Statement, Unit, first_point, loop_names
from polymagic.scop.verdicts import counter_value

_SIZES = (8, 0), (8, 1), (2, 0), (40, 0), (64, 3), (1, 0), (0, 0), (1024, -1)


def _each(body: Body, dependences: Seq[Dependence]) -> Iterator[tuple[Body, Seq[Dependence]]]:
    """Each body, outermost first, with the dependences that stay within one run of it."""
    yield body, dependences
    for item in body:
        if not isinstance(item, Statement):
            own = among(dependences, statements_of(item.body))
            yield from _each(item.body, remaining(own, [item.row]) if isinstance(item, Node) else own)


def _along(node: Node, dependences: Seq[Dependence], forwards: bool) -> Iterator[Dependence]:
    for d in among(dependences, statements_of(node.body)):
        source, sink = node.row.of[d.source], node.row.of[d.sink]
        pairs = d.relation.intersect(source.lt_map(sink) if forwards else source.gt_map(sink))
        if not pairs.is_empty():
            yield replace(d, relation=pairs)


def broken(scop: Scop, order: Body) -> Dependence | None:
    """Some pairs of instances that this order reverses."""
    for body, dependences in _each(order, scop.dependences):
        place = {s: k for k, item in enumerate(body) for s in statements_of((item,))}
        found = [d for d in dependences if place[d.source] > place[d.sink]]
        found += (d for item in body if isinstance(item, Node) for d in _along(item, dependences, False))
        if found:
            return min(found, key=lambda d: d.kind != "flow")
    return None


def carried_by(scop: Scop, order: Body, name: str) -> Dependence | None:
    """Some pairs of instances that keep a loop of a legal order from being parallel."""
    for body, dependences in _each(order, scop.dependences):
        for node in (item for item in body if isinstance(item, Node) and name in item.names):
            if found := list(_along(node, dependences, True)):
                return min(found, key=lambda d: d.kind != "flow")
    return None


def reuse_of(scop: Scop, unit: Unit) -> Dependence:
    """The dependence that private storage would have, if iterations had to share it."""
    own = (storage for storage, loop in scop.private.items() if loop is unit.loop)
    storage = next(each for each in own if any(s.touches(each) for s in unit.statements))
    users = [s for s in unit.statements if s.touches(storage)]
    source = next(s for s in reversed(users) if not s.spare or s is users[0])
    pairs = isl.Map.from_domain_and_range(source.domain, users[0].domain)
    depth, every = unit.loop.depth, Dependence(storage, "reuse", source, users[0], pairs)
    return replace(every, relation=within(every, depth).relation.order_lt(IN, depth, OUT, depth))


def refusal(step: object, scop: Scop, dependence: Dependence, wording: str, hint: str = "") -> ScheduleError:
    """`wording` has places for the `later` iteration and the `earlier`."""
    name = dependence.storage.name
    if (violation := _example(scop, dependence)) is None:
        earlier, later = "another", "one iteration"
    else:
        earlier, later = (f"iteration {each}" for each in (violation.source, violation.sink))
    exact = all(
        a.exact
        for s in (dependence.source, dependence.sink)
        for a in s.accesses
        if a.storage is dependence.storage
    )
    cause = (
        f"it {'reads' if exact else 'may read'} a value of `{name}` that the other writes"
        if dependence.kind == "flow"
        else f"it {'overwrites' if exact else 'may overwrite'} a value of `{name}` that the other uses"
    )
    sizes = ", ".join(f"{size} = {value}" for size, value in violation.sizes.items()) if violation else ""
    message = f"`{step}` is illegal: {wording.format(later=later, earlier=earlier)}, but {cause}"
    return ScheduleError(message + f" (with {sizes})" * bool(sizes) + f". {hint}" * bool(hint), violation)


def _candidates(scop: Scop, dependence: Dependence) -> Iterator[dict[ir.Expr, int]]:
    """Familiar sizes, and then isl's own, which suit a long distance or an offset that must be small."""
    parameters = scop.parameters
    yield from (parameters.sample(size, spread) for size, spread in _SIZES)
    point = dependence.relation.params().intersect(parameters.context()).sample_point()
    if not point.is_void():
        places = point.get_space().get_var_dict()
        yield parameters.sample(8) | {
            monomial[0]: int(point.get_coordinate_val(*places[name]).to_python())
            for monomial, name in parameters.names.items()
            if len(monomial) == 1
        }


def _example(scop: Scop, dependence: Dependence) -> Violation | None:
    for values in _candidates(scop, dependence):
        pairs = dependence.relation.intersect_params(scop.parameters.fixed(values))
        if not pairs.is_empty():
            break
    else:
        return None
    pair, split = first_point(pairs.wrap().flatten()), len(dependence.source.loops)

    def iteration(statement: Statement, point: list[int]) -> Iteration:
        place = dict(zip(statement.counters, point, strict=True))
        loops = zip(loop_names(statement), statement.loops, strict=True)
        counters = {name: counter_value(loop, place, values) for name, loop in loops if loop.source}
        return Iteration(
            statement.name, statement.span.line if statement.span else None, tuple(point), counters
        )

    used = dependence.relation.drop_unused_params().get_var_names(PARAM)
    atoms = {atom for monomial, name in scop.parameters.names.items() if name in used for atom in monomial}
    return Violation(
        dependence.storage.name,
        iteration(dependence.source, pair[:split]),
        iteration(dependence.sink, pair[split:]),
        {text(atom): value for atom, value in values.items() if atom in atoms},
    )

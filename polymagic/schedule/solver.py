"""The second road: isl's scheduler, which can skew, shift and interchange across imperfect nests."""

from __future__ import annotations

from collections.abc import Mapping
from collections.abc import Sequence as Seq
from typing import Any

import islpy as isl

from polymagic.schedule.source import arrange
from polymagic.schedule.tree import Band, Row, Tree, among, remaining, respects, sequence, with_rows
from polymagic.scop.budget import GaveUp, raise_price
from polymagic.scop.dependences import maps
from polymagic.scop.model import IN, OUT, Dependence, Statement, Unit, iterations, union

_LARGEST_COEFFICIENT = 4
_MOST_VERTICES, _FEW_VERTICES = 50_000, 3200


def solve(statements: Seq[Statement], dependences: Seq[Dependence], units: Seq[Unit], deep: bool) -> Tree:
    """isl sees each outermost unit as one statement, whose inside keeps the source's loops."""
    owners: dict[Statement, tuple[str, int]] = {s: (s.name, len(s.loops)) for s in statements}
    for unit in sorted(units, key=lambda unit: -unit.loop.depth):
        if unit.statements[0] in owners:
            owners |= dict.fromkeys(unit.statements, (unit.statements[0].name, unit.loop.depth + 1))
    contract = {s: iterations(s, depth).set_tuple_name(OUT, name) for s, (name, depth) in owners.items()}
    domain = union(contract.values()).range().coalesce()
    between = union(
        d.relation.apply_domain(contract[d.source]).apply_range(contract[d.sink]) for d in dependences
    )
    between = between.subtract(domain.identity())
    pieces = [piece for relation in maps(between.compute_divs()) for piece in relation.get_basic_maps()]
    if (vertices := sum(map(_vertices, pieces))) > _MOST_VERTICES:
        raise GaveUp("the dependences are too intricate for isl's scheduler")
    raise_price((vertices / _FEW_VERTICES) ** 2)  # each adds a row to its linear program

    context = isl.DEFAULT_CONTEXT
    context.set_schedule_serialize_sccs(1)
    context.set_schedule_maximize_band_depth(1)
    context.set_schedule_outer_coincidence(0)
    context.set_schedule_max_coefficient(_LARGEST_COEFFICIENT)
    context.set_schedule_max_constant_term(4 * _LARGEST_COEFFICIENT)
    constraints = isl.ScheduleConstraints.on_domain(domain)
    constraints = constraints.set_validity(between).set_coincidence(between).set_proximity(between)
    root = constraints.compute_schedule().get_root()
    return _read(root.child(0), list(statements), tuple(dependences), contract, units, deep)


def _vertices(piece: isl.BasicMap) -> int:
    """A rough bound. The scheduler takes the dual of each piece, at a cost that isl's count does not show."""
    inequalities = sum(not constraint.is_equality() for constraint in piece.get_constraints())
    return int(2 ** (inequalities + 2 * piece.dim(isl.dim_type.div)))


def _read(
    node: Any,
    statements: list[Statement],
    dependences: tuple[Dependence, ...],
    contract: Mapping[Statement, isl.Map],
    units: Seq[Unit],
    deep: bool,
) -> Tree:
    """isl's tree as ours. Each step is checked against the dependences, and its flags worked out anew."""
    kind = node.get_type()
    if kind == isl.schedule_node_type.band:
        schedule = node.band_get_partial_schedule()
        rows = [_row(schedule.get_union_pw_aff(k), statements, contract) for k in range(node.band_n_member())]
        entering = []
        for group in [rows] if node.band_get_permutable() else [[row] for row in rows]:
            if not all(respects(row, dependences) for row in group):
                raise GaveUp("isl's scheduler gave an illegal band")
            entering.append((flagged := with_rows(group, dependences), dependences))
            dependences = remaining(dependences, flagged)
        tree = _read(node.child(0), statements, dependences, contract, units, deep)
        for flagged, own in reversed(entering):
            tree = Band(flagged, tree, own)
        return tree
    if kind in (isl.schedule_node_type.sequence, isl.schedule_node_type.set):
        parts = []
        for child in map(node.child, range(node.n_children())):
            chosen = child.filter_get_filter()
            part = [
                s for s in statements if not chosen.extract_set(contract[s].range().get_space()).is_empty()
            ]
            parts.append(_read(child.child(0), part, among(dependences, part), contract, units, deep))
        return sequence(parts)
    return arrange(statements, contract[statements[0]].dim(OUT), dependences, units, deep)


def _row(member: isl.UnionPwAff, statements: Seq[Statement], contract: Mapping[Statement, isl.Map]) -> Row:
    functions = member.get_pw_aff_list()
    by_name = {
        f.get_domain_space().get_tuple_name(isl.dim_type.set): f
        for f in map(functions.get_at, range(len(functions)))
    }
    of = {}
    for s in statements:
        function = by_name[contract[s].get_tuple_name(OUT)]
        outer = isl.PwMultiAff.project_out_map(
            s.domain.get_space(), isl.dim_type.set, function.dim(IN), len(s.loops) - function.dim(IN)
        )
        of[s] = function.pullback_pw_multi_aff(outer.set_tuple_id(OUT, function.get_tuple_id(IN)))
    deepest = max(statements, key=lambda s: len(s.loops))
    row = Row("step", of)
    used = [loop for loop in deepest.loops if row.follows(deepest, loop.depth)]
    return Row(used[-1].counter.name, of, used[-1].source) if used else row

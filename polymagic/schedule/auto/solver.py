"""Asks isl's scheduler, which can skew, shift and interchange across imperfect nests, for a better order."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from collections.abc import Sequence as Seq
from typing import Any

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import contains
from polymagic.schedule.affine import Times, written
from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.brief import is_unrolled
from polymagic.schedule.nodes import Node
from polymagic.schedule.steps import Step
from polymagic.schedule.tree import Loop, Sequence, parts, sequence
from polymagic.scop.affine import number
from polymagic.scop.budget import GaveUp, budget, raise_price
from polymagic.scop.dependences import maps
from polymagic.scop.model import IN, OUT, SET, Statement, iterations, owners, union

_BUDGET, _FEW_COLUMNS = 300_000, 24
_LARGEST_COEFFICIENT = 4
# With more, the numbers in its tableau grow until a few thousand operations can take seconds.
_MOST_STATEMENTS = 12
_MOST_VERTICES, _FEW_VERTICES = 50_000, 3200


def solve(composer: Composer, note: Callable[[str], None]) -> None:
    """Give each outermost loop isl's order, where that has a shorter critical path."""
    root = composer.root
    for part in parts(root.tree):
        # Its linear program has a column for each counter of each statement.
        price = root.scop.price * max(1, sum(len(s.loops) for s in part.statements) / _FEW_COLUMNS)
        try:
            with budget(_BUDGET, "isl's scheduler", price):
                _improve(composer, root.holding(part))
        except GaveUp as reason:
            note(f"the source's loop order was kept, because {reason}")


def _improve(composer: Composer, node: Node) -> None:
    if not isinstance(node.tree, Loop) or node.band.free or (length := critical_path(node))[0] <= 1:
        return
    trial = Composer(composer.schedule)
    trial.take(
        Step("affine", ((written(_times(node)), None),), why="isl's scheduler shortens the critical path")
    )
    solved = sequence(part for part in parts(trial.root.tree) if part.statements[0] in node.statements)
    if critical_path(node.holding(solved)) < length:
        composer.schedule = trial.schedule
    else:
        composer.decline("affine", node, "isl's scheduler finds no shorter critical path")


def critical_path(node: Node) -> tuple[int, int]:
    """As powers of the problem's size: the longest chain of instances, and the number of joins."""
    depth = max(
        sum(n > ir.BRIEF for n in s.lengths) + contains(s.body, ir.For, ir.While) for s in node.statements
    )
    if isinstance(node.tree, Sequence):
        return max(map(critical_path, node.children))
    if not isinstance(node.tree, Loop) or is_unrolled(node.tree):
        return depth, len(node.outer)
    long = [member for member in node.band.members if member.length(node.statements) > ir.BRIEF]
    if free := [member for member in long if member in node.band.free]:
        return depth - len(free), len(node.outer)
    if len(long) > 1 and not node.band.inside.has_parallelism:
        return depth - (len(long) - 1), len(node.outer) + 1
    return critical_path(node.band.inside)


def _times(node: Node) -> Times:
    """The times that isl's scheduler gives the statements.

    isl sees each outermost unit as one statement, whose inside keeps its loops.
    """
    statements = [s for s in node.scop.statements if s in node.statements]
    owned = owners(node.scop, statements)
    if len(set(owned.values())) > _MOST_STATEMENTS:
        raise GaveUp(f"isl's scheduler is too slow for more than {_MOST_STATEMENTS} statements in one loop")
    contract = {
        s: iterations(s, depth).set_tuple_name(OUT, owner.name) for s, (owner, depth) in owned.items()
    }
    domain = union(contract.values()).range().coalesce()
    between = union(
        d.relation.apply_domain(contract[d.source]).apply_range(contract[d.sink]) for d in node.dependences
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
    return _flattened(constraints.compute_schedule().get_root().child(0), statements, contract)


def _vertices(piece: isl.BasicMap) -> int:
    """Roughly bound the vertices of the dependences, whose duals cost more than isl's count shows."""
    inequalities = sum(not constraint.is_equality() for constraint in piece.get_constraints())
    return int(2 ** (inequalities + 2 * piece.dim(isl.dim_type.div)))


def _flattened(node: Any, statements: Seq[Statement], contract: Mapping[Statement, isl.Map]) -> Times:
    """The times that a node of isl's own tree gives."""
    kind = node.get_type()
    if kind == isl.schedule_node_type.band:
        band, inside = node.band_get_partial_schedule(), _flattened(node.child(0), statements, contract)
        members = [band.get_union_pw_aff(k) for k in range(node.band_n_member())]
        return {
            s: [*(_counter(member, s, contract[s]) for member in members), *inside[s]] for s in statements
        }
    if kind not in (isl.schedule_node_type.sequence, isl.schedule_node_type.set):
        return {s: [] for s in statements}
    times = {}
    for place, child in enumerate(map(node.child, range(node.n_children()))):
        chosen = child.filter_get_filter()
        part = [s for s in statements if not chosen.extract_set(contract[s].range().get_space()).is_empty()]
        for s, later in _flattened(child.child(0), part, contract).items():
            times[s] = [
                isl.PwAff.val_on_domain(isl.Set.universe(s.domain.get_space()), number(place)),
                *later,
            ]
    return times


def _counter(member: isl.UnionPwAff, statement: Statement, contract: isl.Map) -> isl.PwAff:
    functions = member.get_pw_aff_list()
    function = next(
        f
        for f in map(functions.get_at, range(len(functions)))
        if f.get_domain_space().get_tuple_name(SET) == contract.get_tuple_name(OUT)
    )
    depth = function.dim(IN)
    outer = isl.PwMultiAff.project_out_map(
        statement.domain.get_space(), SET, depth, len(statement.loops) - depth
    )
    return function.pullback_pw_multi_aff(outer.set_tuple_id(OUT, function.get_tuple_id(IN)))

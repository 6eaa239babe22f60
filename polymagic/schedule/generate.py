"""Loops of the IR that run a schedule tree, by way of isl's AST."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, op
from polymagic.ir.traverse import substitute
from polymagic.ir.types import I64
from polymagic.schedule.images import holds_for, image, within
from polymagic.schedule.tree import Band, Handoff, Leaf, OneThread, Row, Tree, children, members
from polymagic.scop.dependences import with_band
from polymagic.scop.model import PARAM, SET, Statement
from polymagic.scop.native import Native


def generate(
    tree: Tree,
    bodies: Mapping[Statement, ir.Instance],
    native: Native,
    domains: Mapping[Statement, isl.Set] | None = None,
    context: isl.Set | None = None,
) -> ir.Block:
    """Run the instances in `domains`, or all of them. `context` is what holds of the parameters."""
    context = isl.Set("{ : }") if context is None else context
    generator = _Generator(bodies, domains or {}, context)
    schedule, _ = generator.schedule(tree, ())
    context = context.align_params(schedule.get_domain().get_space())
    schedule = schedule.align_params(context.get_space())
    return generator.block(isl.AstBuild.from_context(context).node_from_schedule(schedule), native, None)


@dataclass
class _Generator:
    """isl tells us of statements and rows by name: a call for each leaf, and a mark above each row."""

    bodies: Mapping[Statement, ir.Instance]
    domains: Mapping[Statement, isl.Set]
    context: isl.Set
    leaves: dict[str, Leaf | Handoff] = field(default_factory=dict)
    marks: dict[str, Row] = field(default_factory=dict)

    def _sealed(self, unit: OneThread, outer: tuple[Row, ...]) -> Handoff:
        """As one leaf, or isl could move a part of an iteration out of the loop that the rest is in."""
        domains = {s: self.domains.get(s, s.domain) for s in members(unit)}
        names = tuple(f"u{self.context.dim(PARAM)}_{level}" for level in range(len(outer)))
        points = image(domains, outer)
        inside, known = within(domains, outer, names), self.context.intersect(holds_for(points, names))
        return Handoff(points, names, lambda native: generate(unit.child, self.bodies, native, inside, known))

    def schedule(self, tree: Tree, outer: tuple[Row, ...]) -> tuple[isl.Schedule, list[str]]:
        """isl's form of a tree, and the names of its leaves."""
        if isinstance(tree, OneThread) and outer:
            tree = self._sealed(tree, outer)
        if isinstance(tree, Leaf | Handoff):
            if isinstance(tree, Leaf):
                name, domain = tree.statement.name, self.domains.get(tree.statement, tree.statement.domain)
            else:
                name = f"H{len(self.leaves)}"
                domain = tree.domain.set_tuple_name(name)
            self.leaves[name] = tree
            return isl.Schedule.from_domain(isl.UnionSet.from_set(domain)), [name]
        if not isinstance(tree, Band):
            parts, names = zip(*(self.schedule(child, outer) for child in children(tree)), strict=True)
            return functools.reduce(isl.Schedule.sequence, parts), [name for each in names for name in each]
        schedule, inside = self.schedule(tree.child, (*outer, *tree.rows))
        for level, row in reversed(list(enumerate(tree.rows, len(outer)))):
            node = (
                with_band(schedule, (self._counter(name, row, level) for name in inside)).get_root().child(0)
            )
            if row.atomic:
                node = node.band_member_set_ast_loop_type(0, isl.ast_loop_type.atomic)
            mark = f"row{len(self.marks)}"
            self.marks[mark] = row
            schedule = node.insert_mark(isl.Id(mark)).get_schedule()
        return schedule, inside

    def _counter(self, name: str, row: Row, level: int) -> isl.PwAff:
        leaf = self.leaves[name]
        if isinstance(leaf, Leaf):
            return row.of[leaf.statement]
        space = leaf.domain.set_tuple_name(name).get_space()
        return isl.PwAff.var_on_domain(isl.LocalSpace.from_space(space), SET, level)

    def block(self, node: Any, native: Native, row: Row | None) -> ir.Block:
        match node.get_type().name.rstrip("_"):
            case "block":
                nodes = node.block_get_children()
                return tuple(
                    stmt for k in range(len(nodes)) for stmt in self.block(nodes.get_at(k), native, row)
                )
            case "mark":
                return self.block(node.mark_get_node(), native, self.marks[node.mark_get_id().get_name()])
            case "if":
                orelse = self.block(node.if_get_else_node(), native, row) if node.if_has_else_node() else ()
                return (
                    ir.If(
                        native.truth(node.if_get_cond()),
                        self.block(node.if_get_then_node(), native, row),
                        orelse,
                    ),
                )
            case "for":
                return self._loop(node, native, row)
        call = node.user_get_expr()
        leaf = self.leaves[call.get_op_arg(0).get_id().get_name()]
        args = [native.bounded(call.get_op_arg(k)) for k in range(1, call.get_op_n_arg())]
        if isinstance(leaf, Leaf):
            counters = dict(zip(leaf.statement.counters, (value for value, _ in args), strict=True))
            return substitute((self.bodies[leaf.statement],), counters)
        for name, arg in zip(leaf.names, args, strict=True):
            native = native.knowing(name, *arg)
        return leaf.write(native)

    def _loop(self, node: Any, native: Native, row: Row | None) -> ir.Block:
        name = node.for_get_iterator().get_id().get_name()
        start, reach = native.bounded(node.for_get_init())
        if node.for_is_degenerate():
            return self.block(node.for_get_body(), native.knowing(name, start, reach), row)
        # isl may run a strided row as two loops, and then the inner is no row's.
        row, test = row or Row("offset", {}), node.for_get_cond()
        limit, other_reach = native.bounded(test.get_op_arg(1))
        stop = op("add", limit, int(test.get_op_type() == isl.ast_expr_op_type.le))
        step = native.bounded(node.for_get_inc())[0]
        var = ir.Var(row.name, I64)
        body = self.block(node.for_get_body(), native.knowing(name, var, max(reach, other_reach)), None)
        unit = step == ONE
        return (
            ir.For(
                var, start, stop, body, None if unit else step, row.source,
                parallel=row.parallel, bounded=row.bounded, jam=row.jam if unit else None, unroll=row.unroll,
            ),
        )  # fmt: skip

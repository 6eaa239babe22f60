"""Loops of the IR that run a schedule tree, by way of isl's AST."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, op
from polymagic.ir.traverse import substitute
from polymagic.ir.types import I64
from polymagic.schedule.images import holds_for, image, within
from polymagic.schedule.tree import Leaf, Loop, Member, Private, Tree, children, subtrees
from polymagic.scop.dependences import with_band
from polymagic.scop.model import PARAM, SET, Statement
from polymagic.scop.native import Native

Bodies = Mapping[Statement, ir.Instance]


@dataclass(frozen=True, eq=False)
class Handoff:
    """A subtree whose code the caller writes, once for each iteration of the loops around it.

    `write` gets a `Native` that knows those iterations' counters by their `names`.
    """

    domain: isl.Set
    names: tuple[str, ...]
    write: Callable[[Native], ir.Block]


def generate(
    tree: Tree,
    bodies: Bodies,
    native: Native,
    domains: Mapping[Statement, isl.Set] | None = None,
    context: isl.Set | None = None,
    handoffs: Mapping[Tree, Handoff] | None = None,
) -> ir.Block:
    """Run the instances in `domains`, or all of them. `context` is what holds of the parameters."""
    context = isl.Set("{ : }") if context is None else context
    generator = _Generator(bodies, domains or {}, context, handoffs or {})
    schedule, _ = generator.schedule(tree, ())
    context = context.align_params(schedule.get_domain().get_space())
    schedule = schedule.align_params(context.get_space())
    return generator.block(isl.AstBuild.from_context(context).node_from_schedule(schedule), native, None)


@dataclass
class _Generator:
    """Converts a tree to isl's form, and isl's AST to loop IR.

    isl tells us of statements and loops by name: a call for each leaf, and a mark above each loop.
    """

    bodies: Bodies
    domains: Mapping[Statement, isl.Set]
    context: isl.Set
    handoffs: Mapping[Tree, Handoff]
    leaves: dict[str, Leaf | Handoff] = field(default_factory=dict)
    marks: dict[str, Loop] = field(default_factory=dict)

    def _sealed(self, unit: Private, outer: tuple[Member, ...]) -> Handoff:
        """Hand a unit to isl as one leaf, or it could move a part of an iteration out of its loop."""
        domains = {s: self.domains.get(s, s.domain) for s in unit.statements}
        names = tuple(f"u{self.context.dim(PARAM)}_{level}" for level in range(len(outer)))
        points = image(domains, outer)
        inside, known = within(domains, outer, names), self.context.intersect(holds_for(points, names))
        return Handoff(points, names, lambda native: generate(unit.child, self.bodies, native, inside, known))

    def _is_atomic(self, loop: Loop, outer: tuple[Member, ...]) -> bool:
        """Whether it must stay one loop: over tiles, around threads, or with a jam along a diagonal."""
        if loop.member.tiled or any(each in self.handoffs for each in subtrees(loop)):
            return True
        if loop.member.terms and isinstance(loop.child, Loop):
            return bool(loop.child.directives.unroll_jam)
        return bool(outer and outer[-1].terms and loop.directives.unroll_jam)

    def schedule(self, tree: Tree, outer: tuple[Member, ...]) -> tuple[isl.Schedule, list[str]]:
        """isl's form of a tree, and the names of its leaves."""
        if tree in self.handoffs or (isinstance(tree, Private) and outer):
            handoff = (
                self._sealed(tree, outer)
                if tree not in self.handoffs and isinstance(tree, Private)
                else self.handoffs[tree]
            )
            name = f"H{len(self.leaves)}"
            return self._leaf(name, handoff, handoff.domain.set_tuple_name(name))
        if isinstance(tree, Leaf):
            return self._leaf(
                tree.statement.name, tree, self.domains.get(tree.statement, tree.statement.domain)
            )
        if not isinstance(tree, Loop):
            parts, names = zip(*(self.schedule(child, outer) for child in children(tree)), strict=True)
            return functools.reduce(isl.Schedule.sequence, parts), [name for each in names for name in each]
        schedule, inside = self.schedule(tree.child, (*outer, tree.member))
        node = (
            with_band(schedule, (self._counter(name, tree.member, len(outer)) for name in inside))
            .get_root()
            .child(0)
        )
        if self._is_atomic(tree, outer):
            node = node.band_member_set_ast_loop_type(0, isl.ast_loop_type.atomic)
        self.marks[mark := f"loop{len(self.marks)}"] = tree
        return node.insert_mark(isl.Id(mark)).get_schedule(), inside

    def _leaf(self, name: str, leaf: Leaf | Handoff, domain: isl.Set) -> tuple[isl.Schedule, list[str]]:
        self.leaves[name] = leaf
        return isl.Schedule.from_domain(isl.UnionSet.from_set(domain)), [name]

    def _counter(self, name: str, member: Member, level: int) -> isl.PwAff:
        leaf = self.leaves[name]
        if isinstance(leaf, Leaf):
            return member.of[leaf.statement]
        space = leaf.domain.set_tuple_name(name).get_space()
        return isl.PwAff.var_on_domain(isl.LocalSpace.from_space(space), SET, level)

    def block(self, node: Any, native: Native, loop: Loop | None) -> ir.Block:
        match node.get_type().name.rstrip("_"):
            case "block":
                nodes = node.block_get_children()
                return tuple(
                    stmt for k in range(len(nodes)) for stmt in self.block(nodes.get_at(k), native, loop)
                )
            case "mark":
                return self.block(node.mark_get_node(), native, self.marks[node.mark_get_id().get_name()])
            case "if":
                orelse = self.block(node.if_get_else_node(), native, loop) if node.if_has_else_node() else ()
                return (
                    ir.If(
                        native.truth(node.if_get_cond()),
                        self.block(node.if_get_then_node(), native, loop),
                        orelse,
                    ),
                )
            case "for":
                return self._loop(node, native, loop)
        call = node.user_get_expr()
        leaf = self.leaves[call.get_op_arg(0).get_id().get_name()]
        args = [native.bounded(call.get_op_arg(k)) for k in range(1, call.get_op_n_arg())]
        if isinstance(leaf, Leaf):
            counters = dict(zip(leaf.statement.counters, (value for value, _ in args), strict=True))
            return substitute((self.bodies[leaf.statement],), counters)
        for name, arg in zip(leaf.names, args, strict=True):
            native = native.knowing(name, *arg)
        return leaf.write(native)

    def _loop(self, node: Any, native: Native, loop: Loop | None) -> ir.Block:
        name = node.for_get_iterator().get_id().get_name()
        start, reach = native.bounded(node.for_get_init())
        if node.for_is_degenerate():
            return self.block(node.for_get_body(), native.knowing(name, start, reach), loop)
        test = node.for_get_cond()
        limit, other_reach = native.bounded(test.get_op_arg(1))
        stop = op("add", limit, int(test.get_op_type() == isl.ast_expr_op_type.le))
        step = native.bounded(node.for_get_inc())[0]
        var = ir.Var(loop.member.name if loop else "offset", I64)
        body = self.block(node.for_get_body(), native.knowing(name, var, max(reach, other_reach)), None)
        plain = ir.For(var, start, stop, body, None if step == ONE else step)
        if loop is None:  # isl may run a strided loop as two, and this is the inner
            return (plain,)
        return (
            replace(
                plain, source=loop.member.source, parallel=loop.independent, bounded=loop.bounded,
                jam=None if plain.step else loop.directives.jam, unroll=loop.directives.unroll,
                ahead=0 if plain.step else loop.directives.ahead,
            ),
        )  # fmt: skip

"""A schedule as a value: one nest's tree, and the steps that made it from the source's loops."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from polymagic.errors import ScheduleError
from polymagic.schedule.catalogue import LOOP
from polymagic.schedule.nodes import Node
from polymagic.schedule.snapshots import remaining, snapshots
from polymagic.schedule.steps import Step, Value
from polymagic.schedule.transformations import Argument
from polymagic.schedule.tree import Loop, Referent, Tree, children, loops, spelling
from polymagic.scop.model import Scop, Statement

_DEEPEST = 64


def reference_names(statement: Statement) -> dict[Referent, tuple[str, str]]:
    """What steps call each of a statement's references: `A`, or `A.2` for the second to `A`."""
    found: dict[Referent, tuple[str, str]] = {}
    for access in statement.accesses:
        name = spelling(access.storage.name)
        earlier = sum(own == name for own, _ in found.values())
        found.setdefault((access.storage, access.index), (name, f"{name}.{earlier + 1}"))
    return found


def _depth(tree: Tree) -> int:
    return isinstance(tree, Loop) + max(map(_depth, children(tree)), default=0)


@dataclass(frozen=True, eq=False)
class Schedule:
    """A nest's `tree`, with the `steps` that made it and the schedule `before` the last of them.

    `declined` has the verbs of some steps that were considered and not taken, each with the reason.
    """

    scop: Scop
    tree: Tree
    steps: tuple[Step, ...] = ()
    before: Schedule | None = None
    declined: tuple[tuple[str, str], ...] = ()

    @functools.cached_property
    def root(self) -> Node:
        return Node(self.scop, self.tree, tuple(remaining(self.scop.dependences, snapshots(self.tree))))

    def undone(self) -> Schedule:
        """The schedule before any step: the source's own loops."""
        return self.before.undone() if self.before else self

    def has(self, verb: str) -> bool:
        return any(step.verb == verb for step in self.steps)

    def arguments(self, step: Step) -> list[Argument]:
        """What each of a step's names means in this tree."""
        scope = frozenset(s for s in self.tree.statements if s.name in step.scope)
        within = [s for s in self.tree.statements if s in scope or not step.scope]

        def named(name: Value) -> frozenset[Loop]:
            own = (
                (loop, s)
                for loop in loops(self.tree)
                for s in loop.statements
                if s in scope or not step.scope
            )
            return frozenset(loop for loop, s in own if name in loop.member.labels[s])

        def meaning(name: str, value: Value) -> Argument:
            if step.form.takes == "map":
                return Argument(name)
            if step.form.takes == "storage":
                found = {
                    (s, key) for s in within for key, names in reference_names(s).items() if name in names
                }
                return Argument(references=found)
            return Argument(named(value) if LOOP in step.form.values[:1] else value, named(name), scope=scope)

        return [meaning(name, value) for name, value in step.arguments]

    def then(self, step: Step) -> Schedule:
        """The schedule after one more step, which is not checked against the dependences."""
        tree = step.form.transform(self.tree, self.arguments(step)) if step.form.transform else self.tree
        if step.form.orders and _depth(tree) > _DEEPEST:
            raise ScheduleError(f"`{step}` would nest loops more than {_DEEPEST} deep")
        return replace(self, tree=tree, steps=(*self.steps, step), before=self)

"""Builds a schedule a step at a time, in the words that a user would write."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from collections.abc import Sequence as Seq
from dataclasses import replace

from polymagic.schedule.footprints.box import instances, shear
from polymagic.schedule.nodes import Node
from polymagic.schedule.steps import Step, Value
from polymagic.schedule.tree import Directives, Loop, Member, Referent, chain, promoted
from polymagic.schedule.value import Schedule, reference_names
from polymagic.scop.model import Statement


class Composer:
    """Holds the `schedule` so far.

    A step finds its loops by their names and a statement. So a node of an earlier tree can still say where a
    step goes, and `locate` gives the node that is there now.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule

    @property
    def root(self) -> Node:
        return self.schedule.root

    def locate(self, earlier: Node) -> Node:
        """The loop that is now at the depth of this one, around its first statement."""
        node = self.root
        while not (isinstance(node.tree, Loop) and len(node.outer) == len(earlier.outer)):
            node = next(child for child in node.children if earlier.statements[0] in child.statements)
        return node

    def take(self, step: Step) -> None:
        """Add a step, without its `in` if it means the same so."""
        if step.scope and step.verb != "distribute":
            wide, narrow = (self.schedule.arguments(each) for each in (replace(step, scope=()), step))
            if wide == [replace(each, scope=frozenset()) for each in narrow]:
                step = replace(step, scope=())
        self.schedule = self.schedule.then(step)

    def add(
        self, verb: str, around: Statement, members: Mapping[Member, Value] | Iterable[Member], why: str = ""
    ) -> None:
        """Add a step on some of the loops around a statement, if there are any."""
        values = members if isinstance(members, Mapping) else dict.fromkeys(members)
        step = Step(
            verb, tuple((m.labels[around][0], value) for m, value in values.items()), (around.name,), why
        )
        if step.arguments:
            self.take(step)

    def direct(
        self, verb: str, around: Statement, members: Mapping[Member, Value] | Iterable[Member], why: str = ""
    ) -> None:
        """As `add`, for the loops that do not have this directive yet."""
        values = members if isinstance(members, Mapping) else dict.fromkeys(members)

        def is_unset(member: Member) -> bool:
            (meaning,) = self.schedule.arguments(
                Step(verb, ((member.labels[around][0], None),), (around.name,))
            )
            return all(
                getattr(loop.directives, verb) == getattr(Directives(), verb) for loop in meaning.loops
            )

        self.add(verb, around, {member: value for member, value in values.items() if is_unset(member)}, why)

    def promote(
        self,
        verb: str,
        chosen: Seq[tuple[Statement, Referent]],
        spared: Iterable[tuple[Statement, Referent]],
        why: str,
    ) -> None:
        """Name some references for a promotion: by their arrays, unless that would take in a `spared` one."""
        chosen = [each for each in chosen if each not in promoted(self.schedule.tree, verb)]
        ambiguous = {reference_names(s)[key][0] for s, key in spared}
        whole = [(s, name) for s, key in chosen if (name := reference_names(s)[key][0]) not in ambiguous]
        if whole:
            names, scope = dict.fromkeys(name for _, name in whole), dict.fromkeys(s.name for s, _ in whole)
            self.take(Step(verb, tuple(dict.fromkeys(names).items()), tuple(scope), why))
        for s in dict.fromkeys(s for s, _ in chosen):
            own = (reference_names(s)[key] for each, key in chosen if each is s)
            if exact := tuple((one, None) for name, one in own if name in ambiguous):
                self.take(Step(verb, exact, (s.name,), why))

    def permute(self, around: Statement, current: Seq[Member], wanted: Seq[Member], why: str = "") -> None:
        """Interchange some perfectly nested loops until they start with the `wanted` ones."""
        now = list(current)
        for place, member in enumerate(wanted):
            if (other := now.index(member)) != place:
                self.add("interchange", around, [now[place], member], why)
                now[place], now[other], why = member, now[place], ""

    def straighten(self, node: Node) -> Node:
        """Skew the free loops of a band so that the box around them is tight, and give the new node."""
        first = node.statements[0]
        for place in [k for k, member in enumerate(node.band.members) if member in node.band.free][1:]:
            found = [loop.member for loop in chain(node.tree)[: place + 1]]
            skews = shear(instances(node), list(filter(node.is_free, found[:-1])), found[-1])
            for by, factor in skews.items():
                names = {found[-1]: None, by: None if factor == 1 else factor}
                self.add("skew", first, names, "both its ends move with the outer loop")
            node = self.locate(node) if skews else node
        return node

    def decline(self, verb: str, node: Node, why: object) -> None:
        """Record why the loops at a node do not get a step."""
        entry = f"{verb} for loop {node.loop.label} around {node.statements[0].name}", str(why)
        self.schedule = replace(self.schedule, declined=(*self.schedule.declined, entry))

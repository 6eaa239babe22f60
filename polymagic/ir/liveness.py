"""Which variables and arrays hold a value that may still be read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from typing import cast

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO
from polymagic.ir.traverse import (
    assigned,
    blocks,
    by_age,
    exits,
    must_be_evaluated,
    own_mentions,
    rebuild,
    statements,
    walk,
)

Live = frozenset[ir.Storage]
NOTHING: Live = frozenset()


class Liveness:
    """A backward analysis of liveness.

    Once `before` has run, `after` has what is live after each statement.
    """

    def __init__(self) -> None:
        self.after: dict[ir.Stmt, Live] = {}
        self._reach: dict[tuple[ir.Stmt, ir.Label | None], Live] = {}

    def before(self, block: ir.Block, live: Live, labels: Mapping[ir.Label, Live] | None = None) -> Live:
        for stmt in reversed(block):
            self.after[stmt] = live | self.after.get(stmt, NOTHING)
            live = self._before(stmt, live, labels or {})
        return live

    def _before(self, stmt: ir.Stmt, live: Live, labels: Mapping[ir.Label, Live]) -> Live:
        own = own_mentions(stmt)
        match stmt:
            case ir.Assign(var) | ir.Foreign(var):
                return live - {var} | own
            case ir.Declare(array) | ir.Allocate(array) | ir.Rebind(array) if (
                getattr(stmt, "source", None) is not array
            ):
                return (live | own) - {array}
            case ir.Leave(label):
                return labels.get(label, NOTHING)
            case ir.Scope(label, body):
                return self.before(body, live, {**labels, label: live})
            case ir.If(_, then, orelse):
                return self.before(then, live, labels) | self.before(orelse, live, labels) | own
            case ir.While() | ir.For() | ir.Tasks() | ir.Lanes():
                # What one pass over the body exposes is all that further passes could.
                head = live | own | self._reaching(stmt, None)
                for label in exits(stmt.body):
                    head |= labels.get(label, NOTHING) - (assigned(stmt.body) - self._reaching(stmt, label))
                first = self.before(stmt.body, head, labels)
                if isinstance(stmt, ir.While):
                    return first if stmt.once else head
                return head - {stmt.var}
            case ir.Launch():
                return live | own | set(kernel_arguments(stmt))
        for body in blocks(stmt):
            live = self.before(body, live, labels)
        return live | own

    def _reaching(self, loop: ir.While | ir.For | ir.Tasks | ir.Lanes, label: ir.Label | None) -> Live:
        """What may keep its value from the start of an iteration up to a read, or up to a way out."""
        if (loop, label) not in self._reach:
            inner = Liveness()
            inner._reach = self._reach
            self._reach[loop, label] = inner.before(
                loop.body, NOTHING, {label: frozenset(assigned(loop.body))} if label else {}
            )
        return self._reach[loop, label]


def exposed(block: ir.Block) -> Live:
    """What the block may read before it has set it."""
    return Liveness().before(block, NOTHING)


def captured(block: ir.Block, results: tuple[ir.Var, ...] = ()) -> list[ir.Storage]:
    """What a block needs from outside to become a function of its own."""
    return by_age(exposed(block) | set(results))


def kernel_arguments(launch: ir.Launch) -> list[ir.Storage]:
    """The variables and arrays that a kernel takes from the host, with its switches last."""
    # Not in a weak dictionary, whose callbacks would swallow an interrupt that came during a collection.
    if "arguments" not in (known := vars(launch)):
        free = (
            storage for storage in captured(launch.body) if storage not in (*launch.shared, *launch.switches)
        )
        known["arguments"] = [*free, *launch.switches]
    return cast(list[ir.Storage], known["arguments"])


def surely_assigned(block: ir.Block) -> set[ir.Var]:
    """The variables that every path through the block assigns."""

    def only_writes(stmt: ir.Stmt) -> ir.Stmt:
        return rebuild(stmt, lambda _: ZERO, lambda inner: tuple(map(only_writes, inner)))

    changed = assigned(block)
    return changed - Liveness().before(tuple(map(only_writes, block)), frozenset(changed))


def without_dead_code(block: ir.Block, live: Set[ir.Storage]) -> ir.Block:
    """Drop the assignments that nothing reads, and the conditions that are then left empty."""
    while True:
        liveness = Liveness()
        liveness.before(block, frozenset(live))
        dead = {s for s, after in liveness.after.items() if _is_dead(s, after)}
        if not dead:
            return block
        block = _without(block, dead.__contains__)


def without_unread(block: ir.Block, spare: Set[ir.Var]) -> ir.Block:
    """Drop the assignments to those `spare` variables that nothing reads, unless to set others of them."""
    sources: dict[ir.Var, set[ir.Storage]] = {}
    read: set[ir.Storage] = set()
    for stmt in statements(block):
        is_spare = isinstance(stmt, ir.Assign) and stmt.var in spare
        reader = sources.setdefault(stmt.var, set()) if isinstance(stmt, ir.Assign) and is_spare else read
        reader |= own_mentions(stmt)
    while more := sources.keys() & read:
        read = read.union(*map(sources.pop, more))
    return (
        _without(block, lambda stmt: isinstance(stmt, ir.Assign) and stmt.var in sources)
        if sources
        else block
    )


def deciding_integers(block: ir.Block) -> set[ir.Storage]:
    """The integers that lead to a loop's test, a new array's size, or a branch that reads no memory."""
    sources: dict[ir.Storage, set[ir.Storage]] = {}
    found: set[ir.Storage] = set()
    for stmt in statements(block):
        if isinstance(stmt, ir.While | ir.Declare | ir.Allocate):
            found |= own_mentions(stmt)
        elif isinstance(stmt, ir.Assign | ir.If) and all(map(_is_integer, own := own_mentions(stmt))):
            (sources.setdefault(stmt.var, set()) if isinstance(stmt, ir.Assign) else found).update(own)
    while more := sources.keys() & found:
        found = found.union(*map(sources.pop, more))
    return set(filter(_is_integer, found))


def _is_integer(storage: ir.Storage) -> bool:
    return isinstance(storage, ir.Var) and not storage.type.is_float


def _is_dead(stmt: ir.Stmt, after: Live) -> bool:
    unused = isinstance(stmt, ir.Assign) and stmt.var not in after
    empty = isinstance(stmt, ir.If | ir.Scope) and not any(blocks(stmt))
    return (unused or empty) and not any(map(must_be_evaluated, walk(stmt)))


def _without(block: ir.Block, dead: Callable[[ir.Stmt], bool]) -> ir.Block:
    return tuple(rebuild(s, block=lambda inner: _without(inner, dead)) for s in block if not dead(s))

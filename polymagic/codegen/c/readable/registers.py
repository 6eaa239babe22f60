"""A thread's many variables as arrays, so that a loop can go through them."""

from __future__ import annotations

from collections.abc import Collection, Set

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import without_dead_code
from polymagic.ir.operations import const, dense
from polymagic.ir.relocation import Place, element, relocated
from polymagic.ir.traverse import (
    assigned,
    by_age,
    contains,
    layout_reads,
    mentioned,
    own_mentions,
    rebuild,
    statements,
    stored,
    substitute,
    walk,
)
from polymagic.ir.types import Type


def reading_in_place(body: ir.Block, shared: Collection[ir.Array]) -> ir.Block:
    """Read shared memory where its values are used. A compiler reads each cell only once all the same."""
    unaliased = set(shared) - {s.source for s in statements(body) if isinstance(s, ir.Rebind)}

    def forwarded(block: ir.Block) -> ir.Block:
        known: dict[ir.Var, ir.Expr] = {}
        done = []
        for stmt in block:
            if known:
                changed = (
                    assigned((stmt,))
                    | stored((stmt,))
                    | (unaliased if contains((stmt,), ir.Barrier) else set())
                )
                known = {v: load for v, load in known.items() if changed.isdisjoint({v, *mentioned(load)})}
            done.append(new := rebuild(substitute((stmt,), known)[0], block=forwarded))
            match new:
                case ir.Assign(var, ir.Load(array, checked=False) as load) if array in unaliased:
                    known |= {} if var in mentioned(load) else {var: load}
        return tuple(done)

    return without_dead_code(forwarded(body), set()) if unaliased else body


class RegisterArrays:
    """Makes one array of the variables that have the same name and type, the oldest first.

    `body` has their elements in their place.
    """

    def __init__(self, body: ir.Block, arguments: Set[ir.Storage]) -> None:
        nodes = list(walk(body))
        layouts = {each for node in nodes for each in layout_reads(node)}
        loops = [node for node in nodes if isinstance(node, ir.For)]
        proved = (node.index for node in nodes if isinstance(node, ir.Load | ir.Store) and not node.checked)
        # Indices stay variables, so that their sums can be compared.
        fixed = {*arguments, *layouts, *(loop.var for loop in loops)}
        fixed = fixed.union(*map(mentioned, proved), *map(own_mentions, loops))
        taken = {each.name for each in layouts if isinstance(each, ir.Array)}
        families: dict[tuple[str, Type], list[ir.Var]] = {}
        for var in by_age(assigned(body) - fixed):
            families.setdefault((var.name, var.type), []).append(var)
        homes: dict[Place, ir.Load] = {}
        self._scalars: dict[ir.Load, ir.Var] = {}
        for (name, type), members in families.items():
            array = dense(f"{name}_reg" if name in taken else name, type, [const(len(members))])
            for position, var in enumerate(members):
                homes[var] = element(array, const(position))
                self._scalars[homes[var]] = ir.Var(array.name, type)
        self.body = relocated(body, homes.get)

    def where_indexed(self, body: ir.Block) -> ir.Block:
        """Declare the arrays that some loop goes through, and turn the others back into variables."""
        accesses = (node for node in walk(body) if isinstance(node, ir.Load | ir.Store))
        indexed = {each.array for each in accesses if ir.Load(each.array, each.index) not in self._scalars}
        arrays = indexed & {load.array for load in self._scalars}
        scalars: dict[Place, ir.Var] = {k: var for k, var in self._scalars.items() if k.array not in arrays}
        return (*(ir.Declare(each, zeroed=False) for each in by_age(arrays)), *relocated(body, scalars.get))

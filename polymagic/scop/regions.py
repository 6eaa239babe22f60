"""The regions of a function: the loop nests that the model describes, each with its guard."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import Live, Liveness
from polymagic.ir.traverse import (
    arrays_of,
    statements,
)
from polymagic.scop.guard import Guard
from polymagic.scop.model import Dependence, Loop, Scop
from polymagic.scop.reductions import shared_by
from polymagic.scop.variants.tables import Table, find_tables
from polymagic.scop.variants.variant import Variant

UNCOUNTED = "its number of iterations is not known when it starts, or is not linear in the loops around it"
ENDS_EARLY = "it can end early, by `break`, `return` or a test on what it computes"


@dataclass(eq=False)
class Region:
    """A stretch of the source that is modelled as one SCoP, with its guard and the code around that.

    `before`, the guard, the nest and `after` together do what `code` does to `results`. That is `loop`, and
    perhaps some loops after it. What stood between those and now comes first is `early`.

    A region that is `opened` only contributes its guard: the loops inside it have regions of their own.

    In a variant of the source's loop, it runs only `when` some conditions hold, or `is_helper` to another
    region, which has a `remark` on that.
    """

    loop: ir.While
    code: ir.Block
    before: ir.Block
    guard: Guard
    scop: Scop
    after: ir.Block
    results: tuple[ir.Var, ...]
    carried: dict[Loop, list[Dependence]]
    opened: bool = False
    early: ir.Block = ()
    when: tuple[ir.Expr, ...] = ()
    is_helper: bool = False
    remark: str = ""

    def parallel_loops(self) -> set[ir.SourceLoop]:
        """The source's loops that carry no dependence, or only those of reductions."""
        totals = {loop: shared_by(self.scop.inside(loop), self.scop.fast_math) for loop in self.carried}
        free = (loop for loop, found in self.carried.items() if all(d.storage in totals[loop] for d in found))
        return {loop.source for loop in free if loop.source}


@dataclass(frozen=True)
class Requests:
    """The loops that the user has `claimed` to be parallel, and the groups that are to be `fused`."""

    claimed: frozenset[ir.SourceLoop] = frozenset()
    fused: tuple[frozenset[ir.SourceLoop], ...] = ()


@dataclass
class Model:
    """The regions of a function, by their outermost loops, and why other loops head none.

    `rare` has the branches whose second side is only for arrays that overlap, with the results of that side.
    `variants` has the code that runs in place of some loops. While one is tried, in a model of its own,
    `tried` has it and those that it is part of.
    """

    function: ir.Function
    fast_math: bool
    requests: Requests
    regions: dict[ir.Stmt, Region] = field(default_factory=dict)
    refusals: dict[ir.SourceLoop, str] = field(default_factory=dict)
    rare: dict[ir.Stmt, tuple[ir.Var, ...]] = field(default_factory=dict)
    variants: dict[ir.Stmt, ir.Block] = field(default_factory=dict)
    tried: tuple[Variant, ...] = ()

    def absorb(self, part: Model) -> None:
        self.regions |= part.regions
        self.refusals |= part.refusals
        self.rare |= part.rare
        self.variants |= part.variants

    def forget(self, loop: ir.While) -> None:
        for stmt in statements((loop,)):
            for table in (self.regions, self.rare, self.variants):
                table.pop(stmt, None)
            if isinstance(stmt, ir.While):
                self.refusals.pop(stmt.source, None)

    def regions_in(self, block: ir.Block) -> Iterator[Region]:
        for stmt in statements(block):
            yield from (
                [self.regions[stmt]] if stmt in self.regions else self.regions_in(self.variants.get(stmt, ()))
            )

    @functools.cached_property
    def aliased(self) -> Live:
        """The views and what they may point to, which can be read under another name at any time."""
        rebinds = (s for s in statements(self.function.body) if isinstance(s, ir.Rebind))
        return frozenset(array for rebind in rebinds for array in arrays_of(rebind))

    @functools.cached_property
    def live(self) -> Mapping[ir.Stmt, Live]:
        """What may be read, under its own name, after each statement."""
        outside = [storage for storage in self.function.inputs if isinstance(storage, ir.Array)]
        (liveness := Liveness()).before(self.function.body, frozenset([*self.function.results, *outside]))
        return liveness.after

    @functools.cached_property
    def tables(self) -> dict[ir.Array, Table]:
        return find_tables(self.function.body)

    @functools.cached_property
    def nested(self) -> set[ir.SourceLoop]:
        """The loops that stand in other loops."""
        bodies = (s.body for s in statements(self.function.body) if isinstance(s, ir.While))
        return {s.source for body in bodies for s in statements(body) if isinstance(s, ir.While)}

    @functools.cached_property
    def exclusive(self) -> set[ir.Array]:
        """The local arrays that have memory of their own, which only `movable` ones can point to."""
        found = statements(self.function.body)
        return {s.array for s in found if isinstance(s, ir.Declare | ir.Allocate)} - self.movable

    @functools.cached_property
    def movable(self) -> set[ir.Array]:
        return {s.array for s in statements(self.function.body) if isinstance(s, ir.Rebind)}

    def may_overlap(self, first: ir.Array, second: ir.Array) -> bool:
        return self.exclusive.isdisjoint((first, second)) or not self.movable.isdisjoint((first, second))

"""What is known of the arrays that a function makes on its way, so that most need never exist.

An array that an expression fills keeps that expression as its *formula*. A later statement may compute the
formula in place of a load, until something stores to the array or to what the formula reads. The code that
fills the array is *deferred*: it is written, where the array was made, only if something does load from it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass, field

from polymagic.errors import Span
from polymagic.frontends.python.values import Lazy
from polymagic.ir import nodes as ir
from polymagic.ir.traverse import assigned, statements

_LOADED = "it is sliced, broadcast or written, or is read in an inner loop or after its operands change"


@dataclass(frozen=True)
class Deferred:
    """Code that `write` emits for the `gap`, if anything needs the storage that it `sets`."""

    gap: ir.Label
    sets: tuple[ir.Storage, ...]
    write: Callable[[], object]
    span: Span


@dataclass
class Doubt:
    """A copy of a `source`, where NumPy may make a view. It was made in a `loop`, after so many `writes`.

    The two agree if the copy is not written, and not `read_late`, after the source may have been.
    """

    source: ir.Array
    loop: object
    writes: int
    span: Span
    read_late: bool = False


@dataclass(frozen=True)
class Origin:
    """Where an array was made."""

    name: str
    span: Span
    is_costly: bool = field(compare=False)


@dataclass(frozen=True)
class Use:
    """One computing of an array's formula, at some `line` and in the loops of some `counters`."""

    array: ir.Array
    line: int
    counters: Set[ir.Storage]


@dataclass
class Temporaries:
    """`loop` stands for the body of the innermost loop that is being translated, and is None outside any."""

    loop: object = None
    # Arrays that this function made, which only those that are `roaming` views can overlap.
    fresh: set[ir.Array] = field(default_factory=set)
    roaming: set[ir.Array] = field(default_factory=set)
    # Arrays that NumPy may not lay out in C order, as we do.
    unordered: set[ir.Array] = field(default_factory=set)
    # Whether any index arrays so far had a slice before them. NumPy lays out such a result in another order.
    has_inner_indices: bool = False
    # The array of each assignment so far.
    writes: list[ir.Array] = field(default_factory=list)
    deferred: list[Deferred] = field(default_factory=list)
    # What stands for each deferred check of index arrays that no load or store has made needless.
    unchecked: set[ir.Storage] = field(default_factory=set)
    doubts: dict[ir.Array, Doubt] = field(default_factory=dict)
    origins: dict[ir.Array, Origin] = field(default_factory=dict)
    # Why some of those are stored, whatever follows.
    reasons: dict[ir.Array, str] = field(default_factory=dict)
    uses: list[Use] = field(default_factory=list)
    # Those whose costly formula an earlier translation computed more than once.
    repeated: Set[Origin] = frozenset()
    _formulas: dict[ir.Array, tuple[Lazy, object]] = field(default_factory=dict)

    def may_share(self, first: ir.Array, second: ir.Array) -> bool:
        pair = {first, second}
        return first is second or not pair & self.fresh or bool(pair & self.roaming)

    def define(self, array: ir.Array, formula: Lazy) -> None:
        self._formulas[array] = formula, self.loop

    def formula(self, array: ir.Array) -> Lazy | None:
        """It does not hold in an inner loop, whose later statements may yet store."""
        found, loop = self._formulas.get(array, (None, None))
        return found if loop is self.loop else None

    def forget(self, arrays: Iterable[ir.Array] | None = None) -> None:
        """Drop the formulas of some arrays, or of all."""
        for array in list(self._formulas) if arrays is None else arrays:
            self._formulas.pop(array, None)

    def record_write(self, target: ir.Array) -> None:
        self.writes.append(target)
        self.forget(
            [
                array
                for array, (formula, _) in self._formulas.items()
                if any(self.may_share(target, each) for each in (array, *(v.array for v in formula.reads)))
            ]
        )

    def record_read(self, array: ir.Array) -> None:
        """For an array that is read by its name."""
        if doubt := self.doubts.get(array):
            doubt.read_late |= doubt.loop is not self.loop or self.is_outdated(doubt)

    def is_outdated(self, doubt: Doubt) -> bool:
        return any(self.may_share(doubt.source, each) for each in self.writes[doubt.writes :])

    def _fates(self, body: ir.Block) -> Iterator[tuple[ir.Array, Origin, list[int], bool]]:
        """For each array in the finished code, the line of each use of its formula, and if it is stored."""
        counters = assigned(body)
        stored = {stmt.array for stmt in statements(body) if isinstance(stmt, ir.Declare | ir.Allocate)}
        lines: dict[ir.Array, dict[frozenset[ir.Storage], int]] = {}
        for use in self.uses:
            if own := frozenset(use.counters & counters):
                lines.setdefault(use.array, {})[own] = use.line
        for array, origin in self.origins.items():
            if array in stored or array in lines:
                yield array, origin, list(lines.get(array, {}).values()), array in stored

    def computed_again(self, body: ir.Block) -> set[Origin]:
        """The arrays that it would be cheaper to store."""
        fates = self._fates(body)
        return {origin for _, origin, lines, stored in fates if origin.is_costly and len(lines) + stored > 1}

    def account(self, body: ir.Block, names: Set[str], returned: Set[ir.Array]) -> tuple[ir.Temporary, ...]:
        """What became of the arrays with these names."""
        found = {}
        for array, origin, lines, stored in self._fates(body):
            if origin.name in names and array not in returned:
                why = (self.reasons[array] or _LOADED) if stored else None
                found[origin] = ir.Temporary(origin.name, origin.span.line, tuple(sorted(set(lines))), why)
        return tuple(found.values())

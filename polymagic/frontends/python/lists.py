"""Lists whose items are assigned. Each item is a variable, and an assignment makes a new list of them.

That is right only for a list with one name. So a list that is read from a variable remembers that *holder*,
and a variable cannot be both written and *shared*, which it is once its list has got a second name.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import mixed
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.values import Items, Maybe, Number, Value, are_alike, contents, refilled
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, all_of, op

# The holder of a list that came from outside, or that is in two places at once.
ELSEWHERE = (None, "")
Holders = frozenset[Hashable]


def has_lists(value: Value) -> bool:
    return any(isinstance(each, Items) for each in contents(value))


def _with_holders(value: Value, change: Callable[[Holders], Holders]) -> Value:
    if isinstance(value, Maybe):
        return replace(value, value=_with_holders(value.value, change))
    if not (isinstance(value, tuple) and has_lists(value)):
        return value
    made = refilled(value, (_with_holders(item, change) for item in value))
    return made.held_by(change(made.holders)) if isinstance(made, Items) else made


def held(value: Value, holder: Hashable) -> Value:
    """A value in which each list has one more holder."""
    return _with_holders(value, lambda holders: holders | {holder})


def _holders(value: Value) -> set[Any]:
    return {holder for each in contents(value) if isinstance(each, Items) for holder in each.holders}


def released(result: Value, path: Hashable) -> Value:
    """A function's result, without those of the function's variables as holders that it has only once."""

    def count(value: Value, holder: Hashable) -> int:
        if isinstance(value, Items) and holder in value.holders:
            return 1
        inner = value if isinstance(value, tuple) else [value.value] if isinstance(value, Maybe) else []
        return sum(count(each, holder) for each in inner)

    gone = {holder for holder in _holders(result) if holder[0] == path and count(result, holder) == 1}
    return _with_holders(result, lambda holders: holders - gone) if gone else result


@dataclass
class Sharing:
    """The variables whose lists are written, and those whose lists are shared, anywhere in a function."""

    _written: set[Hashable] = field(default_factory=set)
    _shared: set[Hashable] = field(default_factory=set)

    def write(self, holder: Hashable) -> None:
        self._written.add(holder)
        self.share([])

    def share(self, holders: Iterable[Hashable]) -> None:
        self._shared.update(holders)
        if both := self._written & self._shared:
            name = min(holder[1] for holder in both)  # type: ignore[index]
            raise Refusal(
                f"the list `{name}` is changed, and may also have another name",
                "Copy it with list(...), or use an array from np.zeros.",
            )

    def bind(self, holder: Any, value: Value) -> Value:
        """Note that a variable gets a value, and give what it is to keep.

        The variables of a caller cannot change before this function returns, and are left alone.
        """
        if not (holders := _holders(value)):
            return value
        self.share([holder, *(each for each in holders if each[0] == holder[0])])
        return held(value, ELSEWHERE) if holder in holders else value


def lengths(value: Value) -> list[int]:
    """The lengths of a list and of those in it, as deep as they are all alike."""
    found, level = [], [value]
    while level and isinstance(first := level[0], Items) and all(are_alike(first, each) for each in level):
        found.append(len(first))
        level = [item for each in level if isinstance(each, Items) for item in each]
    return found


def replaced(b: Builder, old: Value, indices: Sequence[ir.Expr], new: Value, cond: ir.Expr = TRUE) -> Value:
    """A list with another item at some steady indices, if a condition holds."""
    if cond == FALSE:
        return old
    if not indices:
        return new if cond == TRUE else _chosen(b, cond, new, old)
    assert isinstance(old, tuple)
    tests = (op("eq", indices[0], k) for k in range(len(old)))
    items = (
        item if test == FALSE else replaced(b, item, indices[1:], new, all_of([cond, test]))
        for item, test in zip(old, tests, strict=True)
    )
    return refilled(old, items)


def _chosen(b: Builder, cond: ir.Expr, new: Value, old: Value) -> Value:
    if isinstance(new, Number) and isinstance(old, Number):
        return b.kept(mixed.choose(b, cond, new, old))
    if not (isinstance(new, tuple) and isinstance(old, tuple) and are_alike(new, old)):
        raise Refusal("only a list of numbers can be assigned at a variable index", "Use an array.")
    return refilled(old, (_chosen(b, cond, *pair) for pair in zip(new, old, strict=True)), new)

"""Masks and index arrays as subscripts, for reading and for writing."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from polymagic.frontends.common import views
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import arrays, folds, lazy, mixed, parameters, reductions, unread
from polymagic.frontends.python.arrays import Key, Slice
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import as_index, forced, stored
from polymagic.frontends.python.elements import by_value, converted, for_each, load, new_array, store
from polymagic.frontends.python.values import (
    NONE,
    Arrayish,
    Dtype,
    Fixed,
    Index,
    Lazy,
    Number,
    Scalar,
    Selection,
    Value,
    View,
    describe,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, all_of, op, select
from polymagic.ir.traverse import substitute
from polymagic.ir.types import BOOL, I64

_ALL = Slice(NONE, NONE, NONE)
_MASK_SHAPE = "a mask does not have the shape of the array"


def _is_array(key: Key) -> bool:
    return isinstance(key, tuple) or (isinstance(key, View | Lazy) and bool(key.shape))


def is_advanced(keys: Sequence[Key]) -> bool:
    return any(map(_is_array, keys))


def subscripted(b: Builder, view: View, keys: Sequence[Key]) -> Masked | Indexed:
    """The elements that some subscripts choose, among which are arrays."""
    keys = [
        parameters.new_from(b, key, NONE if key else Fixed(int)) if isinstance(key, tuple) else key
        for key in keys
    ]
    match keys:
        case [View() | Lazy() as mask] if mask.dtype.type == BOOL and len(mask.shape) == len(view.shape):
            b.check_equal(mask.shape, view.shape, IndexError, _MASK_SHAPE)
            return Masked(b, view, _mask(b, mask))
    return Indexed.of(b, view, keys)


def _mask(b: Builder, mask: Arrayish) -> Lazy:
    """A mask as an expression that may be computed again, or never."""
    found = lazy.inlined(b, mask)
    return lazy.loaded(b, lazy.evaluated(b, found, "mask")) if found.raises else found


@functools.cache
def _any_index(rank: int) -> Index:
    return [ir.Var("any", I64) for _ in range(rank)]


def _key(b: Builder, mask: Lazy) -> Hashable:
    """What is equal for two masks that are written alike, and so choose the same elements."""
    with b.apart() as code:
        found = mask.number(_any_index(len(mask.shape))).expr
    if len(code) > 8 or not all(isinstance(stmt, ir.Assign) for stmt in code):
        return object()
    for stmt in reversed(code):
        assert isinstance(stmt, ir.Assign)
        found = substitute(found, {stmt.var: stmt.value})
    return mask.shape, found


def compressed(b: Builder, mask: Lazy, sources: Sequence[Lazy]) -> list[View]:
    """For each source, an array of its elements where a mask is set. Only what is used is worked out."""
    b.steady.add(count := ir.Var("count", I64))
    counting = folds.Plain("count", Dtype(I64), "add", 0)
    b.defer([count], lambda: b.code.append(ir.Assign(count, reductions.whole(b, counting, mask).expr)))
    with b.apart() as declarations:
        results = [new_array(b, b.wanted_name, [count], each.dtype, zeroed=False) for each in sources]
    taken = ir.Var("taken", I64)

    def take(index: Index) -> None:
        is_set = mask.number(index).expr
        with b.apart() as then:
            for result, source in zip(results, sources, strict=True):
                store(b, result, [taken], source.number(index))
        b.code.append(ir.If(is_set, (*then, ir.Assign(taken, op("add", taken, 1)))))

    def write() -> None:
        b.code += [*declarations, ir.Assign(taken, ZERO)]
        for_each(b, mask.shape, take, "chosen", hidden=True)

    b.defer([each.array for each in results], write)
    return results


def nonzero(b: Builder, a: Value) -> tuple[View, ...]:
    truths = lazy.elementwise(b, lambda b, x: Scalar((x.truth,), Dtype(BOOL)), parameters.array(b, a))
    if not isinstance(truths, Lazy):
        raise Refusal("`nonzero` needs an array of at least one dimension")
    mask = _mask(b, truths)

    def along(d: int) -> Lazy:
        return Lazy(mask.shape, Dtype(I64), lambda index: Scalar((index[d],), Dtype(I64)), ())

    return tuple(compressed(b, mask, [along(d) for d in range(len(mask.shape))]))


@dataclass
class Masked:
    """The elements of a view where a mask of its shape is set."""

    b: Builder
    view: View
    mask: Lazy

    def read(self) -> Lazy:
        b, values = self.b, replace(lazy.inlined(self.b, self.view), shape=self.mask.shape, selection=None)
        (result,) = compressed(b, self.mask, [values])
        chosen = Selection(_key(b, self.mask), self.mask, values)
        reads, weight = (*self.mask.reads, *values.reads), self.mask.weight + values.weight
        return replace(lazy.loaded(b, result), elsewhere=reads, selection=chosen, weight=weight)

    def write(self, value: Value) -> None:
        b, view, chosen = self.b, self.view, None
        if isinstance(number := by_value(b, value), Number):
            new: Value = converted(b, stored if number is value else forced, number, view.dtype)
        elif isinstance(value, View | Lazy) and (chosen := lazy.inlined(b, value).selection):
            new = chosen.values
        is_in_step = isinstance(number, Number) or (chosen and chosen.key == _key(b, self.mask))
        if not is_in_step or view.array.layout == "tangled":
            if len(parameters.array(b, value).shape) > 1:
                raise Refusal("what is assigned through a mask may have only one dimension")
            return self.indexed().write(value)

        def choose(b: Builder, is_set: Scalar, x: Scalar, old: Scalar) -> Number:
            return mixed.choose(b, is_set.expr, b.kept(forced(b, x, view.dtype)), b.kept(old))

        old = replace(lazy.loaded(b, view), shape=self.mask.shape)
        arrays.assign(b, view, lazy.elementwise(b, choose, self.mask, new, old))

    def indexed(self) -> Indexed:
        return Indexed.of(self.b, self.view, nonzero(self.b, self.mask))


@dataclass
class Indexed:
    """The elements of a view that index arrays choose. Their common shape stands at axis `start`."""

    b: Builder
    view: View
    indices: dict[int, Arrayish]
    common: tuple[ir.Expr, ...]
    start: int

    @classmethod
    def of(cls, b: Builder, view: View, keys: Sequence[Key]) -> Indexed:
        plain = _without_masks(b, view, keys)
        advanced = [k for k, key in enumerate(plain) if not isinstance(key, Slice | Fixed)]
        is_together = advanced[-1] - advanced[0] == len(advanced) - 1
        basic = arrays.subscript(b, view, [_ALL if _is_array(key) else key for key in plain])
        # Each key but a number gives the basic view an axis, and `...` as many as are left.
        skipped = len(view.shape) - sum(key not in (NONE, Fixed(...)) for key in plain)
        widths = [
            skipped if key == Fixed(...) else int(k not in advanced or _is_array(key))
            for k, key in enumerate(plain)
        ]
        unread.check_row(b, basic)
        indices = {
            sum(widths[:k]): key for k, key in enumerate(plain) if isinstance(key, View | Lazy) and key.shape
        }
        for index in (each for each in indices.values() if each.dtype.level != 1):
            raise Refusal(f"a subscript must be of integers or booleans, not {describe(index)}")
        b.arrays.has_inner_indices |= max(indices) >= len(indices)
        common = lazy.broadcast_shape(b, [each.shape for each in indices.values()])
        for each in indices.values():
            lazy.check_broadcast(b, each.shape, common, IndexError)
        return cls(b, basic, indices, common, sum(widths[: advanced[0]]) if is_together else 0)

    @property
    def shape(self) -> tuple[ir.Expr, ...]:
        rest = [extent for d, extent in enumerate(self.view.shape) if d not in self.indices]
        return *rest[: self.start], *self.common, *rest[self.start :]

    def _locator(self, indices: Sequence[Lazy]) -> Callable[[Index], Index]:
        b, view, end = self.b, self.view, self.start + len(self.common)

        def locate(index: Index) -> Index:
            place = [*index[: self.start], *index[end:]]
            for d, array in zip(self.indices, indices, strict=True):
                number, size = array.number(index[self.start : end]), view.shape[d]
                at = b.saved(as_index(number), "index")
                if not (number.nonnegative or number.dtype.type.kind == "u"):
                    at = select(op("lt", at, 0), op("add", at, size), at)
                place.insert(
                    d, at if view.spans(d) else views.within(at, size, f"{view.array.name}[...]", b.span)
                )
            return place

        return locate

    def _checking(self, indices: Sequence[Lazy]) -> Callable[[Index], Index]:
        """A locator. The subscripts get a loop of their own to check them, if the rows that they choose may
        be empty or if it is never called."""
        b, view, locate = self.b, self.view, self._locator(indices)
        rest = [extent for d, extent in enumerate(view.shape) if d not in self.indices]

        def check(index: Index) -> None:
            place = locate([*[ZERO] * self.start, *index, *[ZERO] * (len(rest) - self.start)])
            unread.check_element(b, view.array, ((place[d], view.shape[d]) for d in self.indices))

        b.arrays.unchecked.add(marker := ir.Var("checked", BOOL))
        b.defer([marker], lambda: for_each(b, self.common, check, "check", hidden=True))
        has_elements = b.surely(all_of(op("lt", 0, extent) for extent in rest))

        def located(index: Index) -> Index:
            if has_elements:
                b.arrays.unchecked.discard(marker)
            return locate(index)

        return located

    def read(self) -> Lazy:
        indices = [lazy.stretched(self.b, each, self.common) for each in self.indices.values()]
        locate, view = self._checking(indices), self.view

        def element(index: Index) -> Number:
            self.b.subscripted.update((found := load(self.b, view, locate(index))).parts)
            return found

        reads = (view, *(read for each in indices for read in each.reads))
        weight = sum(1 + each.weight for each in indices)
        return Lazy(self.shape, view.dtype, element, (), elsewhere=reads, weight=weight, raises=True)

    def _apart(self, array: Arrayish, shape: Sequence[ir.Expr]) -> Lazy:
        """An array that the stores cannot change, in some shape."""
        b, target = self.b, self.view.array
        if any(b.arrays.may_share(view.array, target) for view in lazy.inlined(b, array).reads):
            array = lazy.evaluated(b, array, "copy", has_formula=False)
        return lazy.stretched(b, array, shape)

    def write(self, value: Value, combine: Callable[[Scalar, Number], Number] | None = None) -> None:
        """Of repeated subscripts the last wins, unless each value is to `combine` with the old one."""
        b, view = self.b, self.view
        locate = self._checking([self._apart(each, self.common) for each in self.indices.values()])
        if isinstance(number := by_value(b, value), Number):
            how = stored if number is value else forced
            own = b.kept(number if combine else converted(b, how, number, view.dtype))
            source = Lazy(self.shape, view.dtype, lambda _: own, ())
        else:
            source = self._apart(parameters.array(b, value), self.shape)

        def one(index: Index) -> None:
            place, new = locate(index), source.element(index)
            new = combine(load(b, view, place), new) if combine else new
            store(b, view, place, converted(b, forced, new, view.dtype))

        for_each(b, self.shape, one)
        b.arrays.record_write(view.array)

    def indexed(self) -> Indexed:
        return self


def _without_masks(b: Builder, view: View, keys: Sequence[Key]) -> list[Key]:
    """The same subscripts, with index arrays for each mask."""

    def axes_taken(key: Key) -> int:
        is_mask = isinstance(key, View | Lazy) and key.dtype.type == BOOL
        return (
            len(key.shape) if is_mask and isinstance(key, View | Lazy) else int(key not in (NONE, Fixed(...)))
        )

    found, d = list[Key](), 0
    if (skipped := len(view.shape) - sum(map(axes_taken, keys))) < 0:
        raise Refusal(f"too many subscripts for {describe(view)}")
    for key in keys:
        if isinstance(key, View | Lazy) and key.dtype.type == BOOL:
            b.check_equal(key.shape, view.shape[d : d + len(key.shape)], IndexError, _MASK_SHAPE)
            found += nonzero(b, key)
        else:
            found.append(key)
        d += skipped if key == Fixed(...) else axes_taken(key)
    return found

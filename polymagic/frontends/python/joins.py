"""Where paths meet, each live variable gets one place, and each path moves its value there."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from polymagic.frontends.python import lazy, mixed
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.elements import read_early
from polymagic.frontends.python.refusals import TwoTypes
from polymagic.frontends.python.values import (
    Dtype,
    Maybe,
    Mixed,
    Number,
    Scalar,
    Value,
    View,
    are_alike,
    contents,
    describe,
    refilled,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, ONE, TRUE, ZERO, all_of, const, dense, offset, op, total
from polymagic.ir.traverse import mentioned
from polymagic.ir.types import BOOL, I64

Scope = dict[str, Value]
_SOME_FLAG = ir.Var("flag", BOOL)


@dataclass(frozen=True)
class Edge:
    """A path into a join: the variables at its end, and the label of the gap that its moves will fill."""

    scope: Mapping[str, Value]
    gap: ir.Label


@dataclass(frozen=True)
class Moving(View):
    """The type of a variable that stands for different arrays, of which this view is the least orderly.

    `kept` has the extents that are the same on every path, and None for the others.
    """

    kept: tuple[ir.Expr | None, ...] = ()


def _moving(view: View, kept: Iterable[ir.Expr | None]) -> Moving:
    return Moving(view.array, view.axes, view.shape, view.dtype, view.is_element, tuple(kept))


def _kept(view: View) -> Sequence[ir.Expr | None]:
    return view.kept if isinstance(view, Moving) else view.shape


def unify(a: Value, b: Value, name: str) -> Value:
    """A value whose type serves for both.

    Only its type matters, and the constants in a mixed number, unless it is one view that both are.
    """
    if isinstance(a, Maybe) or isinstance(b, Maybe):
        flag = a.flag if isinstance(a, Maybe) else b.flag  # type: ignore[union-attr]
        return Maybe(unify(_bare(a), _bare(b), name), flag)
    if isinstance(a, View) and isinstance(b, View) and (a.dtype, len(a.shape)) == (b.dtype, len(b.shape)):
        kept = (x if x == y else None for x, y in zip(_kept(a), _kept(b), strict=True))
        return a if a == b else _moving(max(a, b, key=_disorder), kept)
    if isinstance(x := _as_number(a), Number) and isinstance(y := _as_number(b), Number):
        return _unify_numbers(x, y)
    if isinstance(a, tuple) and isinstance(b, tuple) and are_alike(a, b):
        return refilled(a, (unify(x, y, name) for x, y in zip(a, b, strict=True)), b)
    if a == b and not isinstance(a, tuple):
        return a
    raise TwoTypes(
        f"{name} may be {describe(a)} or {describe(b)} here", "Give it one type, or use two variables."
    )


def _bare(value: Value) -> Value:
    return value.value if isinstance(value, Maybe) else value


def _disorder(view: View) -> int:
    return 2 if view.array.layout == "tangled" else not view.is_dense


def _as_number(value: Value) -> Value:
    """Take an array of no dimensions for its number, as when it meets anything but its like."""
    return Scalar.any(value.dtype, False) if isinstance(value, View) and not value.shape else value


def _constants(x: Scalar) -> tuple[ir.Expr, ...] | None:
    return x.parts if all(isinstance(part, ir.Const) for part in x.parts) else None


def _unify_numbers(a: Number, b: Number) -> Number:
    dtypes = dict.fromkeys([*mixed.types_of(a), *mixed.types_of(b)])
    dtype, others = mixed.main_type(dtypes), []
    main = Scalar.any(dtype, all(mixed.held_in(x, dtype).nonnegative for x in (a, b)))
    for other in (each for each in dtypes if each != dtype):
        first, *_, last = [own for x in (a, b) if (own := mixed.arm(x, other)[1])] * 2
        is_constant = _constants(first) and first.parts == last.parts
        others.append(
            (_SOME_FLAG, first if is_constant else Scalar.any(other, first.nonnegative and last.nonnegative))
        )
    if others:
        return Mixed(main, tuple(others))
    is_constant = isinstance(a, Scalar) and isinstance(b, Scalar) and _constants(a) and a.parts == b.parts
    return a if is_constant else main


def hoping(like: Value | None, entry: Value | None) -> Value | None:
    """The type at the top of a loop, on the guess that its other types keep their first values.

    What it keeps of a view is taken from the `entry`, since the type may be from an earlier attempt.
    """
    if isinstance(like, View) and isinstance(entry, View) and len(like.shape) == len(entry.shape):
        kept = (None if old is None else new for old, new in zip(_kept(like), entry.shape, strict=True))
        return _moving(like, kept) if isinstance(like, Moving) else entry
    if isinstance(like, tuple) and isinstance(entry, tuple) and are_alike(like, entry):
        return refilled(
            like, (hoping(x, y) or x if _has_views(x) else x for x, y in zip(like, entry, strict=True))
        )
    if not (isinstance(like, Mixed) and isinstance(entry, Number)):
        return like
    return replace(
        like, others=tuple((flag, mixed.arm(entry, own.dtype)[1] or own) for flag, own in like.others)
    )


def _has_views(value: Value) -> bool:
    return any(isinstance(each, View) for each in contents(value))


def _keeps_sign(value: Scalar) -> bool:
    """Whether a value's type at a join records that it is never negative.

    A float's type includes that it is never negative, so the root of a sum of squares needs no check.
    """
    return value.nonnegative and value.dtype.level == 2


def signature(value: Value | None) -> object:
    """A key that is equal for values of the same type."""
    match value:
        case Scalar():
            return value.dtype, _keeps_sign(value)
        case Mixed(main, others):
            return signature(main), {(signature(own), _constants(own)) for _, own in others}
        case Moving():
            return value.dtype, _disorder(value), [extent is None for extent in value.kept]
        case View():
            return "one view"
        case Maybe(inner):
            return "maybe", signature(inner)
        case tuple():
            return tuple(map(signature, value)), getattr(value, "holders", None)
    return value


def layout(view: View) -> tuple[ir.Expr, list[ir.Expr]]:
    """The offset of a view's first element in its array, and its strides."""
    array = view.array
    starts = [axis.start for axis in view.axes]
    first = offset(array, [*starts, ZERO] if view.dtype.is_complex else starts)
    steps = [
        (axis.along, op("mul", axis.step, stride))
        for axis, stride in zip(view.axes, array.strides, strict=False)
    ]
    return first, [total(step for along, step in steps if along == d) for d in range(len(view.shape))]


@dataclass
class Joins:
    """The joins of one function. `gaps` has the moves of each edge."""

    b: Builder
    gaps: dict[ir.Label, ir.Block]
    _variables: dict[tuple[str, Dtype], tuple[ir.Var, ...]] = field(default_factory=dict)
    _set_by_moves: dict[ir.Array, set[ir.Var]] = field(default_factory=dict)

    def edge(self, scope: Scope) -> Edge:
        self.b.code.append(ir.Scope(gap := ir.Label("gap"), ()))
        return Edge(dict(scope), gap)

    def variables(self, name: str, dtype: Dtype) -> tuple[ir.Var, ...]:
        """The variables that hold a name's value of one type.

        A name has one place for each type that it takes, so a path that keeps the type moves nothing.
        """
        if (name, dtype) not in self._variables:
            names = (f"{name}.real", f"{name}.imag") if dtype.is_complex else (name,)
            self._variables[name, dtype] = tuple(ir.Var(each, dtype.type) for each in names)
        return self._variables[name, dtype]

    def common_type(self, name: str, values: Sequence[Value | None]) -> Value | None:
        present = [value for value in values if value is not None]
        result = present[0] if present else None
        for value in present[1:]:
            result = unify(result, value, f"`{name}`")  # type: ignore[arg-type]
        if result is None or (len(present) == len(values) and not isinstance(result, Maybe)):
            return result
        flag = result.flag if isinstance(result, Maybe) else self.variables(f"{name} is set", Dtype(BOOL))[0]
        return Maybe(self._loosened(_bare(result)), flag)

    def _loosened(self, like: Value) -> Value:
        """The type of a value that some paths lack, where neither its array nor its extents need exist."""
        if isinstance(like, View):
            return _moving(like, (n if n and self.b.sizes.is_given(n) else None for n in _kept(like)))
        return refilled(like, map(self._loosened, like)) if isinstance(like, tuple) else like

    def place(self, name: str, like: Value) -> Value:
        match like:
            case Scalar():
                return Scalar(self.variables(name, like.dtype), like.dtype, _keeps_sign(like))
            case Mixed(main, others):
                places = (self._other(name, own) for _, own in others)
                return Mixed(
                    Scalar(self.variables(name, main.dtype), main.dtype, _keeps_sign(main)), tuple(places)
                )
            case Moving():
                return self._view(name, like)
            case Maybe(inner):
                return Maybe(self.place(name, inner), self.variables(f"{name} is set", Dtype(BOOL))[0])
            case tuple():
                return refilled(like, (self.place(f"{name}[{k}]", item) for k, item in enumerate(like)))
        return like

    def _other(self, name: str, like: Scalar) -> tuple[ir.Expr, Scalar]:
        (flag,) = self.variables(f"{name} is {like.dtype}", Dtype(BOOL))
        self.b.spare.add(flag)
        if _constants(like):
            return flag, like
        self.b.spare.update(parts := self.variables(f"{name} as {like.dtype}", like.dtype))
        return flag, Scalar(parts, like.dtype, _keeps_sign(like))

    def _view(self, name: str, like: Moving) -> View:
        own, steps = (
            [ir.Var(f"{name}_{what}{d}", I64) for d in range(len(like.shape))] for what in ("shape", "stride")
        )
        sizes = [kept or var for kept, var in zip(like.kept, own, strict=True)]
        pair = [const(2)] if like.dtype.is_complex else []
        array = dense(name, like.dtype.type, [*sizes, *pair] if sizes else [ONE, *pair], wraps=True)
        if sizes and (disorder := _disorder(like)):
            array = replace(
                array, strides=(*steps, *[ONE] * len(pair)), layout="tangled" if disorder > 1 else "strided"
            )
        self._set_by_moves[array] = {*own, *steps}
        self.b.steady |= {*own, *steps}
        self.b.arrays.roaming.add(array)
        if not lazy.is_ordered(self.b, like):
            self.b.arrays.unordered.add(array)
        return View.whole(array, like.dtype, is_cell=not sizes)

    def join(self, edges: Sequence[Edge], names: Iterable[str], before: Scope | None = None) -> Scope | None:
        """The variables after the join, or None if no path reaches it. `before` has them at the fork."""
        if not edges:
            return None
        scope: Scope = {}
        places: Scope = {}
        for name in sorted(names):
            values = [edge.scope.get(name) for edge in edges]
            if values[0] is not None and all(value is values[0] for value in values):
                scope[name] = values[0]
            elif (like := self.common_type(name, values)) is not None:
                places[name] = self.place(name, like)
        self.connect(edges, places, before or {})
        return scope | places

    def connect(self, edges: Iterable[Edge], places: Scope, before: Scope) -> None:
        for edge in edges:
            views: list[tuple[View, View]] = []
            with self.b.apart() as moves:
                for name, place in places.items():
                    self.move(edge.scope.get(name), place, views, before.get(name))
                # Views may swap, so with several each goes by way of a spare one.
                if len(views) > 1:
                    spares = [self._spare(place) for _, place in views]
                    for (value, _), spare in zip(views, spares, strict=True):
                        self._rebind(value, spare)
                    views = [(spare, place) for spare, (_, place) in zip(spares, views, strict=True)]
                for value, place in views:
                    self._rebind(value, place)
            self.gaps[edge.gap] = tuple(moves)

    def _spare(self, place: View) -> View:
        """A view like a place, with its own variables for the extents that the move will set."""
        kept = (None if n in self._set_by_moves[place.array] else n for n in place.shape)
        return self._view(place.array.name, _moving(place, kept))

    def move(
        self, value: Value | None, place: Value, views: list[tuple[View, View]], before: Value | None = None
    ) -> None:
        b = self.b
        if isinstance(place, Maybe):
            flag = value.flag if isinstance(value, Maybe) else FALSE if value is None else TRUE
            if flag is not place.flag:
                b.code.append(ir.Assign(place.flag, flag))
            if value is not None:
                self.move(_bare(value), place.value, views, before)
                return
            # A loop may copy a number in before it looks at the flag.
            numbers = (each for each in contents(place.value) if isinstance(each, Number))
            parts = (part for each in numbers for part in mixed.parts_of(each) if isinstance(part, ir.Var))
            b.code += [ir.Assign(var, const(0, var.type)) for var in parts]
        elif isinstance(place, Number) and value is not None:
            number = read_early(b, value)
            assert isinstance(number, Number)
            self._move_number(number, place, before)
        elif isinstance(place, View) and isinstance(value, View) and value != place:
            views.append((value, place))
        elif isinstance(place, tuple) and isinstance(value, tuple):
            for item, own in zip(value, place, strict=True):
                self.move(item, own, views)

    def _move_number(self, value: Number, place: Number, before: Value | None) -> None:
        """Emit the assignments that move a number into its place at a join.

        The flags and other values that are in their places `before` have been set on every path.
        """
        main, moves = place.main if isinstance(place, Mixed) else place, dict[ir.Expr, ir.Expr]()
        moves.update(zip(main.parts, mixed.held_in(value, main.dtype).parts, strict=True))
        others = before.others if isinstance(before, Mixed) else ()
        is_set = {part for flag, own in others for part in (flag, *own.parts)}
        for flag, own in place.others if isinstance(place, Mixed) else ():
            moves[flag], given = mixed.arm(value, own.dtype)
            if given:
                moves.update(zip(own.parts, given.parts, strict=True))
                continue
            moves.update({part: const(0, part.type) for part in own.parts if part not in is_set})
            if flag in is_set:  # as an update, which unlike an assignment may be a reduction
                moves[flag] = op("and", flag, FALSE)
        left = {var: new for var, new in moves.items() if isinstance(var, ir.Var) and var is not new}
        while left:  # all at once: none is set while another still reads it
            free = (v for v in left if not any(v in mentioned(new) for w, new in left.items() if w is not v))
            if var := next(free, None):
                self.b.code.append(ir.Assign(var, left.pop(var), self.b.span))
                continue
            var = next(v for v in reversed(left) if left[v] not in self.b.steady)
            self.b.code.append(ir.Assign(copy := ir.Var(var.name, var.type), left[var], self.b.span))
            self.b.steady.add(copy)
            self.b.spare |= {copy} if var in self.b.spare else set()
            left[var] = copy

    def _rebind(self, value: View, place: View) -> None:
        b = self.b
        check_rows(b, value)
        first, strides = layout(value)
        pairs = [
            *zip(place.shape, value.shape, strict=True),
            *zip(place.array.strides, strides, strict=False),
        ]
        pairs = pairs[: len(place.shape)] if place.is_dense else pairs
        own = self._set_by_moves[place.array]
        later = [
            (var, ir.Var("next", I64), new) for var, new in pairs if isinstance(var, ir.Var) and var in own
        ]
        b.code += [ir.Assign(spare, new) for _, spare, new in later]
        b.code.append(ir.Rebind(place.array, value.array, first))
        b.code += [ir.Assign(var, spare) for var, spare, _ in later]


def check_rows(b: Builder, view: View) -> None:
    """Check the fixed subscripts of a view, before its address is taken.

    The subscript of a row is otherwise checked with each access, and a bare address has none.
    """
    fixed = [
        (axis.start, n) for axis, n in zip(view.axes, view.array.shape, strict=False) if axis.along is None
    ]
    inside = all_of(test for at, n in fixed for test in (op("le", 0, at), op("lt", at, n)))
    b.check(inside, IndexError, f"a subscript of `{view.array.name}` is out of bounds")

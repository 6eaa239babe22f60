"""Where paths meet, each live variable gets one place, and each path moves its value there."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import lazy, mixed
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.elements import read_early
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


def unify(a: Value, b: Value, name: str) -> Value:
    """A value whose type serves for both. Only its type matters, and the constants in a mixed number."""
    if isinstance(a, Maybe) or isinstance(b, Maybe):
        flag = a.flag if isinstance(a, Maybe) else b.flag  # type: ignore[union-attr]
        return Maybe(unify(_bare(a), _bare(b), name), flag)
    if isinstance(a, View) and isinstance(b, View) and (a.dtype, len(a.shape)) == (b.dtype, len(b.shape)):
        return max(a, b, key=_disorder)
    if isinstance(x := _as_number(a), Number) and isinstance(y := _as_number(b), Number):
        return _unify_numbers(x, y)
    if isinstance(a, tuple) and isinstance(b, tuple) and are_alike(a, b):
        return refilled(a, (unify(x, y, name) for x, y in zip(a, b, strict=True)), b)
    if a == b and not isinstance(a, tuple):
        return a
    raise Refusal(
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
    """The type at the top of a loop, on the guess that its other types keep their first values."""
    if not (isinstance(like, Mixed) and isinstance(entry, Number)):
        return like
    return replace(
        like, others=tuple((flag, mixed.arm(entry, own.dtype)[1] or own) for flag, own in like.others)
    )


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
        case View():
            return value.dtype, len(value.shape), _disorder(value)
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
        if result is None or len(present) == len(values) or isinstance(result, Maybe):
            return result
        return Maybe(result, self.variables(f"{name} is set", Dtype(BOOL))[0])

    def place(self, name: str, like: Value) -> Value:
        match like:
            case Scalar():
                return Scalar(self.variables(name, like.dtype), like.dtype, _keeps_sign(like))
            case Mixed(main, others):
                places = (self._other(name, own) for _, own in others)
                return Mixed(
                    Scalar(self.variables(name, main.dtype), main.dtype, _keeps_sign(main)), tuple(places)
                )
            case View():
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

    def _view(self, name: str, like: View) -> View:
        sizes, steps = (
            [ir.Var(f"{name}_{what}{d}", I64) for d in range(len(like.shape))] for what in ("shape", "stride")
        )
        pair = [const(2)] if like.dtype.is_complex else []
        array = dense(name, like.dtype.type, [*sizes, *pair] if sizes else [ONE, *pair], wraps=True)
        if sizes and (disorder := _disorder(like)):
            array = replace(
                array, strides=(*steps, *[ONE] * len(pair)), layout="tangled" if disorder > 1 else "strided"
            )
        self.b.steady |= {*sizes, *steps}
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
                    spares = [self._view(place.array.name, place) for _, place in views]
                    for (value, _), spare in zip(views, spares, strict=True):
                        self._rebind(value, spare)
                    views = [(spare, place) for spare, (_, place) in zip(spares, views, strict=True)]
                for value, place in views:
                    self._rebind(value, place)
            self.gaps[edge.gap] = tuple(moves)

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
        later = [(var, ir.Var("next", I64), new) for var, new in pairs if isinstance(var, ir.Var)]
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

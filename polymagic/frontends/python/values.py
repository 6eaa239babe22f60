"""What Python expressions stand for while they are translated."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polymagic.frontends.common.views import Axis
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.records import Form
from polymagic.ir import nodes as ir
from polymagic.ir.operations import any_of, const, op
from polymagic.ir.types import BOOL, F64, I64, U64, Type


@dataclass(frozen=True)
class Dtype:
    """The type of a Python or NumPy number.

    `type` is that of each part of a complex number. A `weak` type is Python's own.
    """

    type: Type
    is_complex: bool = False
    weak: bool = False

    @staticmethod
    def of(dtype: Any) -> Dtype:
        dtype = np.dtype(dtype)
        if dtype.name == "bool":
            return Dtype(BOOL)
        if dtype.kind not in "iu" and dtype.name not in (
            "float16",
            "float32",
            "float64",
            "complex64",
            "complex128",
        ):
            raise Refusal(
                f"NumPy would use {dtype} here, which is not supported", "Cast to np.float32 first."
            )
        if dtype.kind == "c":
            return Dtype(Type("f", 4 * dtype.itemsize), is_complex=True)
        return Dtype(Type(dtype.kind, 8 * dtype.itemsize))

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(f"complex{2 * self.type.bits}" if self.is_complex else self.type.dtype)

    @property
    def level(self) -> int:
        """The type's rank in promotion: 0 to 3, for bool, integer, float and complex."""
        return 3 if self.is_complex else {"b": 0, "f": 2}.get(self.type.kind, 1)

    @property
    def strong(self) -> Dtype:
        return replace(self, weak=False)

    def __str__(self) -> str:
        return ("bool", "int", "float", "complex")[self.level] if self.weak else f"np.{self.numpy}"


WEAK = Dtype(BOOL, weak=True), Dtype(I64, weak=True), Dtype(F64, weak=True), Dtype(F64, True, weak=True)
PY_BOOL, PY_INT, PY_FLOAT, PY_COMPLEX = WEAK


@dataclass(frozen=True)
class Scalar:
    """A number of one type. A complex one has two `parts`."""

    parts: tuple[ir.Expr, ...]
    dtype: Dtype
    nonnegative: bool = False

    @staticmethod
    def any(dtype: Dtype, nonnegative: bool = False) -> Scalar:
        """A number of which only the type matters."""
        return Scalar(
            tuple(ir.Var("any", dtype.type) for _ in range(1 + dtype.is_complex)), dtype, nonnegative
        )

    @property
    def expr(self) -> ir.Expr:
        return self.parts[0]

    @property
    def constant(self) -> int | float | None:
        return self.expr.value if isinstance(self.expr, ir.Const) and not self.dtype.is_complex else None

    @property
    def truth(self) -> ir.Expr:
        return self.expr if self.dtype.type == BOOL else any_of(op("ne", part, 0) for part in self.parts)


@dataclass(frozen=True)
class Mixed:
    """A number whose type depends on the path taken. It has the type and the value of one of the `others`
    if that one's flag is set, and otherwise those of `main`. At most one flag is set.

    Whatever its type, `main` holds its value as nearly as it can. The others raise nothing when evaluated.
    """

    main: Scalar
    others: tuple[tuple[ir.Expr, Scalar], ...]


Number = Scalar | Mixed
Index = Sequence[ir.Expr]
# The weight of an element that takes a loop or a library function, where one operation weighs 1.
COSTLY = 25


def two_types(what: str, dtypes: Sequence[Dtype]) -> Refusal:
    """The refusal of a value that may have several types. The hint is to settle on the first."""
    cast = f"Settle its type where it is assigned, as in {dtypes[0]}(...)."
    return Refusal(f"{what} may be {' or '.join(map(str, dtypes))} here", cast)


def integer(expr: ir.Expr) -> Scalar:
    return Scalar((expr,), PY_INT)


def literal(value: complex | np.generic) -> Scalar:
    if isinstance(value, np.generic):
        dtype, value = Dtype.of(value.dtype), value.item()
    else:
        dtype = WEAK[[isinstance(value, kind) for kind in (bool, int, float, complex)].index(True)]
    assert isinstance(value, int | float | complex)
    if dtype == PY_INT and not I64.lowest <= value.real <= I64.highest:
        if not 0 < value.real <= U64.highest:
            raise Refusal("this integer does not fit in 64 bits")
        dtype = Dtype(U64, weak=True)  # a mask or a multiplier, for use with np.uint64
    parts = (value.real, value.imag)[: 1 + dtype.is_complex]
    return Scalar(tuple(const(part, dtype.type) for part in parts), dtype, nonnegative=value.real >= 0)


@dataclass(frozen=True)
class View:
    """Some elements of an array. The array of a complex one has a last dimension for the two parts,
    which is among the `axes` only once a part has been chosen.

    One with no shape is an array of no dimensions, unless it `is_element`, which is read where it stands.
    """

    array: ir.Array
    axes: tuple[Axis, ...]
    shape: tuple[ir.Expr, ...]
    dtype: Dtype
    is_element: bool = False

    @staticmethod
    def whole(array: ir.Array, dtype: Dtype, is_cell: bool = False) -> View:
        """The view of a whole array.

        The IR has no arrays of no dimensions, so a *cell* of one element stands for one.
        """
        if is_cell:
            return View(array, (Axis(),), (), dtype)
        shape = array.shape[: len(array.shape) - dtype.is_complex]
        return View(array, tuple(Axis(along=d) for d in range(len(shape))), shape, dtype)

    def spans(self, d: int) -> bool:
        """Whether one of the view's dimensions is a whole dimension of the array."""
        return any(
            (axis, n) == (Axis(along=d), self.shape[d])
            for axis, n in zip(self.axes, self.array.shape, strict=False)
        )

    @property
    def is_dense(self) -> bool:
        order = [axis.along for axis in self.axes]
        trailing = [None] * (len(order) - len(self.shape)) + list(range(len(self.shape)))
        return (
            self.array.layout == "dense"
            and order == trailing
            and all(map(self.spans, range(len(self.shape))))
        )


@dataclass(frozen=True)
class Lazy:
    """An array expression, which is computed where it is assigned.

    An element reads the `sources` at its own index, and those `elsewhere` at any. It takes about `weight`
    operations, which may raise an error if it `raises`. If it has `rivals`, its type depends on that of a
    mixed number, and may be one of those instead.
    """

    shape: tuple[ir.Expr, ...]
    dtype: Dtype
    element: Callable[[Index], Number]
    sources: tuple[View, ...]
    rivals: tuple[Dtype, ...] = ()
    elsewhere: tuple[View, ...] = ()
    weight: int = 0
    raises: bool = False
    selection: Selection | None = None

    @property
    def reads(self) -> tuple[View, ...]:
        return (*self.sources, *self.elsewhere)

    def number(self, index: Index) -> Scalar:
        """An element, of an array that must have one type."""
        settled(self)
        found = self.element(index)
        return found if isinstance(found, Scalar) else found.main


@dataclass(frozen=True)
class Selection:
    """That an array has the elements of `values` where a `mask` is set. Masks with one `key` are equal."""

    key: Hashable
    mask: Lazy
    values: Lazy


@dataclass(frozen=True, eq=False)
class Fixed:
    """A Python object that is known while translating: None, a dtype, a module, a function."""

    value: Any

    def __eq__(self, other: object) -> bool:
        # Not by `==` alone, under which NumPy takes None for float64.
        return (
            isinstance(other, Fixed) and type(self.value) is type(other.value) and self.value == other.value
        )

    def __hash__(self) -> int:
        return hash(type(self.value))


class Items(tuple["Value", ...]):
    """A list, whose length is fixed. As a subscript it stands for an array, where a tuple is several.

    `holders` are the variables through which it can also be reached; see `lists.py`.
    """

    holders: frozenset[Hashable] = frozenset()

    def held_by(self, holders: Iterable[Hashable]) -> Items:
        (other := Items(self)).holders = frozenset(holders)
        return other


class Fields(tuple["Value", ...]):
    """A named tuple."""

    form: Form

    @staticmethod
    def of(form: Form, items: Iterable[Value]) -> Fields:
        (made := Fields(items)).form = form
        return made


def refilled(like: tuple[Value, ...], items: Iterable[Value], *others: Value) -> tuple[Value, ...]:
    """A tuple, a named tuple or a list as `like` is, with these items. It may stand for the `others` too."""
    if isinstance(like, Items):
        return Items(items).held_by(like.holders.union(*(x.holders for x in others if isinstance(x, Items))))
    return Fields.of(like.form, items) if isinstance(like, Fields) else tuple(items)


def are_alike(first: Value, second: Value) -> bool:
    """Whether two values are tuples, named tuples or lists, of one class and one length."""
    if not (isinstance(first, tuple) and isinstance(second, tuple) and type(first) is type(second)):
        return False
    return len(first) == len(second) and getattr(first, "form", None) == getattr(second, "form", None)


def contents(value: Value) -> Iterator[Value]:
    """A value, and all the values in it at any depth."""
    yield value
    if isinstance(value, Maybe):
        yield from contents(value.value)
    for item in value if isinstance(value, tuple) else ():
        yield from contents(item)
    for item in value.fields.values() if isinstance(value, Record | Closure) else ():
        yield from contents(item)


@dataclass(frozen=True, eq=False)
class Record:
    """An object that was passed by its parts, such as a dataclass or a pandas Series."""

    form: Form
    fields: Mapping[str, Value]


@dataclass(frozen=True, eq=False)
class Closure:
    """A `lambda` in the definition that is its `home`, with the variables that it uses as `fields`.

    `late` are those of them that may be assigned again, which Python's function would see.
    """

    node: ast.Lambda
    home: Any
    fields: Mapping[str, Value]
    defaults: Mapping[str, Value]
    late: frozenset[str]


@dataclass(frozen=True)
class Bound:
    """A `function` of a record's class, with that record for its first argument."""

    owner: Record
    function: Fixed


@dataclass(frozen=True)
class Method:
    owner: Value
    name: str


@dataclass(frozen=True)
class Iteration:
    """What `for` can run over: `item(k)` for k below `count`. A range also has its start and its step.

    One that can be run over only `once` is never given a name, which could use it again.
    One that is a product has the `factors` of a nest of loops, and one whose items differ in kind
    `is_unrolled`.
    """

    count: ir.Expr
    item: Callable[[ir.Expr], Value]
    progression: tuple[ir.Expr, ir.Expr] | None = None
    once: bool = False
    factors: tuple[Iteration, ...] = ()
    is_unrolled: bool = False


@dataclass(frozen=True)
class Maybe:
    """A variable that has been assigned only if the flag is set."""

    value: Value
    flag: ir.Var


Value = (
    Scalar | Mixed | View | Lazy | Fixed | Method | Bound | Iteration | Maybe | Record | Closure
    | tuple["Value", ...]
)  # fmt: skip
Arrayish = View | Lazy
NONE, FALSE_VALUE = Fixed(None), literal(False)


def known(thing: object) -> Scalar | Fixed:
    """The value of an object that cannot change between calls."""
    return literal(thing) if isinstance(thing, int | float | complex | np.number) else Fixed(thing)


def settled(array: View | Lazy) -> Dtype:
    """An array's type, where it must have only one."""
    if isinstance(array, Lazy) and array.rivals:
        types = " or ".join(map(str, (array.dtype, *array.rivals)))
        raise Refusal(
            f"this array may be of {types}, since a number in it may have either of two types",
            f"Settle that number's type, as in {array.dtype}(...).",
        )
    return array.dtype


def describe(value: Value) -> str:
    match value:
        case Scalar():
            return str(value.dtype)
        case Mixed(main, others):
            return " or ".join(str(each.dtype) for each in (main, *(own for _, own in others)))
        case View() | Lazy():
            return f"a {len(value.shape)}-D array of {value.dtype}"
        case Fixed(thing):
            return "None" if thing is None else f"a {type(thing).__name__}"
        case tuple():
            return f"a {'list' if isinstance(value, Items) else 'tuple'} of {len(value)}"
        case Record(form):
            return f"a {form.kind.__name__}"
        case Closure():
            return "a lambda"
    return "an iterator" if isinstance(value, Iteration) else "a method"

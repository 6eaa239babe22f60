"""The grammar of the loop IR: typed, structured and immutable.

Front ends write the nodes under "Source programs"; mappings add those under "Mapped programs".
Expressions have no side effects, and every operation is total and the same on all targets (see
`operations`). Variables, arrays and labels compare by identity, expressions by structure.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from polymagic.errors import Span
from polymagic.ir.types import Number, Type

_serials = itertools.count()
Failure = tuple[type[Exception], str]
Layout = Literal["dense", "strided", "tangled"]
IN_FULL = 0
# The most iterations of a loop that is unrolled on a CPU for its fixed length.
BRIEF = 9
# The most iterations of a loop, or elements of an edge, that count as next to none beside the data.
THIN = 64


class Coined(str):
    """A name that is not the user's. Explanations give its `meaning` instead, or else leave it out.

    A `remedy` says how to free a loop that depends on nothing else.
    """

    meaning = remedy = ""

    def standing_for(self, meaning: str, remedy: str = "") -> Coined:
        self.meaning, self.remedy = meaning, remedy
        return self


@dataclass(frozen=True, eq=False, repr=False)
class Named:
    """Something with an identity of its own and a name: a variable, an array, a label or a source loop.

    Names are for people and need not be unique; `serial` is, and orders by age.
    """

    name: str
    serial: int = field(default_factory=_serials.__next__, kw_only=True)

    @property
    def is_coined(self) -> bool:
        """Whether nothing can be said of it in the user's terms."""
        return (
            not self.name.meaning if isinstance(self.name, Coined) else " " in self.name or "'" in self.name
        )

    @property
    def title(self) -> str:
        """What an explanation calls a variable or an array."""
        return "an intermediate result" if self.is_coined else getattr(self.name, "meaning", f"`{self.name}`")

    def __hash__(self) -> int:
        return self.serial

    def __repr__(self) -> str:
        return f"#{self.serial:09}{self.name}"


@dataclass(frozen=True, eq=False, repr=False)
class Var(Named):
    type: Type


@dataclass(frozen=True, eq=False, repr=False)
class Array(Named):
    """A view of memory: an address, which `Declare` and `Rebind` set, with extents and strides.

    Both are I64 and count elements. A "dense" array is in C order, and a single subscript on one of
    higher rank counts its elements, as a C pointer into it does. In a "tangled" one, two subscripts
    may lead to one element. If it `wraps`, a negative subscript has had the extent added.
    """

    type: Type
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    layout: Layout = "dense"
    wraps: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Label(Named):
    pass


@dataclass(frozen=True, eq=False, repr=False)
class SourceLoop(Named):
    """A loop as the user wrote it, named after its counter. A `hidden` one is the front end's own.

    `origin` tells more of where it is, such as its line in the file that some IR was compiled from.
    `processor` is where the source asks a GPU to run it, such as "block.x" or "thread.y".
    """

    span: Span
    hidden: bool = False
    origin: str = ""
    processor: str | None = None

    @property
    def title(self) -> str:
        return "a loop" if self.hidden else f"loop {self.name}"


# Expressions


@dataclass(frozen=True, eq=False)
class Const:
    value: Number
    type: Type

    def __eq__(self, other: object) -> bool:
        # By spelling, so that 0.0 and -0.0 differ and NaN equals itself.
        return isinstance(other, Const) and self.type == other.type and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash(repr(self.value))


@dataclass(frozen=True)
class Op:
    name: str
    args: tuple[Expr, ...]
    type: Type
    span: Span | None = field(default=None, compare=False, repr=False)
    failure: Failure | None = field(default=None, compare=False, repr=False)

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.name, self.args))


@dataclass(frozen=True)
class Load:
    """A read of one element of an array.

    Subscripts are I64. `checked` is cleared only where they are proved to be in bounds, and then a kernel
    may have in their place one INDEX, which is the element's offset.
    """

    array: Array
    index: tuple[Expr, ...]
    span: Span | None = field(default=None, compare=False, repr=False)
    checked: bool = field(default=True, compare=False, repr=False)

    @property
    def type(self) -> Type:
        return self.array.type


@dataclass(frozen=True)
class Address:
    """Where an array starts, as a number."""

    array: Array
    type: Type


Expr = Const | Var | Op | Load | Address
Storage = Var | Array


# Source programs


@dataclass(frozen=True, eq=False)
class Assign:
    var: Var
    value: Expr
    span: Span | None = None


@dataclass(frozen=True, eq=False)
class Store:
    """A write of one element of an array.

    In a kernel, `atomic` may name an operation that combines the value with the element in one step. In a
    hand-written one, it sees the element as the value's type, and `old` gets what the element was. There it
    may also be "exchange", CUDA's "inc" or "dec", or "cas", which stores only over what is `expected`.
    """

    array: Array
    index: tuple[Expr, ...]
    value: Expr
    span: Span | None = None
    checked: bool = True
    atomic: str | None = None
    old: Var | None = None
    expected: Expr | None = None


@dataclass(frozen=True, eq=False)
class If:
    cond: Expr
    then: Block
    orelse: Block = ()


@dataclass(frozen=True, eq=False)
class While:
    """A loop that runs as long as a condition holds.

    If it runs at least `once`, the first test is skipped.
    """

    cond: Expr
    body: Block
    source: SourceLoop
    once: bool = False


@dataclass(frozen=True, eq=False)
class For:
    """A counted loop.

    `var` (I64) runs from `start` up to but not including `stop`, which are evaluated once.

    `shown` is the value of the source's own counter. `parallel` says that the iterations touch no common
    memory, `bounded` that there are too few to need a look at the stop flag. `jam` asks the CPU mapping to
    run several iterations together, and `ahead` to do so for the part that waits for no other. `unroll` is a
    factor or `IN_FULL`, or left to LLVM.
    """

    var: Var
    start: Expr
    stop: Expr
    body: Block
    step: Expr | None = None
    source: SourceLoop | None = None
    shown: Expr | None = None
    parallel: bool = False
    bounded: bool = False
    jam: Jam | None = None
    unroll: int | None = None
    ahead: int = 0


@dataclass(frozen=True, eq=False)
class Scope:
    """A block that `Leave` can end early: this one pair is break, continue, return and switch."""

    label: Label
    body: Block


@dataclass(frozen=True, eq=False)
class Leave:
    label: Label


@dataclass(frozen=True, eq=False)
class Declare:
    """Gives a local array fresh memory."""

    array: Array
    span: Span | None = None
    zeroed: bool = True


@dataclass(frozen=True, eq=False)
class Allocate:
    """Gives an array memory that lasts while any view points into it, or beyond the call."""

    array: Array
    span: Span | None = None
    zeroed: bool = True


@dataclass(frozen=True, eq=False)
class Rebind:
    """Points `array` at element `offset` of `source`. Whoever emits it also sets the extents."""

    array: Array
    source: Array
    offset: Expr


@dataclass(frozen=True, eq=False)
class Check:
    """Raises `error` unless `cond` holds."""

    cond: Expr
    error: type[Exception]
    message: str
    span: Span | None = None


@dataclass(frozen=True, eq=False)
class Foreign:
    """Sets `var` to the result of a function outside the IR, such as one that draws or prints.

    It has effects of its own, so it stays on the host, in its place among the others. The function is one of
    C's, or if the call `is_request` the runtime's. It may change what an `Address` in its `args` leads to.
    `text` is the format of a `printf`.
    """

    var: Var
    function: str
    args: tuple[Expr, ...]
    span: Span | None = None
    is_request: bool = False
    text: str = ""


@dataclass(frozen=True, eq=False)
class Assume:
    """An assumption that `low <= value <= high`, on which the code around rests.

    The model moves it to the guard.

    A `final` one is about the value that ends its loop. A `hopeful` one must be proved, or the loop is
    counted without it.
    """

    value: Expr
    low: int
    high: int
    source: SourceLoop
    final: bool = False
    hopeful: bool = False


@dataclass(frozen=True)
class Part:
    """Where an array lies in an `argument` that is a struct, or an array of them.

    `route` has the fields that lead to the object, and `record` its dtype if it is made of structs. The array
    then has one row for each struct, at `offset` in it and with this `shape`. `strides` count bytes too.
    An argument that is passed `by_value` is one struct.
    """

    argument: str
    route: tuple[str, ...] = ()
    record: Any = None
    offset: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    by_value: bool = False


@dataclass(frozen=True)
class Parameter:
    """An argument of a function, or a `part` of one.

    A `flat` array may be given in any shape, `signless` integers with either sign, an `untyped` array with
    any dtype, to be seen as bytes, and `rows` as a list. One that is `nullable` may be None, and is then
    empty. The caller sets the extent `given` to 0 for that, and otherwise to 1. A `signless` array may also
    be one of structs, which must agree with the dtype `record` if there is one.
    """

    storage: Storage
    flat: bool = False
    signless: bool = False
    untyped: bool = False
    rows: bool = False
    nullable: bool = False
    given: Var | None = None
    part: Part | None = None
    record: Any = None

    @property
    def argument(self) -> str:
        return self.part.argument if self.part else self.storage.name


@dataclass(frozen=True)
class NumberResult:
    """A number that a function returns, in one part, or in two if it is complex.

    A `native` number is Python's, and another NumPy's.
    """

    parts: tuple[Var, ...]
    native: bool = True


@dataclass(frozen=True)
class ArrayResult:
    """An array that a function returns, as an address with extents and strides in elements of `type`."""

    type: Type
    is_complex: bool
    address: Var
    shape: tuple[Var, ...]
    strides: tuple[Var, ...]


@dataclass(frozen=True)
class NamedResults:
    entries: tuple[tuple[str, Outcome], ...]


@dataclass(frozen=True)
class MaybeResult:
    """A result that exists only if a flag is set. Otherwise it is None, or is left out of `NamedResults`."""

    outcome: Outcome
    flag: Var


@dataclass(frozen=True)
class EitherResult:
    flag: Var
    if_set: Outcome
    otherwise: Outcome


@dataclass(frozen=True)
class FixedResult:
    value: object = None


@dataclass(frozen=True)
class SequenceResult:
    """A list or a named tuple: an object of some `kind` with these items."""

    kind: type
    items: tuple[Outcome, ...]


Outcome = (
    NumberResult
    | ArrayResult
    | NamedResults
    | MaybeResult
    | EitherResult
    | FixedResult
    | SequenceResult
    | tuple["Outcome", ...]
)


@dataclass(frozen=True)
class Temporary:
    """What became of a named array expression: the lines that it is `fused` into, and why it is `stored`."""

    name: str
    line: int
    fused: tuple[int, ...]
    stored: str | None

    @property
    def fate(self) -> str:
        if self.stored:
            return f"is stored: {self.stored}"
        lines = f"line{'s' if self.fused[1:] else ''} {', '.join(map(str, self.fused))}"
        return f"is never stored: it is fused into {lines}"

    def __str__(self) -> str:
        return f"array {self.name} (line {self.line}) {self.fate}"


@dataclass(frozen=True, eq=False)
class Function:
    """A whole function, with its inputs, its body and its results.

    `extents` are variables that the caller sets from the arrays' shapes and strides, and `statics` are
    arrays that outlive the call. `results` are read when the body ends, and `outcome` says what the caller
    gets of them. `remarks` are for the summary. With `externals`, which are arrays that no caller can
    supply, it can be planned but not run. It is only for sizes that satisfy its `premises`. A front
    end that has many variables of its own lists the `names` of the user's.
    """

    name: str
    parameters: tuple[Parameter, ...]
    extents: tuple[Var, ...]
    statics: tuple[Array, ...]
    body: Block
    results: tuple[Var, ...]
    outcome: Outcome = FixedResult()
    remarks: tuple[str, ...] = ()
    externals: tuple[Array, ...] = ()
    premises: tuple[Expr, ...] = ()
    temporaries: tuple[Temporary, ...] = ()
    names: tuple[str, ...] = ()

    @property
    def inputs(self) -> tuple[Storage, ...]:
        return (*(p.storage for p in self.parameters), *self.extents, *self.statics, *self.externals)


# Mapped programs


@dataclass(frozen=True)
class Jam:
    """A request to run `count` iterations together, as vector lanes or interleaved. LLVM chooses for 0."""

    count: int
    vector: bool


@dataclass(frozen=True, eq=False)
class Instance:
    """One execution of a statement of the model. One with no `name` may be for no iteration, and is not kept.

    No other access in any execution that writes the same element of an array in `accumulators`
    touches that element, so it can stay in a register.
    """

    name: str
    body: Block
    accumulators: tuple[Array, ...] = ()


@dataclass(frozen=True, eq=False)
class Disjoint:
    """Code in which an array that is written overlaps no other. Only `results` come out of it."""

    body: Block
    results: tuple[Var, ...]


@dataclass(frozen=True, eq=False)
class Fallback:
    """Code that is compiled when it is first reached.

    Before each run `explain` gets the `evidence`, and says why it runs or raises what it would.
    With no body, only the raising matters. With no `explain`, it is merely rare.
    """

    body: Block
    results: tuple[Var, ...]
    evidence: tuple[Expr, ...]
    explain: Callable[[Sequence[int]], str] | None


@dataclass(frozen=True, eq=False)
class Tasks:
    """A loop from 0 to `count` whose iterations the CPU's threads share."""

    var: Var
    count: Expr
    body: Block


@dataclass(frozen=True, eq=False)
class Lanes:
    """A vectorised loop: the body for `var` = `first` ... `first + count - 1`, in lockstep.

    Control flow is uniform.
    """

    var: Var
    first: Expr
    count: int
    body: Block


@dataclass(frozen=True, eq=False)
class Launch:
    """A GPU kernel and its launch. Its arguments are the free variables of `body`, apart from the
    arrays that are `shared` within a block. An empty grid launches nothing.

    It is compiled anew for each value of its `switches`. If the first is set, its code is that of `narrowed`.
    If all are, its registers must leave room for `occupy` blocks on a multiprocessor.
    One that was written `by_hand` comes from a front end, and may have `volatile` arrays.
    """

    name: str
    grid: tuple[Expr, ...]
    block: tuple[int, int, int]
    body: Block
    shared: tuple[Array, ...] = ()
    switches: tuple[Var, ...] = ()
    narrowed: Launch | None = None
    by_hand: bool = False
    volatile: tuple[Array, ...] = ()
    occupy: int = 1


@dataclass(frozen=True, eq=False)
class Packed:
    """Loads into variables, or stores, of adjacent elements that are aligned to their size together."""

    body: Block


@dataclass(frozen=True, eq=False)
class Barrier:
    span: Span | None = None


@dataclass(frozen=True, eq=False)
class Collective:
    """What the lanes of a warp do together, in a hand-written kernel. The first of `args` is their mask.

    A "shuffle" of a word and a lane sets `var` to that lane's word. A "ballot" of a condition sets it to
    the mask of the lanes where that holds. A "sync" only orders their accesses. Words and masks are U32.
    """

    var: Var
    name: Literal["shuffle", "ballot", "sync"]
    args: tuple[Expr, ...]
    span: Span | None = None


@dataclass(frozen=True, eq=False)
class Track:
    """Tells the runtime of a new local array, which is the same on both sides."""

    array: Array
    zeroed: bool


@dataclass(frozen=True, eq=False)
class Need:
    """Tells the runtime that `side` is about to use the elements from `start` up to `stop` past the address.

    If it `reads`, stale elements are copied over first. If it `writes`, the other side goes stale.
    """

    array: Array
    side: Literal["host", "device"]
    start: Expr
    stop: Expr
    reads: Expr
    writes: bool


Stmt = (
    Assign | Store | If | While | For | Scope | Leave | Declare | Allocate | Rebind | Check | Foreign | Assume
    | Instance | Disjoint | Fallback | Tasks | Lanes | Launch | Packed | Barrier | Collective | Track | Need
)  # fmt: skip
Block = tuple[Stmt, ...]
Node = Expr | Stmt

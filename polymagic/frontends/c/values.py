"""What C expressions stand for while they are translated.

No pointer and no struct reaches the IR. An object is a `Block`, which has a *cell* for each of the numbers
and pointers in its type, so an array of structs is an array for each member. A pointer is a block and a path
of members, both known here, with integer subscripts.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from polymagic.errors import Span
from polymagic.frontends.c import types
from polymagic.frontends.c.types import CType, Member, PointerTo, Record
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, ZERO, const, op, product
from polymagic.ir.types import I64

Path = tuple[Member, ...]
Index = tuple[ir.Expr, ...]
# The states of a block. One that is not from `malloc` is live for good.
FREED, ALLOCATED, PERMANENT = (const(state) for state in range(3))
# What a reason calls those states.
HEAP = "the state of the heap"


@dataclass(frozen=True)
class Scope:
    """Where something is declared: how many blocks deep, and in which loops. `depth` is None on the heap."""

    depth: int | None = 0
    loops: tuple[ir.Named, ...] = ()


@dataclass(eq=False)
class Block:
    """An object, or an array of them: a variable, an argument, a string or what one `malloc` gives.

    Its `type` is None until a cast tells it. One that is `in_words` is laid out as C does it, in a single
    cell, and its `shape` then counts `types.word`s. A "view" is whichever block a roaming pointer is in, and
    "rows" are all that a loop allocates for one `Table`.

    Cells are made when they are first used. `storage` has what must be declared or zeroed for them.
    A string has its `text`, and a `va_list` its `arguments`.
    """

    name: str
    kind: Literal["local", "static", "argument", "heap", "rows", "view"]
    type: CType | None
    shape: Index
    key: object = None
    scope: Scope = field(default_factory=Scope)
    span: Span | None = None
    in_words: bool = False
    state: ir.Expr = PERMANENT
    cells: dict[Path, Cell] = field(default_factory=dict)
    storage: list[ir.Storage] = field(default_factory=list)
    text: bytes | None = None
    arguments: list[Value] | None = None
    table: Table | None = None
    is_frozen: bool = False

    def stored(self, path: Path) -> CType | None:
        """The type that memory has at the end of a path."""
        type = path[-1].type if path else self.type
        return types.word(type) if type and (self.in_words or types.is_record(type, "union")) else type

    def extents(self, path: Path) -> Index:
        """The shape of the cell at the end of a path: the block's, and an extent for each array on it."""
        counts = (count for member in path if (count := length(member)) is not None)
        return (*self.shape, *map(const, counts))

    def start(self, shape: Index = ()) -> Pointer:
        """A pointer to the first element, or to the first row of this shape."""
        return Pointer(self, self.type, shape=shape)


def aspect(name: str, what: str) -> ir.Var:
    """A variable for something about a pointer or its memory, such as its size. Reasons name the pointer."""
    meaning = getattr(name, "meaning", f"`{name}`")
    return ir.Var(ir.Coined(f"{name}_{what}").standing_for(meaning), I64)


def length(member: Member) -> int | None:
    """The number of elements in a member that is stored as an array, which a union is, of its words."""
    words = member.type.size // types.word(member.type).size if types.is_record(member.type, "union") else 1
    return math.prod(member.shape) * words if member.shape or words > 1 else None


@dataclass(frozen=True)
class Pointer:
    """A pointer to an element of some `type`, or to a row of them with this `shape`. NULL has no `block`.

    It is `offset` elements into the array at the end of `path`, and `outer` has the subscripts of the arrays
    around that one. `index` keeps all the subscripts apart, while an array is used in its declared shape.
    If memory has another type, the pointer `is_punned`, and the offset counts `grain`s of so many bytes.

    `given` is zero if it is NULL at run time. An access checks that if it `may_be_null`.
    """

    block: Block | None
    type: CType | None
    path: Path = ()
    outer: Index = ()
    offset: ir.Expr = ZERO
    shape: Index = ()
    index: Index | None = None
    given: ir.Expr = ONE
    may_be_null: bool = False

    @property
    def stored(self) -> CType | None:
        return self.block.stored(self.path) if self.block else self.type

    @property
    def is_punned(self) -> bool:
        return self.type is not None and self.type != self.stored

    @property
    def grain(self) -> int:
        if self.type and self.stored and self.is_punned:
            return min(self.stored.size, types.word(self.type).size)
        return self.type.size if self.type else 1

    @property
    def step(self) -> ir.Expr:
        """How far `offset` moves for each row or element."""
        return product([*self.shape, const(self.type.size // self.grain if self.type else 1)])

    @property
    def is_in_array(self) -> bool:
        return self.block is not None and len(self.outer) < len(self.block.extents(self.path))

    @property
    def form(self) -> object:
        """All that is not a number at run time."""
        return self.block, self.path, self.type, len(self.outer)

    def advanced(self, count: ir.Expr) -> Pointer:
        """The pointer so many rows or elements further on."""
        index = self.index and (*self.index[:-1], op("add", self.index[-1], count))
        return replace(self, offset=op("add", self.offset, op("mul", count, self.step)), index=index)

    def shaped(self, shape: Index) -> Pointer:
        return replace(self, shape=shape, index=None)

    def decayed(self) -> Pointer:
        """A pointer to the first item of the row that this one points to."""
        return replace(self, shape=self.shape[1:], index=self.index and (*self.index, ZERO))


def null(type: CType | None = None, shape: Index = ()) -> Pointer:
    return Pointer(None, type, shape=shape, given=ZERO, may_be_null=True)


@dataclass(frozen=True)
class Object:
    """What a pointer points to. As a value it is a struct or a union, which is yet to be copied."""

    at: Pointer


@dataclass(frozen=True)
class Row:
    """A variable that is an array."""

    first: Pointer
    length: ir.Expr


@dataclass(frozen=True)
class Complex:
    real: ir.Expr
    imag: ir.Expr

    @property
    def type(self) -> Record:
        return types.complex_of(self.real.type)


@dataclass(frozen=True)
class Fixed:
    """A variable that is never assigned, and so stands for its first value."""

    value: Value


@dataclass(eq=False)
class PointerVariable:
    """A pointer that is assigned. `value` is what it holds, in terms of variables, once it has been.

    While it only ever points into one block, `value` has that block. One that `roams` between blocks has a
    view of its own there, which is rebound.
    """

    name: str
    key: object
    type: CType | None
    shape: Index
    scope: Scope
    offset: ir.Var
    given: ir.Var
    roams: bool
    may_be_null: bool
    value: Pointer | None = None
    was_read: bool = False


@dataclass(eq=False)
class Table:
    """An array of pointers, which `owner` holds.

    Each has one of the `forms`, whose number from 1 is its entry in `tags`, and its subscripts are in
    `parts`. What a loop allocates for it is in `rows`. If it is `direct`, each pointer is to the row with its
    own subscripts, so that the model sees a plain array. `lives` has one more than the length of each row
    that is allocated, and `count` how many are. It is `complete` if that is all of them. If it `is_ragged`,
    the rows have room for the longest.

    Pointers that a loop spaces evenly through one array have a `line`: the first offset, the pitch, how many
    are on it, and whether that is all of them.
    """

    name: str
    key: object
    type: PointerTo
    owner: Block
    shape: Index
    tags: ir.Array | None = None
    parts: list[ir.Array] = field(default_factory=list)
    forms: list[Pointer] = field(default_factory=list)
    direct: bool = False
    is_ragged: bool = False
    line: tuple[ir.Var, ...] = ()
    line_was_used: bool = False
    rows: Block | None = None
    lives: ir.Array | None = None
    count: ir.Var | None = None
    complete: ir.Var | None = None
    read_in: set[object] = field(default_factory=set)
    changed_in: set[object] = field(default_factory=set)


Value = ir.Expr | Pointer | Complex | Object | None
Cell = ir.Var | ir.Array | PointerVariable | Table | Fixed
Place = ir.Var | Object | Row | Fixed | PointerVariable

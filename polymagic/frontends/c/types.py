"""C's types and conversions, in terms of the IR's.

An array type is an element type with a shape beside it. A pointer to a function or to a `FILE` is a number.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from polymagic.ir import nodes as ir
from polymagic.ir.operations import cast, op
from polymagic.ir.types import BOOL, F32, I32, I64, U64, Type

BYTE = Type("u", 8)
ARRAYS = ("CONSTANTARRAY", "VARIABLEARRAY", "INCOMPLETEARRAY")
FUNCTIONS = ("FUNCTIONPROTO", "FUNCTIONNOPROTO")
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("CHAR_S", "SCHAR", "SHORT", "INT", "LONG", "LONGLONG"), "i"),
    **dict.fromkeys(("CHAR_U", "UCHAR", "USHORT", "UINT", "ULONG", "ULONGLONG"), "u"),
    **dict.fromkeys(("FLOAT16", "HALF", "FLOAT", "DOUBLE"), "f"),
}


@dataclass(frozen=True)
class Unsupported:
    """A type that is refused where it is used. `what` is the subject of that sentence."""

    what: str
    hint: str = ""
    size: int = 1


@dataclass(frozen=True)
class PointerTo:
    """A pointer to an element, or to a row of them. The `type` of `void` is None."""

    type: CType | None
    shape: tuple[int, ...] = ()
    size: int = 8


@dataclass(frozen=True)
class Member:
    """A member of a record, `offset` bytes into it. An anonymous one has an empty name."""

    name: str
    offset: int
    type: CType
    shape: tuple[int, ...] = ()


@dataclass(eq=False)
class Record:
    """A struct, a union or a complex number. Its members are read late, since they may point back to it."""

    name: str
    kind: Literal["struct", "union", "complex"]
    size: int
    read_members: Callable[[], list[Member]]

    @functools.cached_property
    def members(self) -> list[Member]:
        return self.read_members()

    def find(self, name: str) -> tuple[Member, ...]:
        """The path to a member, through any anonymous ones. It is empty if there is none of that name."""
        for member in self.members:
            if member.name == name:
                return (member,)
            if not member.name and isinstance(member.type, Record) and (rest := member.type.find(name)):
                return member, *rest
        return ()


CType = Type | PointerTo | Record | Unsupported


class Types:
    """The types of one unit, each made once."""

    def __init__(self) -> None:
        self._known: dict[int, CType | None] = {}
        self._pointers: dict[int, PointerTo] = {}
        self._records: dict[object, Record] = {}

    def element(self, ctype: Any) -> CType | None:
        """A canonical type without its array dimensions. clang keeps each such type at one address."""
        if (address := ctype.data[0]) not in self._known:
            self._known[address] = self._element(ctype)
        return self._known[address]

    def pointer(self, ctype: Any) -> PointerTo:
        """The type of a pointer, or of what an array decays to."""
        if (address := ctype.data[0]) not in self._pointers:
            self._pointers[address] = PointerTo(self.element(inner := pointee(ctype)), constant_shape(inner))
        return self._pointers[address]

    def _element(self, ctype: Any) -> CType | None:
        match kind(ctype):
            case "VOID":
                return None
            case "BOOL":
                return BOOL
            case name if name in _KINDS:
                return Type(_KINDS[name], 8 * ctype.get_size())
            case name if name in ARRAYS:
                return self.element(ctype.element_type.get_canonical())
            case "ENUM":
                return self.element(ctype.get_declaration().enum_type.get_canonical())
            case "POINTER" | "FUNCTIONPROTO" | "FUNCTIONNOPROTO":
                return self.pointer(ctype) if is_pointer(ctype) else I64
            case "COMPLEX" if isinstance(part := self.element(ctype.element_type), Type) and part.is_float:
                return complex_of(part)
            case "RECORD" if ctype.get_size() > 0:
                declared = ctype.get_declaration()
                record = Record(
                    ctype.spelling.removeprefix("const "),
                    "union" if declared.kind.name == "UNION_DECL" else "struct",
                    ctype.get_size(),
                    lambda: [self._member(field) for field in ctype.get_fields()],
                )
                return self._records.setdefault((declared.hash, declared.location.offset), record)
            case "LONGDOUBLE":
                return Unsupported("`long double` is", "GPUs do not have it; use `double`.")
        return Unsupported(f"the type `{ctype.spelling}` is")

    def _member(self, field: Any) -> Member:
        ctype, name = field.type.get_canonical(), field.spelling if field.spelling.isidentifier() else ""
        type, shape = self.element(ctype), constant_shape(ctype)
        if field.is_bitfield():
            type = Unsupported("bit-fields are", "Use a whole integer, with shifts and masks.")
        elif type is None or ctype.get_size() <= 0:
            type, shape = Unsupported("flexible array members are", "Hold a pointer to the elements."), ()
        return Member(name, field.get_field_offsetof() // 8, type, shape)


@functools.cache
def complex_of(part: Type) -> Record:
    members = [Member("real", 0, part), Member("imag", part.size, part)]
    return Record(f"complex{2 * part.bits}", "complex", 2 * part.size, lambda: members)


def is_record(type: CType | None, *kinds: str) -> bool:
    return isinstance(type, Record) and type.kind in kinds


def holds_pointers(type: CType | None) -> bool:
    inside = isinstance(type, Record) and any(holds_pointers(member.type) for member in type.members)
    return inside or isinstance(type, PointerTo)


def word(type: CType) -> Type:
    """The widest number of which each number in a type is a whole run. Memory is reinterpreted in these."""
    if not isinstance(type, Record):
        return type if isinstance(type, Type) else U64 if isinstance(type, PointerTo) else BYTE
    words = {word(member.type) for member in type.members}
    size = math.gcd(type.size, *(each.size for each in words), *(member.offset for member in type.members))
    first = min(words, key=repr)
    return first if words == {first} and first.size == size and first != BOOL else Type("u", 8 * size)


def dtype(type: Type | Record) -> np.dtype[Any]:
    """NumPy's type with the same layout. Pointers, and members that we lack, are left as padding."""
    if isinstance(type, Type) or type.kind == "complex":
        return np.dtype(type.dtype if isinstance(type, Type) else type.name)
    fields: dict[str, Any] = {}
    for member in type.members:
        if isinstance(member.type, Type | Record):
            inner = dtype(member.type)
            own = {member.name: (np.dtype((inner, member.shape)), 0)} if member.name else inner.fields or {}
            fields |= {name: (each[0], member.offset + each[1]) for name, each in own.items()}
    formats, offsets = ([each[k] for each in fields.values()] for k in (0, 1))
    exact = np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": type.size})
    usual = np.dtype(list(zip(fields, formats, strict=True)), align=True)
    return usual if usual == exact else exact


def kind(ctype: Any) -> str:
    try:
        return str(ctype.kind.name)
    except ValueError:  # the binding lacks the names of some kinds
        return "UNKNOWN"


def is_pointer(ctype: Any) -> bool:
    """Whether a value of this canonical type points to data, or decays to such a pointer."""
    if (name := kind(ctype)) != "POINTER":
        return name in ARRAYS
    name = kind(inner := ctype.get_pointee())
    return name not in FUNCTIONS and not (name == "RECORD" and inner.spelling.endswith(" __polymagic_file"))


def pointee(ctype: Any) -> Any:
    return ctype.get_pointee() if kind(ctype) == "POINTER" else ctype.element_type


def constant_shape(ctype: Any) -> tuple[int, ...]:
    if kind(ctype) != "CONSTANTARRAY":
        return ()
    return ctype.get_array_size(), *constant_shape(ctype.element_type)


def promoted(type: Type) -> Type:
    """The type in which C computes with a value. For a half that is `float`, as with gcc and clang."""
    return type if type.bits >= 32 else F32 if type.is_float else I32


def common(a: Type, b: Type) -> Type:
    """The type to which C's usual arithmetic conversions bring two operands."""
    return max(promoted(a), promoted(b), key=lambda t: (t.is_float, t.bits, t.kind == "u"))


def truth(value: ir.Expr) -> ir.Expr:
    if isinstance(value, ir.Op) and value.name == "cast" and value.args[0].type == BOOL:
        return value.args[0]
    return value if value.type == BOOL else op("ne", value, 0)


def convert(value: ir.Expr, type: Type) -> ir.Expr:
    return truth(value) if type == BOOL else cast(value, type)


def spelling(type: Type) -> str:
    if type.is_integer:
        return f"__{type.dtype.upper()}_TYPE__"
    return {1: "_Bool", 16: "_Float16", 32: "float", 64: "double"}[type.bits]

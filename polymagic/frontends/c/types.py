"""C's types and conversions, in terms of the IR's."""

from __future__ import annotations

from typing import Any

from polymagic.ir import nodes as ir
from polymagic.ir.operations import cast, op
from polymagic.ir.types import BOOL, I32, Type

ARRAYS = ("CONSTANTARRAY", "VARIABLEARRAY", "INCOMPLETEARRAY")
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("CHAR_S", "SCHAR", "SHORT", "INT", "LONG", "LONGLONG"), "i"),
    **dict.fromkeys(("CHAR_U", "UCHAR", "USHORT", "UINT", "ULONG", "ULONGLONG"), "u"),
    **dict.fromkeys(("FLOAT", "DOUBLE"), "f"),
}
_REFUSALS = {
    "RECORD": ("structs and unions are", "Pass each field as an array of its own."),
    "POINTER": ("pointers to pointers, such as `double **`, are", "Declare the array as `double A[n][m]`."),
    "COMPLEX": ("complex numbers are", "Keep the real and imaginary parts in arrays of their own."),
    "LONGDOUBLE": ("`long double` is", "GPUs do not have it; use `double`."),
    "FUNCTIONPROTO": ("pointers to functions are", "Call the function by its name."),
    "VOID": ("`void *` is", "Give the pointer the type of its elements."),
}


class UnsupportedType(Exception):
    """Raised for a C type that the IR lacks. Its arguments are the cause and a hint."""


def kind(ctype: Any) -> str:
    try:
        return str(ctype.kind.name)
    except ValueError:  # the binding lacks the names of some kinds
        return "UNKNOWN"


def is_pointer(ctype: Any) -> bool:
    """Whether a value of this canonical type is a pointer, or decays to one."""
    return kind(ctype) in ("POINTER", *ARRAYS)


def pointee(ctype: Any) -> Any:
    return ctype.get_pointee() if kind(ctype) == "POINTER" else ctype.element_type


def scalar(ctype: Any) -> Type:
    ctype = ctype.get_canonical()
    if kind(ctype) == "ENUM":
        return scalar(ctype.get_declaration().enum_type)
    if kind(ctype) == "BOOL":
        return BOOL
    if kind(ctype) in _KINDS:
        return Type(_KINDS[kind(ctype)], 8 * ctype.get_size())
    what, hint = _REFUSALS.get(kind(ctype), (f"the type `{ctype.spelling}` is", ""))
    raise UnsupportedType(f"{what} not supported", hint)


def element(ctype: Any) -> Type:
    """The type of the numbers behind a pointer or in an array."""
    ctype = pointee(ctype)
    while kind(ctype) in ARRAYS:
        ctype = ctype.element_type
    return scalar(ctype)


def promoted(type: Type) -> Type:
    return I32 if type.bits < 32 else type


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
    return {1: "_Bool", 32: "float", 64: "double"}[type.bits]

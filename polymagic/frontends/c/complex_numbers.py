"""Arithmetic on complex numbers, with the roundings and the infinities of Annex G of the C standard."""

from __future__ import annotations

from polymagic.frontends.c.values import Complex
from polymagic.ir import nodes as ir
from polymagic.ir.operations import op

# The functions of `complex.h` that do the rest, by the operation and the width of a part.
ROUTINES = {("mul", 64): "cmul", ("mul", 32): "cmulf", ("div", 64): "cdiv", ("div", 32): "cdivf"}


def by_parts(name: str, a: ir.Expr | Complex, b: ir.Expr | Complex) -> ir.Expr | Complex | None:
    """The result of an operation that takes the parts one by one. A real operand has no imaginary part."""
    if name in ("eq", "ne"):
        (x, y), (u, v) = ((z.real, z.imag) if isinstance(z, Complex) else (z, 0) for z in (a, b))
        return op("and" if name == "eq" else "or", op(name, x, u), op(name, y, v))
    if isinstance(a, Complex) and isinstance(b, Complex):
        is_linear = name in ("add", "sub")
        return Complex(op(name, a.real, b.real), op(name, a.imag, b.imag)) if is_linear else None
    if isinstance(a, Complex):
        assert not isinstance(b, Complex)
        return Complex(op(name, a.real, b), a.imag if name in ("add", "sub") else op(name, a.imag, b))
    assert isinstance(b, Complex)
    imag = {"add": b.imag, "sub": op("neg", b.imag), "mul": op("mul", a, b.imag)}.get(name)
    return imag and Complex(op(name, a, b.real), imag)

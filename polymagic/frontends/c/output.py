"""`printf` and its kind, as requests to the runtime."""

from __future__ import annotations

import abc
import re
from collections.abc import Iterator

from polymagic.frontends.c import formats
from polymagic.frontends.c.expressions import Expressions
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.values import Pointer, Value
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, cast, const, op
from polymagic.ir.types import F64, I32, I64, U64


class Output(Expressions, abc.ABC):
    """The part of the C translator that reads formats."""

    def formatted(self, name: str, args: list[Value], node: Node) -> Value:
        """Call a function whose name ends in `printf`."""
        family = name.removeprefix("v").removesuffix("printf")
        lead, rest = args[: len(family)], args[len(family) + 1 :]
        format = self._format(self.pointer(args[min(len(family), len(args) - 1)], node), node)
        if name.startswith("v"):
            at = self.pointer(args[-1], node)
            if at.block is None or at.block.arguments is None:
                raise self.unit.error(node, f"`{name}` needs a `va_list` that one `va_start` has set")
            self.check(op("eq", at.offset, 0), f"`{name}` after `va_arg` is not supported", node)
            rest = at.block.arguments
        if not family.startswith("s"):
            return self.print(
                self.number(lead[0], node) if lead else const(formats.STDOUT), format, rest, node
            )
        target, *room = (self.kept(each, node) for each in lead)
        count = self.print(const(formats.MEMORY), format, rest, node)
        return self.routine("take_string", [target, *(room or [const(-1, U64)]), count], node)

    def request(self, function: str, args: list[ir.Expr], node: Node, text: str = "") -> ir.Expr:
        """Ask the runtime to do something. Its answer is one more than the result, since 0 ends the call."""
        answer = ir.Var(function, I64)
        self.code.append(ir.Foreign(answer, function, tuple(args), self.unit.span(node), True, text))
        return op("sub", answer, 1)

    def _format(self, pointer: Pointer, node: Node) -> bytes:
        if (text := _literal(pointer)) is None:
            raise self.unit.error(node, "a format must be one string literal", 'Print other text with "%s".')
        return text

    def print(self, stream: ir.Expr, format: bytes, args: list[Value], node: Node) -> ir.Expr:
        """Emit a call of `printf` as requests whose formats have only numbers, all of 64 bits."""
        given = iter([self.kept(arg, node) for arg in args] if b"s" in format else args)
        stream, count = self.saved(cast(stream, I64), "stream", node), ZERO
        text, numbers, done = b"", list[ir.Expr](), 0

        def flush() -> ir.Expr:
            return self.request("printf", [stream, *numbers], node, text.decode("latin-1")) if text else ZERO

        for found in formats.CONVERSION.finditer(format):
            text, done = text + format[done : found.start()], found.end()
            if found[0] == b"%%":
                text += found[0]
            elif found["letter"] != b"s" or found["length"]:
                numbers += self._operands(found, given, node)
                wide = b"ll" if found["letter"] in b"diouxX" else b""
                text += b"%" + found["layout"] + wide + found["letter"]
            else:
                width, most, string = self._string(found, given, node)
                if (known := _literal(string)) is not None and b"*" not in found["layout"]:
                    text += (found[0] % known).replace(b"%", b"%%")
                    continue
                count = op("add", count, flush())
                length = self.routine("put_string", [stream, string, width, most], node)
                text, numbers, count = b"", [], op("add", count, cast(self.number(length, node), I64))
        text += format[done:]
        return op("add", count, flush())

    def _string(
        self, conversion: re.Match[bytes], given: Iterator[Value], node: Node
    ) -> tuple[ir.Expr, ir.Expr, Pointer]:
        """The width, the precision and the string of a `%s`. A negative precision is none."""

        def number(digits: bytes) -> ir.Expr:
            return (
                cast(self.number(next(given, None), node), I32)
                if digits == b"*"
                else const(int(digits or 0), I32)
            )

        flags, dot, precision = conversion["layout"].partition(b".")
        width, most = number(flags.lstrip(b"-+ #0")), number(precision if dot else b"-1")
        if (
            not isinstance(string := next(given, None), Pointer)
            or string.type is None
            or string.type.size > 1
        ):
            raise self.unit.error(node, f"`{conversion[0].decode()}` needs a string")
        return op("neg", op("abs", width)) if b"-" in flags else width, most, string

    def _operands(self, conversion: re.Match[bytes], given: Iterator[Value], node: Node) -> Iterator[ir.Expr]:
        spelled = conversion[0].decode("latin-1")
        if (wanted := formats.argument_type(conversion)) is None:
            raise self.unit.error(node, f"the conversion `{spelled}` is not supported")
        for type in [I32] * spelled.count("*") + [wanted]:
            value = next(given, None)
            if not isinstance(value, ir.Expr) or value.type.is_float != type.is_float:
                raise self.unit.error(
                    node, f"`{spelled}` needs {'a float' if type.is_float else 'an integer'}"
                )
            yield cast(cast(value, type), F64 if type.is_float else I64)


def _literal(pointer: Pointer) -> bytes | None:
    """The string that a pointer is sure to point to."""
    text = pointer.block.text if pointer.block and not pointer.may_be_null else None
    return text.partition(b"\0")[0] if text and pointer.offset == ZERO else None

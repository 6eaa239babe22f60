"""Calls: by name or through a pointer, of the cell's functions and of the C library's."""

from __future__ import annotations

import abc
from collections.abc import Iterator

from polymagic.frontends.c import formats, library, types
from polymagic.frontends.c.output import Output
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.types import PointerTo
from polymagic.frontends.c.values import Object, Pointer, Value
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, ZERO, cast, const, op
from polymagic.ir.structure import when
from polymagic.ir.types import I32, I64, U64

_OURS = "__polymagic_"
_STDOUT = const(formats.STDOUT)


class Calls(Output, abc.ABC):
    """The part of the C translator that reads calls. A pointer to a function is that function's number."""

    @abc.abstractmethod
    def inline(self, function: Node, args: list[Value], call: Node) -> Value: ...

    @property
    def is_main(self) -> bool:
        return self.frames[0].function.name == "main"

    def routine(self, name: str, args: list[Value], call: Node) -> Value:
        if _OURS + name not in self.unit.definitions:
            header = "complex.h" if name.startswith("c") else "stdio.h"
            raise self.unit.error(call, f"this needs `#include <{header}>`")
        return self.inline(self.unit.definitions[_OURS + name], args, call)

    def call(self, node: Node) -> Value:
        callee, *operands = node.children
        if callee.bare.kind == "DECL_REF_EXPR" and callee.bare.referenced.kind == "FUNCTION_DECL":
            return self._call(callee.bare.referenced, map(self.value, operands), node)
        number, functions = self.arithmetic(callee), list(self.unit.passed_functions.values())
        if isinstance(number, ir.Const) and 0 < number.value <= len(functions):
            return self._call(functions[int(number.value) - 1], map(self.value, operands), node)
        number = self.saved(number, "function", node)
        args = [self.kept(self.value(operand), node) for operand in operands]
        result = self.result_of(node, ir.Coined("result"), node.type)
        code: ir.Block = (
            ir.Check(FALSE, ValueError, "a pointer leads to no function of its type", self.unit.span(node)),
        )
        wanted = callee.type.get_pointee() if types.kind(callee.type) == "POINTER" else callee.type
        if isinstance(result, ir.Var):
            self.code.append(ir.Assign(result, const(0, result.type)))
        running = {frame.function.name for frame in self.frames}
        for k, function in enumerate(functions, 1):
            if function.type == wanted and function.name not in running:
                with self.apart() as then:
                    value = self._call(function, iter(args), node)
                    if result:
                        self.write(result, value, node)
                code = (ir.If(op("eq", number, k), tuple(then), code),)
        self.code += code
        return self.read(result, node) if result else None

    def _call(self, declared: Node, operands: Iterator[Value], node: Node) -> Value:
        """Call a function. The operands are evaluated only if it is one that we know."""
        name = declared.name
        plain = name.removeprefix("__builtin_")
        if definition := self.unit.definitions.get(name) or self.unit.definitions.get(_OURS + plain):
            return self.inline(definition, list(operands), node)
        if name in library.CONSTANTS:
            return const(library.CONSTANTS[name], self.scalar_type(node))
        if name in ("__builtin_expect", "__builtin_assume_aligned"):
            return next(operands)
        if types.kind(declared.type) == "FUNCTIONPROTO" or name != plain:
            if plain in library.WITH_EFFECTS:
                value = self._with_effects(plain, list(operands), node)
                return self.converted(value or ZERO, self.type_of(node), node)
            compute = library.function(name)
            if compute and (result := compute([self.number(operand, node) for operand in operands])):
                return cast(result, self.scalar_type(node))
        if header := library.HEADERS.get(name):
            raise self.unit.error(node.children[0], f"`{name}` needs `#include <{header}>`")
        ours = declared.cursor.location.is_in_system_header or name != plain
        cause = f"`{name}` {'is not supported' if ours else 'has no body in this cell'}"
        hint = library.HINTS.get(name, "Define it in the cell, or use a function from <math.h>.")
        raise self.unit.error(node.children[0], cause, hint)

    def _with_effects(self, name: str, args: list[Value], node: Node) -> Value:
        def size(value: Value) -> ir.Expr:
            return cast(self.number(value, node), U64)

        match name, args:
            case ("malloc", [count]) | ("aligned_alloc" | "memalign", [_, count]):
                return self.allocate(size(count), node)
            case "calloc", [count, each]:
                return self.allocate(op("mul", size(count), size(each)), node)
            case "posix_memalign", [Pointer(type=PointerTo()) as where, _, count]:
                self.write(Object(where), self.allocate(size(count), node), node)
            case "realloc", [Pointer() as old, count]:
                return self.reallocate(old, size(count), node)
            case "free", [Pointer() as old]:
                self.free(old, node)
            case "memset", [Pointer() as target, byte, count]:
                return self.set_bytes(target, self.number(byte, node), size(count), node)
            case "memcpy" | "memmove", [Pointer() as target, Pointer() as source, count]:
                return self.copy_bytes(target, source, size(count), node, name == "memmove")
            case _, [_, *_] if name.endswith("printf"):
                return self.formatted(name, args, node)
            case "__polymagic_letter", []:
                return self.request("letter", [], node)
            case "__polymagic_arguments", []:
                return self._further_arguments(node)
            case "puts", [text]:
                return self.print(_STDOUT, b"%s\n", [text], node)
            case "fputs", [text, stream]:
                return self.print(self.number(stream, node), b"%s", [text], node)
            case "putchar" | "putc" | "fputc", [letter, *streams]:
                letter = self.saved(cast(self.number(letter, node), types.BYTE), "letter", node)
                self.print(self.number(streams[0], node) if streams else _STDOUT, b"%c", [letter], node)
                return letter
            case "exit" | "_Exit", [status]:
                self._exit(self.saved(cast(self.number(status, node), I64), "status", node), node)
            case "abort", []:
                self.check(FALSE, "`abort` was called", node, AssertionError)
            case "__polymagic_assert", [test]:
                self.check(self.truth(test, node), "an assertion failed", node, AssertionError)
            case "__polymagic_nanoseconds", [which]:
                return self.request("clock", [cast(self.number(which, node), I64)], node)
            case _:
                raise self.unit.error(node, f"`{name}` is not declared or used as the C library has it")
        return None

    def _further_arguments(self, node: Node) -> Pointer:
        """The array that a `va_list` walks."""
        block = self.local(ir.Coined("va_list"), U64, (const(len(self.frame.further)),), node)
        block.arguments = self.frame.further
        for k, value in enumerate(block.arguments):
            if isinstance(value, ir.Expr):
                whole = value if value.type.is_float else cast(value, I64)
                self.store_number(
                    self.retyped(block.start().advanced(const(k)), whole.type, node), whole, node
                )
        return block.start()

    def _exit(self, status: ir.Expr, node: Node) -> None:
        """Raise, unless a whole program ends well."""
        with self.apart() as raising:
            self.request("exit", [status], node)
        if not self.is_main:
            self.code += raising
            return
        with self.apart() as returning:
            if result := self.frames[0].result:
                self.write(result, const(0, I32), node)
        self.code += when(op("eq", status, 0), (*returning, ir.Leave(self.frames[0].end)), tuple(raising))

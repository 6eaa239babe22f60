"""Writes LLVM IR as text, which unlike `llvmlite.ir` can carry any attribute, and is quicker."""

from __future__ import annotations

import functools
import itertools
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from polymagic.ir import halves
from polymagic.ir.types import F16, Number, Type


def type_name(type: Type, lanes: int = 0) -> str:
    name = {32: "float", 64: "double"}.get(type.bits) if type.is_float else None
    name = name or f"i{type.bits}"  # a half is held as its bits
    return f"<{lanes} x {name}>" if lanes else name


def memory_name(type: Type, lanes: int = 0) -> str:
    """The LLVM type in which a value is stored, where a bool takes a byte."""
    return type_name(Type("u", 8) if type.kind == "b" else type, lanes)


def suffix(type: Type, lanes: int = 0) -> str:
    """The part of an intrinsic's name that tells this type."""
    return f"{f'v{lanes}' if lanes else ''}{'f' if type.is_float else 'i'}{type.bits}"


def literal(value: Number, type: Type) -> str:
    if type == F16:
        return literal(halves.bits(value), Type("u", 16))
    if type.is_float:
        return f"0x{struct.pack('>d', value).hex().upper()}"
    signed = type if type.kind == "i" else Type("i", type.bits)
    return str(signed.convert(value) if type.bits > 1 else value)


@functools.lru_cache(256)
def _identifier(hint: str) -> str:
    return re.sub("[^A-Za-z0-9_]", "", hint)[:24].lstrip("0123456789") or "v"


class Value(NamedTuple):
    """An LLVM value: a scalar, or with `lanes` a vector."""

    name: str
    type: Type
    lanes: int = 0

    @property
    def type_name(self) -> str:
        return type_name(self.type, self.lanes)

    def __str__(self) -> str:
        return f"{type_name(self.type, self.lanes)} {self.name}"


class ModuleBuilder:
    def __init__(self, triple: str) -> None:
        self.parts = [f'target triple = "{triple}"']
        self.declarations: dict[str, str] = {}
        self._nodes: list[str] = []

    def metadata(self, content: str) -> str:
        """Add a metadata node, and return its name. `{0}` in its content stands for itself."""
        name = f"!{len(self._nodes)}"
        self._nodes.append(f"{name} = {content.replace('{0}', name)}")
        return name

    def text(self) -> str:
        return "\n".join([*self.parts, *self.declarations.values(), *self._nodes, ""])


class FunctionBuilder:
    """Writes the blocks and instructions of one LLVM function.

    `stack` is the type of a pointer to one of its slots.
    """

    def __init__(self, module: ModuleBuilder, stack: str) -> None:
        self.module, self.stack = module, stack
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.label = "entry"
        self._numbers = itertools.count()

    def fresh(self, hint: str = "t") -> str:
        return f"{_identifier(hint)}.{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def get(self, instruction: str) -> str:
        name = f"%t.{next(self._numbers)}"
        self.lines.append(f"  {name} = {instruction}")
        return name

    def slot(self, type: str, hint: str, start: str | None = "zeroinitializer") -> str:
        """Allocate memory on the stack, for the whole function."""
        name = "%" + self.fresh(hint)
        self.prologue.append(
            f"  {name} = alloca {type}{self.stack.replace('ptr ', ', ').removeprefix('ptr')}"
        )
        if start:
            self.prologue.append(f"  store {type} {start}, {self.stack} {name}")
        return name

    def word(self, base: str, index: int, pointer: str = "ptr") -> str:
        return self.get(f"getelementptr i64, {pointer} {base}, i64 {int(index)}")

    def call(self, result: str, name: str, *args: object, attributes: str = "") -> str:
        """Call an outside function, and declare it. Each argument is its type and then its value."""
        types = ", ".join(str(arg).rpartition(" ")[0] for arg in args)
        self.module.declarations[name] = f"declare {result} @{name}({types}) {attributes}"
        instruction = f"call {result} @{name}({', '.join(map(str, args))})"
        if result != "void":
            return self.get(instruction)
        self.do(instruction)
        return ""

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def jump(self, label: str, then: str | None = None) -> None:
        """End this block, and begin `then`, or one that nothing reaches."""
        self.do(f"br label %{label}")
        self.begin(then or self.fresh("unreached"))

    def branch(self, cond: str, yes: str, no: str, rarely: bool = False) -> None:
        """End this block, and begin `yes`."""
        odds = self.module.metadata('!{!"branch_weights", i32 1, i32 100000}') if rarely else ""
        self.do(f"br i1 {cond}, label %{yes}, label %{no}{f', !prof {odds}' if rarely else ''}")
        self.begin(yes)

    @contextmanager
    def when(self, cond: str, rarely: bool = False) -> Iterator[None]:
        after = self.fresh("endif")
        self.branch(cond, self.fresh("then"), after, rarely)
        yield
        self.jump(after, after)

    def finish(self, header: str) -> None:
        self.module.parts += [f"\n{header} {{", "entry:", *self.prologue, *self.lines, "}"]

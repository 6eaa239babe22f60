"""Matches the entries of an initializer to the parts of an object, through designators and missing braces."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from polymagic.frontends.c import types
from polymagic.frontends.c.designators import NO_RANGES
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.types import CType, Member, Record
from polymagic.frontends.c.unit import Unit


class Part(NamedTuple):
    """A part of an object, which subscripts and members lead to, and which starts `offset` bytes into it."""

    type: CType
    shape: tuple[int, ...]
    steps: tuple[int | Member, ...] = ()
    offset: int = 0

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.shape[0] if self.shape else len(self.type.members) if isinstance(self.type, Record) else 1

    def item(self, position: int) -> Part:
        if self.shape:
            size = self.type.size
            for extent in self.shape[1:]:
                size *= extent
            return Part(self.type, self.shape[1:], (*self.steps, position), self.offset + position * size)
        if not isinstance(self.type, Record):
            return self
        member = self.type.members[position]
        return Part(member.type, member.shape, (*self.steps, member), self.offset + member.offset)


@dataclass
class _Cursor:
    whole: Part
    position: int = 0

    def advance(self) -> None:
        is_union = not self.whole.shape and types.is_record(self.whole.type, "union")
        self.position = self.whole.count if is_union else self.position + 1


def entries(unit: Unit, whole: Part, node: Node) -> Iterator[tuple[Part, Node | int]]:
    """Each part that an initializer sets, with its expression or its character, in the order of the text."""
    if node.kind != "INIT_LIST_EXPR":
        if not whole.shape:
            yield whole, node
        elif (text := node.bare.string()) is None:
            raise unit.error(node, "an array can only start from a list or a string of `char`")
        else:
            yield from ((whole.item(k), letter) for k, letter in enumerate(text[: whole.count]))
        return
    if len(node.children) == 1 and _takes(unit, whole, node.children[0]) and whole.shape:
        yield from entries(unit, whole, node.children[0])
        return
    stack = [_Cursor(whole)]
    for entry in node.children:
        if entry.kind == "UNEXPOSED_EXPR" and len(entry.children) > 1 and types.kind(entry.type) == "VOID":
            stack, entry = _designated(unit, whole, entry), entry.children[-1]
        while stack[1:] and stack[-1].position >= stack[-1].whole.count:
            stack.pop()
            stack[-1].advance()
        if stack[-1].position >= stack[-1].whole.count:
            continue
        part = stack[-1].whole.item(stack[-1].position)
        while entry.kind != "INIT_LIST_EXPR" and not _takes(unit, part, entry):
            stack.append(_Cursor(part))
            part = part.item(0)
        yield from entries(unit, part, entry)
        stack[-1].advance()


def _takes(unit: Unit, part: Part, entry: Node) -> bool:
    """Whether an expression sets the whole of a part, and not its first item."""
    if part.shape:
        return len(part.shape) == 1 and part.type.size == 1 and entry.bare.kind == "STRING_LITERAL"
    return not types.is_record(part.type, "struct", "union") or unit.types.element(entry.type) == part.type


def _designated(unit: Unit, whole: Part, entry: Node) -> list[_Cursor]:
    """The cursors down to the part that a designator such as `[2].x` names."""
    stack: list[_Cursor] = []
    for designator in entry.children[:-1]:
        part = stack[-1].whole.item(stack[-1].position) if stack else whole
        if designator.kind == "MEMBER_REF" and isinstance(part.type, Record) and not part.shape:
            for member in part.type.find(designator.name) if designator.name.isidentifier() else ():
                assert isinstance(part.type, Record)
                stack.append(_Cursor(part, part.type.members.index(member)))
                part = part.item(stack[-1].position)
        elif part.shape and "..." not in unit.source_of(entry):
            stack.append(_Cursor(part, int(designator.constant() or 0)))
        else:
            raise unit.error(entry, NO_RANGES)
    return stack

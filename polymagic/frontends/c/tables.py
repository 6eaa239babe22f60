"""Arrays of pointers."""

from __future__ import annotations

import abc
from dataclasses import replace

from polymagic.frontends.c.rows import BY_SUBSCRIPTS, Rows, column_of
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.types import PointerTo
from polymagic.frontends.c.values import Block, Index, Pointer, Table, aspect, null
from polymagic.frontends.c.variables import Revised
from polymagic.frontends.common.views import within
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, ZERO, cast, const, op, select, usually
from polymagic.ir.traverse import mentioned
from polymagic.ir.types import I64, Type


class Tables(Rows, abc.ABC):
    """The part of the C translator that keeps pointers in memory."""

    def table(self, block: Block, shape: Index, name: str, type: PointerTo) -> Table:
        table = Table(name, (block.key, name.partition(".")[2]), type, block, shape)
        table.tags = column_of(table)
        if block.kind == "view":
            if ("permuted", table.key) in self.revisions:
                cause = f"`{name}` moves between arrays of rows, and so its rows cannot be swapped or shared"
                raise self.unit.error(self.frame.function, cause, "Swap the elements.")
            self.add_rows(table, type.type, False)
        return table

    def load_pointer(self, table: Table, index: Index, node: Node) -> Pointer:
        span, shape = self.unit.span(node), tuple(map(const, table.type.shape))
        tag = ir.Load(table.tags, index, span) if table.tags else ONE
        if table.direct and table.rows:
            return Pointer(table.rows, table.rows.type, outer=index, shape=shape, given=tag)
        table.read_in.update(self.loops[len(table.owner.scope.loops) :])

        def entry(form: Pointer) -> Pointer:
            position, *outer = (ir.Load(part, index, span) for part in table.parts[: 1 + len(form.outer)])
            return replace(
                form, outer=tuple(outer), offset=position, shape=shape, given=tag, may_be_null=True
            )

        if table.line and len(table.forms) == 1 and table.changed_in.isdisjoint(self.loops):
            return self._on_line(table, entry(table.forms[0]), index[0], node)
        if len(table.forms) < 2:
            return entry(table.forms[0]) if table.forms else null(table.type.type, shape)
        if ("roams", self.key(node)) not in self.revisions:
            self.revisions["roams", self.key(node)] = table.forms[0].type
        chosen = self.declare_pointer(table.name, table.type.type, shape, node)
        for number, form in enumerate(table.forms, 1):
            with self.apart() as code:
                self.point(chosen, entry(form), node)
            self.code.append(ir.If(op("eq", tag, number), tuple(code)))
        return self.read_pointer(chosen, node)

    def store_pointer(self, table: Table, index: Index, value: Pointer, node: Node) -> None:
        is_row = value.block is table.rows and len(table.shape) == 1 and table.key is not None
        if table.owner.kind == "argument" and is_row and table.direct and isinstance(table.type.type, Type):
            raise Revised("permuted", table.key)
        if table.owner.kind == "argument" and is_row:
            self.check(
                op("eq", value.offset, 0), f"a pointer in `{table.name}` must lead to a whole row", node
            )
        if table.tags is None or (table.owner.kind == "argument" and not is_row):
            cause = (
                f"the pointers in `{table.name}` stand for the rows of an argument, and can only be swapped"
            )
            raise self.unit.error(node, cause, "Copy the elements.")
        span, index = self.unit.span(node), tuple(self.saved(each, "row", node) for each in index)
        self._follow_line(table, index, value, node)
        if (block := value.block) is None:
            return self.code.append(ir.Store(table.tags, index, ZERO, span))
        if self.is_renewed(block, table.owner.scope) or (
            block.kind == "heap" and table.rows and not block.cells
        ):
            value = self.as_row(table, index, value, node)
        elif table.direct:
            raise Revised("permuted", table.key)
        elif block.kind == "view":
            cause = f"`{block.name}` moves between objects, and cannot be kept in an array of pointers"
            raise self.unit.error(node, cause, BY_SUBSCRIPTS)
        else:
            self.check_lifetime(block, table.owner.scope, node)
            self.name_after(value, f"{table.name}[]")
        forms = [each.form for each in table.forms]
        if value.form not in forms:
            if not table.read_in.isdisjoint(self.loops):
                cause = f"a loop that follows the pointers in `{table.name}` also points them to a new object"
                raise self.unit.error(node, cause, BY_SUBSCRIPTS)
            table.forms.append(replace(value, index=None))
            forms.append(value.form)
        value = self.saved_pointer(value, table.name, node)
        parts = () if table.direct else (value.offset, *value.outer)
        table.parts += [column_of(table) for _ in parts[len(table.parts) :]]
        self.code += (
            ir.Store(array, index, part, span) for array, part in zip(table.parts, parts, strict=False)
        )
        tag = op("mul", cast(op("ne", value.given, 0), I64), forms.index(value.form) + 1)
        return self.code.append(ir.Store(table.tags, index, tag, span))

    def _follow_line(self, table: Table, index: Index, value: Pointer, node: Node) -> None:
        """Note at run time whether the pointers are stored in order, and evenly spaced."""
        block, loops = value.block, self.loops[len(table.owner.scope.loops) :]
        if block and ("uneven", table.key) not in self.revisions and not table.forms and not table.line:
            is_plain = len(index) == 1 and not value.outer and not self.is_renewed(block, table.owner.scope)
            if (
                is_plain
                and table.owner.type == table.type
                and block.kind != "view"
                and (loops or block.kind == "heap")
            ):
                table.line = tuple(aspect(table.name, "spacing") for _ in range(4))
                table.owner.storage += table.line
        if not table.line:
            return
        if block and (table.line_was_used or not self._looks_even(table, value.offset)):
            raise Revised("uneven", table.key)
        table.changed_in.update(loops)
        (first, pitch, count, whole), (k,) = table.line, index
        offset = self.saved(value.offset, table.name, node)
        on_line = op("eq", offset, op("add", first, op("mul", k, pitch)))
        is_next = op("and", op("and", on_line, op("eq", k, count)), op("ne", value.given, 0))
        self.code += [
            ir.If(op("eq", k, 0), (ir.Assign(first, offset), ir.Assign(count, ZERO))),
            ir.If(op("eq", k, 1), (ir.Assign(pitch, op("sub", offset, first)),)),
            ir.Assign(count, select(is_next, op("add", count, 1), ZERO)),
            ir.Assign(whole, cast(op("eq", count, table.shape[0]), I64)),
        ]

    def _looks_even(self, table: Table, offset: ir.Expr) -> bool:
        """Whether an offset is linear in what changes, which may be an earlier entry. It is only a guess."""
        match offset:
            case ir.Load(array):
                return array in table.parts or mentioned(offset.index) <= self.constants
            case ir.Op("mul", (a, b)) if not (mentioned(a).isdisjoint(mentioned(b))):
                return False
            case ir.Op(name, args):
                return name in ("add", "sub", "mul", "cast", "require", "lt") and all(
                    self._looks_even(table, a) for a in args
                )
        return True

    def _on_line(self, table: Table, entry: Pointer, position: ir.Expr, node: Node) -> Pointer:
        """An entry as a formula, which the model may assume to be the case."""
        (first, pitch, _, whole), table.line_was_used = table.line, True
        is_even = usually(op("lt", 0, whole), f"the pointers in `{table.name}` are not evenly spaced")
        position = within(position, table.shape[0], table.name, self.unit.span(node))
        offset = select(is_even, op("add", first, op("mul", position, pitch)), entry.offset)
        return replace(entry, offset=offset, given=select(is_even, ONE, entry.given))

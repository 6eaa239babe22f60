"""Arrays of pointers, and the rows that loops allocate for them."""

from __future__ import annotations

import abc
from dataclasses import replace

from polymagic.frontends.c.pointers import Pointers
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.types import CType, PointerTo
from polymagic.frontends.c.values import Block, Index, Pointer, Table, null
from polymagic.frontends.c.variables import Revised
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, ZERO, cast, const, dense, op, product
from polymagic.ir.types import I64, Type

_BY_SUBSCRIPTS = "Keep the objects in one array, and link them by their subscripts."


class Tables(Pointers, abc.ABC):
    """The part of the C translator that keeps pointers in memory."""

    @abc.abstractmethod
    def fill(self, pointer: Pointer, byte: ir.Expr, node: Node) -> None:
        """Set each byte of the element or the row that a pointer points to."""

    def table(self, block: Block, shape: Index, name: str, type: PointerTo) -> Table:
        table = Table(name, (block.key, name.partition(".")[2]), type, block, shape)
        table.tags = _column(table)
        if block.kind == "view":
            if ("permuted", table.key) in self.revisions:
                cause = f"`{name}` moves between arrays of rows, and so its rows cannot be swapped or shared"
                raise self.unit.error(self.frame.function, cause, "Swap the elements.")
            self._add_rows(table, type.type, False)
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
        if (block := value.block) is None:
            return self.code.append(ir.Store(table.tags, index, ZERO, span))
        if self.is_renewed(block, table.owner.scope) or (
            block.kind == "heap" and table.rows and not block.cells
        ):
            value = self._as_row(table, index, value, node)
        elif table.direct:
            raise Revised("permuted", table.key)
        elif block.kind == "view":
            cause = f"`{block.name}` moves between objects, and cannot be kept in an array of pointers"
            raise self.unit.error(node, cause, _BY_SUBSCRIPTS)
        else:
            self.check_lifetime(block, table.owner.scope, node)
            self.name_after(value, f"{table.name}[]")
        forms = [each.form for each in table.forms]
        if value.form not in forms:
            if not table.read_in.isdisjoint(self.loops):
                cause = f"a loop that follows the pointers in `{table.name}` also points them to a new object"
                raise self.unit.error(node, cause, _BY_SUBSCRIPTS)
            table.forms.append(replace(value, index=None))
            forms.append(value.form)
        value = self.saved_pointer(value, table.name, node)
        parts = () if table.direct else (value.offset, *value.outer)
        table.parts += [_column(table) for _ in parts[len(table.parts) :]]
        self.code += (
            ir.Store(array, index, part, span) for array, part in zip(table.parts, parts, strict=False)
        )
        tag = op("mul", cast(op("ne", value.given, 0), I64), forms.index(value.form) + 1)
        return self.code.append(ir.Store(table.tags, index, tag, span))

    def _as_row(self, table: Table, index: Index, value: Pointer, node: Node) -> Pointer:
        """Give a block that has just been allocated its place among the rows of a table."""
        block = value.block
        assert block
        held = (
            place
            for scope in self.holders
            for _, place in scope
            if getattr(place, "name", "_").isidentifier()
        )
        is_used = block.cells or any(getattr(place.value, "block", None) is block for place in held)
        if is_used or block.type is None or value.type != block.type or value.path:
            cause = (
                f"a loop can allocate for the pointers in `{table.name}` only as in `rows[i] = malloc(...)`"
            )
            raise self.unit.error(
                node, cause, f"Store the result of `malloc` directly. Or else: {_BY_SUBSCRIPTS}"
            )
        if table.rows is None:
            self._add_rows(table, block.type, block.in_words)
        rows, lives, count = table.rows, table.lives, table.count
        width = rows and rows.shape[-1]
        assert rows and lives and count and isinstance(width, ir.Var)
        if rows.type != block.type:
            raise self.unit.error(node, f"the rows of `{table.name}` must all have one type")
        length, name, span = product(block.shape), table.name, self.unit.span(node)
        with self.apart() as first:
            self._check_unused(table, node)
            self.code.append(ir.Assign(width, length))
            self.postpone(lambda: self.declarations(rows, lasting=True))
        self.code.append(ir.If(op("eq", width, 0), tuple(first)))
        self.check(
            op("eq", width, length), f"rows of `{name}` with different lengths are not supported", node
        )
        life = ir.Load(lives, index, span)
        self.check(op("le", life, 0), f"a row of `{name}` is allocated again before it is freed", node)
        row = Pointer(rows, rows.type, outer=index)
        was_freed = self.saved(op("lt", life, 0), "again", node)
        self._set_life(table, index, 1, node)
        with self.apart() as zeros:
            self.fill(replace(row, type=rows.stored(()), shape=(width,)), ZERO, node)
        self.code.append(ir.If(was_freed, tuple(zeros)))
        return replace(row, offset=value.offset)

    def _add_rows(self, table: Table, type: CType | None, in_words: bool) -> None:
        table.direct = ("permuted", table.key) not in self.revisions
        if table.direct and table.forms:
            raise Revised("permuted", table.key)
        width, table.count, table.complete = (
            ir.Var(f"{table.name}_{n}", I64) for n in ("width", "rows", "whole")
        )
        table.lives = _column(table)
        table.owner.storage += [width, table.count, table.complete]
        shape, scope = (*table.shape, width), replace(table.owner.scope, depth=None)
        table.rows = Block(table.name, "rows", type, shape, (table.key, "rows"), scope, table.owner.span)
        table.rows.in_words, table.rows.table = in_words, table

    def _check_unused(self, table: Table, node: Node) -> None:
        """See that no view of a table has allocated rows already, which the table would not know of."""
        if len(table.shape) > 1:
            return
        with self.each(product(table.shape), node) as k:
            assert table.lives
            is_unused = op("eq", ir.Load(table.lives, (k,)), 0)
            self.check(is_unused, f"the rows of `{table.name}` are allocated under two names", node)

    def rebind_rows(self, view: Block, value: Pointer, node: Node) -> None:
        """The view gets its own copy of the table's variables, and shares its arrays."""
        assert value.block
        own, source = self.cell(view, ()), self.cell(value.block, value.path)
        assert isinstance(own, Table) and isinstance(source, Table) and own.rows
        if source.rows is None and not source.forms:
            self._add_rows(source, own.rows.type, False)
        if not (source.direct and source.rows and source.rows.type == own.rows.type) or value.outer:
            cause = f"`{view.name}` can move only between arrays whose rows a loop allocated, or were passed"
            raise self.unit.error(node, cause, "Swap pointers to flat arrays.")
        size, rows, cell = source.shape[0], source.rows, self.cell(own.rows, ())
        if source.lives is None:  # an argument, whose rows are all there
            with self.at_the_start():
                self.code.append(ir.Declare(ones := dense(source.name, I64, [size])))
                with self.each(size, node) as k:
                    self.code.append(ir.Store(ones, (k,), ONE))
        arrays = (source.tags, source.lives) if source.lives else (ones, ones)
        for array, target in zip((own.tags, own.lives), arrays, strict=True):
            assert array and target
            self.code.append(ir.Rebind(array, target, ZERO))
        values = rows.shape[-1], source.count or size, source.complete or ONE
        for var, new in zip((own.rows.shape[-1], own.count, own.complete), values, strict=True):
            assert isinstance(var, ir.Var)
            self.code.append(ir.Assign(var, new))
        theirs = self.cell(rows, ())
        assert isinstance(cell, ir.Array) and isinstance(theirs, ir.Array)
        if rows.kind == "argument" or source.owner.kind == "view" or source.forms:
            self.code.append(ir.Rebind(cell, theirs, ZERO))

    def _set_life(self, table: Table, index: Index, life: int, node: Node) -> None:
        assert table.lives and table.count and table.complete
        table.changed_in.update(self.loops[len(table.owner.scope.loops) :])
        self.code += [
            ir.Store(table.lives, index, const(life), self.unit.span(node)),
            ir.Assign(table.count, op("add", table.count, life)),
            ir.Assign(
                table.complete, cast(op("eq", table.count, product(table.shape)), I64) if life > 0 else ZERO
            ),
        ]

    def free_row(self, table: Table, index: Index, node: Node) -> None:
        assert table.lives
        lives = op("lt", 0, ir.Load(table.lives, index, self.unit.span(node)))
        self.check(lives, f"double free of a row of `{table.name}`", node)
        self._set_life(table, index, -1, node)


def _column(table: Table) -> ir.Array:
    """An array with one integer for each pointer in a table."""
    table.owner.storage.append(array := dense(table.name, I64, table.shape))
    return array

"""The rows that loops allocate for an array of pointers, which are kept as one array."""

from __future__ import annotations

import abc
from dataclasses import replace

from polymagic.frontends.c.comparisons import Comparisons
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.types import CType
from polymagic.frontends.c.values import HEAP, Block, Index, Pointer, Table
from polymagic.frontends.c.variables import Revised
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, ZERO, cast, const, dense, op, product
from polymagic.ir.traverse import assigned, mentioned, stored
from polymagic.ir.types import I64, Type

BY_SUBSCRIPTS = "Keep the objects in one array, and link them by their subscripts."


class Rows(Comparisons, abc.ABC):
    """The part of the C translator that reads `rows[i] = malloc(...)`."""

    @abc.abstractmethod
    def fill(self, pointer: Pointer, byte: ir.Expr, node: Node) -> None:
        """Set each byte of the element or the row that a pointer points to."""

    def as_row(self, table: Table, index: Index, value: Pointer, node: Node) -> Pointer:
        """Give a block that has just been allocated its place among the rows of a table."""
        block = value.block
        assert block
        if not self.is_fresh(block) or block.type is None or value.type != block.type or value.path:
            cause = (
                f"a loop can allocate for the pointers in `{table.name}` only as in `rows[i] = malloc(...)`"
            )
            raise self.unit.error(
                node, cause, f"Store the result of `malloc` directly. Or else: {BY_SUBSCRIPTS}"
            )
        if table.rows is None:
            self.add_rows(table, block.type, block.in_words)
        rows, lives, count = table.rows, table.lives, table.count
        width = rows and rows.shape[-1]
        assert rows and lives and count and isinstance(width, ir.Var)
        if rows.type != block.type:
            raise self.unit.error(node, f"the rows of `{table.name}` must all have one type")
        length, name, span = product(block.shape), table.name, self.unit.span(node)
        with self.apart() as first:
            self._check_unused(table, node)
            self.code.append(ir.Assign(width, op("max", length, 1) if table.is_ragged else length))
            self.postpone(lambda: self.declarations(rows, lasting=True))
        self.code.append(ir.If(op("eq", width, 0), tuple(first)))
        if table.is_ragged:
            self._widen(rows, width, length, node)
        else:
            for loop in self.loops[len(table.owner.scope.loops) :]:
                self.row_sizes.setdefault(loop, []).append((table, self.sizes[block]))
            self.check(
                op("eq", width, length), f"rows of `{name}` with different lengths are not supported", node
            )
        life = ir.Load(lives, index, span)
        self.check(op("le", life, 0), f"a row of `{name}` is allocated again before it is freed", node)
        row = Pointer(rows, rows.type, outer=index)
        was_freed = self.saved(op("lt", life, 0), "again", node)
        self._set_life(table, index, op("add", length, 1), 1, node)
        with self.apart() as zeros:
            self.fill(replace(row, type=rows.stored(()), shape=(length,)), ZERO, node)
        self.code.append(ir.If(was_freed, tuple(zeros)))
        return replace(row, offset=value.offset)

    def add_rows(self, table: Table, type: CType | None, in_words: bool) -> None:
        table.direct = ("permuted", table.key) not in self.revisions
        if table.direct and table.forms:
            raise Revised("permuted", table.key)
        width, table.count, table.complete = (
            ir.Var(ir.Coined(f"{table.name}_{n}").standing_for(HEAP), I64) for n in ("width", "rows", "whole")
        )
        table.lives, table.is_ragged = column_of(table), ("ragged", table.key) in self.revisions
        table.owner.storage += [width, table.count, table.complete]
        shape, scope = (*table.shape, width), replace(table.owner.scope, depth=None)
        table.rows = Block(table.name, "rows", type, shape, (table.key, "rows"), scope, table.owner.span)
        table.rows.in_words, table.rows.table = in_words, table

    def check_row_lengths(self, loop: ir.Label, body: ir.Block) -> None:
        """Make a table of numbers ragged if a loop changes the length of the rows that it allocates."""
        for table, size in self.row_sizes.pop(loop, ()):
            is_plain = isinstance(table.type.type, Type) and table.owner.kind != "view"
            if is_plain and not mentioned(size).isdisjoint(assigned(body) | stored(body)):
                raise Revised("ragged", table.key)

    def _widen(self, rows: Block, width: ir.Var, length: ir.Expr, node: Node) -> None:
        """Move the rows to a wider array, if they have no room for so many numbers."""
        array, narrow = self.cell(rows, ()), ir.Var(f"{rows.name}_width", I64)
        assert isinstance(array, ir.Array)
        old, count = (
            dense(rows.name, array.type, [product([*rows.shape[:-1], narrow])]),
            product(rows.shape[:-1]),
        )
        self.check(op("le", 0, length), f"a row of `{rows.name}` has a negative size", node)
        with self.apart() as code:
            self.code += [ir.Rebind(old, array, ZERO), ir.Assign(narrow, width)]
            self.code += [
                ir.Assign(width, op("max", length, op("mul", width, 2))),
                ir.Allocate(array, rows.span),
            ]
            with self.each(count, node) as row, self.each(narrow, node) as column:
                to, start = (op("add", op("mul", row, pitch), column) for pitch in (width, narrow))
                self.code.append(ir.Store(array, (to,), ir.Load(old, (start,))))
        self.code.append(ir.If(op("lt", width, length), tuple(code)))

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
            self.add_rows(source, own.rows.type, False)
        if (
            not (source.direct and source.rows and source.rows.type == own.rows.type)
            or value.outer
            or source.is_ragged
        ):
            cause = f"`{view.name}` can move only between arrays of equal rows, allocated or passed"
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

    def _set_life(self, table: Table, index: Index, life: ir.Expr, change: int, node: Node) -> None:
        assert table.lives and table.count and table.complete
        table.changed_in.update(self.loops[len(table.owner.scope.loops) :])
        self.code += [
            ir.Store(table.lives, index, life, self.unit.span(node)),
            ir.Assign(table.count, op("add", table.count, change)),
            ir.Assign(
                table.complete, cast(op("eq", table.count, product(table.shape)), I64) if change > 0 else ZERO
            ),
        ]

    def free_row(self, table: Table, index: Index, node: Node) -> None:
        assert table.lives
        lives = op("lt", 0, ir.Load(table.lives, index, self.unit.span(node)))
        self.check(lives, f"double free of a row of `{table.name}`", node)
        self._set_life(table, index, const(-1), -1, node)


def column_of(table: Table) -> ir.Array:
    """An array with one integer for each pointer in a table."""
    table.owner.storage.append(array := dense(table.name, I64, table.shape))
    return array

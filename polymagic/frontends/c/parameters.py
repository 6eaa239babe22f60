"""The parameters of the function that Python calls, as arrays and numbers of the IR."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from polymagic.frontends.c import types
from polymagic.frontends.c.statements import Statements
from polymagic.frontends.c.statics import Statics
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.types import CType, Member, PointerTo, Record
from polymagic.frontends.c.unit import Unit
from polymagic.frontends.c.values import Block, Cell, Fixed, Object, Path, Pointer, Table, length
from polymagic.frontends.c.variables import Revisions
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, ZERO, const, dense, op
from polymagic.ir.traverse import mentioned
from polymagic.ir.types import I64, Type


@dataclass(frozen=True)
class _Passed:
    """How a block is passed: where it is in its argument, and what says whether that is None."""

    part: ir.Part
    given: ir.Var | None = None
    flat: bool = False
    rows: bool = False
    is_void: bool = False


class Parameters(Statements):
    """The part of the C translator that reads the outermost function's parameters.

    Of a struct, only the members that are used become parameters. `extents` are set from the arguments.
    """

    def __init__(self, unit: Unit, revisions: Revisions, statics: Statics) -> None:
        super().__init__(unit, revisions, statics)
        self.extents: list[ir.Var] = []
        self.scalars: dict[str, ir.Var] = {}
        self._passed: dict[Block, _Passed] = {}
        self._swapped: list[Table] = []

    def parameter(self, node: Node) -> None:
        self.frame.places[node.key], type, name = None, self.type_of(node), node.name
        if isinstance(type, PointerTo):
            declared = self.dimensions(node, 0)[: 1 + len(self.pointee_shape(node, 0))]
            shape = None if declared == [None] else [self._extent(node, extent) for extent in declared]
            self.bind(node, self._array(name, ir.Part(name), type.type, shape, node))
        elif isinstance(type, Record):
            block = self._argument(name, _Passed(ir.Part(name, by_value=True)))
            self.lay_out(block, type, (ONE,))
            self.bind(node, self.read(Object(block.start()), node))
        elif types.kind(node.type) in ("POINTER", *types.FUNCTIONS):
            cause = "pointers to functions or files cannot be passed from Python"
            raise self.unit.error(node, cause, f"Call `{self.frame.function.name}` from another in the cell.")
        else:
            self.constants.add(var := ir.Var(name, self.scalar_type(node)))
            self.scalars[name] = var
            self.bind(node, var)

    def command_line(self, count: Node, words: Node) -> None:
        """Give `main` the arguments of a program that is run with none."""
        self.bind(count, const(1, self.scalar_type(count)))
        type = self.type_of(words)
        if not (isinstance(type, PointerTo) and isinstance(inner := type.type, PointerTo)):
            raise self.unit.error(words, "the second parameter of `main` must be `char **`")
        table = self.local(words.name, inner, (const(2),), words).start()
        self.bind(words, table)
        if any(n.kind == "DECL_REF_EXPR" and n.name == words.name for n in self.frame.function.walk()):
            name = Block("a string", "static", inner.type, (const(5),), text=b"main\0")
            self.write(Object(table), name.start(), words)

    def _size(self, name: str) -> ir.Var:
        self.extents.append(var := ir.Var(name, I64))
        self.constants.add(var)
        return var

    def _extent(self, node: Node, declared: ir.Expr | None) -> ir.Expr:
        """The extent of one dimension of an array parameter.

        The caller checks an extent that follows from scalar arguments, and passes any other.
        """
        if declared is not None and mentioned(declared) <= set(self.scalars.values()):
            return declared
        actual = self._size(f"{node.name}_size")
        if declared is not None:
            self.check(
                op("eq", actual, declared), f"the shape of `{node.name}` contradicts its declaration", node
            )
        return actual

    def _argument(self, name: str, passed: _Passed) -> Block:
        self._passed[block := Block(name, "argument", None, (), ("argument", name))] = passed
        return block

    def _array(
        self, name: str, part: ir.Part, type: CType | None, shape: list[ir.Expr] | None, node: Node
    ) -> Pointer:
        """A pointer to an array that is passed. One with no declared `shape` may have any, or be None."""
        given = None if shape else ir.Var(f"{name}_given", I64)
        self.constants.update([given] if given else [])
        block = self._argument(name, _Passed(part, given, not shape, is_void=type is None))
        shape = shape or ([self._size(f"{name}_size")] if type else [])
        if isinstance(type, PointerTo):
            self._rows(block, type, tuple(shape), node)
        elif isinstance(type, Record) and shape[1:] and shape[0] in self.extents:
            self.extents.remove(shape[0])  # type: ignore[arg-type]
            self.lay_out(block, type, (self._size(f"{name}_size"),))
        elif type:
            self.lay_out(block, type, tuple(shape))
        if isinstance(type, Type):
            self.cell(block, ())  # now, so that messages name arrays in the order of the parameters
        index = (ZERO,) if isinstance(type, Type) else None
        return Pointer(block, type, shape=tuple(shape[1:]), index=index, given=given or ONE)

    def _rows(self, block: Block, type: CType | None, shape: tuple[ir.Expr, ...], node: Node) -> None:
        """Make an array of pointers stand for the rows of an array with more dimensions."""
        passed = replace(self._passed.pop(block), flat=False, rows=True)
        while isinstance(type, PointerTo) and not type.shape:
            rows = Block(block.name, "argument", None, (*shape, self._size(f"{block.name}_size")))
            block.type, block.shape = type, shape
            block.cells[()] = table = Table(block.name, block.key, type, block, shape, direct=True, rows=rows)
            if ("permuted", table.key) in self.revisions:
                self._permuted(table, node)
            block, type, shape = rows, type.type, rows.shape
        if not isinstance(type, Type):
            cause = (
                f"`{block.name}` is an array of pointers, which can be passed only if they lead to numbers"
            )
            raise self.unit.error(node, cause, "Pass an array of the structs or the rows themselves.")
        block.type, self._passed[block] = type, passed

    def _permuted(self, table: Table, node: Node) -> None:
        """Let the pointers to an argument's rows be swapped. Its rows are put in their order at the end."""
        assert table.rows
        table.direct, table.forms = False, [Pointer(table.rows, table.type.type, outer=(ZERO,))]
        table.tags, *table.parts = arrays = [dense(table.name, I64, table.shape) for _ in range(3)]
        with self.at_the_start():
            self.code += map(ir.Declare, arrays)
            with self.each(table.shape[0], node) as k:
                self.code += [ir.Store(arrays[0], (k,), ONE), ir.Store(arrays[2], (k,), k)]
        self._swapped.append(table)

    def put_rows_in_order(self, node: Node) -> None:
        for table in self._swapped:
            assert table.rows and table.rows.type
            rows, width = table.rows, table.rows.shape[1:]
            moved = self.local(table.name, table.rows.type, rows.shape, node)
            with self.each(table.shape[0], node) as k:
                row = Pointer(rows, rows.type, outer=(ir.Load(table.parts[1], (k,)),))
                self.copy(Pointer(moved, rows.type, outer=(k,), shape=width), row, node)
            self.copy(rows.start(rows.shape), moved.start(), node)

    def give_type(self, block: Block, type: CType, node: Node) -> None:
        if block.kind != "argument":
            return super().give_type(block, type, node)
        if isinstance(type, PointerTo):
            return self._rows(block, type, (self._size(f"{block.name}_size"),), node)
        return self.lay_out(block, type, (self._size(f"{block.name}_size"),))

    def pointer_member(self, block: Block, path: Path, name: str, type: PointerTo) -> Cell:
        node = self.frame.function
        if len(block.extents(path)) > 1:
            cause = f"`{name}` is an array of pointers within an argument, which is not supported"
            raise self.unit.error(node, cause, "Declare it as a pointer to pointers.")
        part = self._passed[block].part
        route = (*part.route, *(member.name for member in path if member.name))
        pointer = self._array(
            name, ir.Part(part.argument, route), self.supported(type.type, node), None, node
        )
        return Fixed(pointer.shaped(tuple(map(const, type.shape))))

    def parameters(self, name: str, used: set[ir.Storage], node: Node) -> Iterator[ir.Parameter]:
        """The IR's parameters for one argument, of which there is at least one."""
        if name in self.scalars:
            yield ir.Parameter(self.scalars[name])
            return
        done: set[Block] = set()
        while blocks := [b for b, p in self._passed.items() if p.part.argument == name and b not in done]:
            for block in blocks:
                if not done or self._passed[block].given in used:
                    self._use(block, node)
                done.add(block)
                yield from self._of_block(block, self._passed[block], used)

    def _use(self, block: Block, node: Node) -> None:
        """See that a block has an array. For a struct of which no number is used, that is its first byte."""
        if block.type is None:
            self.give_type(block, types.BYTE, node)
        if not any(isinstance(cell, ir.Array) for cell in block.cells.values()):
            self.cell(block, (Member("", 0, types.BYTE),) if isinstance(block.stored(()), Record) else ())

    def _of_block(self, block: Block, passed: _Passed, used: set[ir.Storage]) -> Iterator[ir.Parameter]:
        for path, array in list(block.cells.items()):
            if not isinstance(array, ir.Array):
                continue
            part, flat = passed.part, passed.flat
            if isinstance(record := block.type, Record):
                levels = [(n, _stride(member.type)) for member in path if (n := length(member)) is not None]
                if flat := block.in_words:
                    levels = [(record.size // array.type.size, array.type.size)]
                shape, strides = (tuple(level[k] for level in levels) for k in (0, 1))
                offset = sum(member.offset for member in path)
                part = replace(part, record=types.dtype(record), offset=offset, shape=shape, strides=strides)
            yield ir.Parameter(
                array,
                flat=flat,
                untyped=passed.is_void and array.type.size == 1,
                rows=passed.rows,
                nullable=passed.given is not None,
                given=passed.given if passed.given in used else None,
                part=part if part.route or part.record is not None else None,
            )


def _stride(type: CType) -> int:
    return types.word(type).size if types.is_record(type, "union") else type.size

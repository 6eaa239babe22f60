"""A C function as a function of the IR: its body with what was postponed, its globals and its results."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from polymagic.errors import SourceError
from polymagic.frontends.c import types
from polymagic.frontends.c.parameters import Parameters
from polymagic.frontends.c.statics import Statics
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.unit import Unit
from polymagic.frontends.c.values import Block, Complex, Object, Pointer, PointerVariable, Scope, Table, Value
from polymagic.frontends.c.variables import Revised, Revisions
from polymagic.ir import nodes as ir
from polymagic.ir import verifier
from polymagic.ir.liveness import exposed, without_unread
from polymagic.ir.operations import ONE, ZERO, const, op, product
from polymagic.ir.traverse import assigned, blocks, by_age, mentioned, rebuild
from polymagic.ir.types import I64, Type

_MOST_RESULTS, _DEEPEST_RESULT = 256, 4


@dataclass(frozen=True)
class Bare:
    """What a function that wraps bare loops knows of its parameters: which are extents, and which NumPy's."""

    sizes: Set[str]
    from_numpy: Set[str]


def parameters_of(function: Node) -> list[Node]:
    """The parameters that Python passes, which leaves out `argc` and `argv`."""
    nodes = [child for child in function.children if child.kind == "PARM_DECL"]
    return [] if function.name == "main" and len(nodes) == 2 else nodes


def translate(
    unit: Unit, function: Node, statics: Statics, bare: Bare | None = None, make: type[Function] | None = None
) -> ir.Function:
    revisions: Revisions = {}
    while True:
        translator = (make or Function)(unit, revisions, statics)
        try:
            return verifier.after("the C front end", translator.translate(function, bare))
        except Revised as revised:
            assert revised.revisions.keys() - revisions.keys()
            revisions |= revised.revisions
        except SourceError as error:
            raise SourceError.of_all([*translator.errors, error]) from None
        except RecursionError:
            raise unit.error(
                function, f"`{function.name}` is nested too deeply", "Split it into steps."
            ) from None


class Function(Parameters):
    """The whole C translator."""

    def translate(self, function: Node, bare: Bare | None) -> ir.Function:
        self.enter(function, ())
        self._results: list[ir.Var] = []
        self._open: list[Block] = []
        with self.reporting():
            self.frame.result = self.result_of(
                function, function.name, function.cursor.result_type.get_canonical()
            )
        if isinstance(self.frame.result, PointerVariable):
            self.frame.result.scope = Scope()
        nodes = parameters_of(function)
        if command := [child for child in function.children if child.kind == "PARM_DECL" and not nodes]:
            self.command_line(*command)
        for node in nodes:
            with self.reporting():
                self.parameter(node)
        if bare:
            places = (self.frame.places[node.key] for node in nodes)
            self.guessed = {place for place in places if isinstance(place, ir.Var) and place.type == I64}
        self.body()
        if self.errors:
            raise self.errors[0]
        outcome = self._bare_outcome(function, nodes, bare) if bare else self._returned(function)
        self.put_rows_in_order(function)
        self.check_lifetimes()
        body = self._finished()
        used = mentioned(body)
        sizes = [self.scalars[node.name] for node in nodes if bare and node.name in bare.sizes]
        parameters = [p for n in nodes for p in self.parameters(n.name, used, n) if p.storage not in sizes]
        needed = mentioned(
            tuple(e for p in parameters if isinstance(p.storage, ir.Array) for e in p.storage.shape)
        )
        flags = dict.fromkeys(p.given for p in parameters if p.given)
        return ir.Function(
            function.name,
            tuple(parameters),
            (*(var for var in self.extents if var in needed), *sizes, *flags),
            tuple(by_age(self.statics.memory.keys() & used)),
            body,
            tuple(self._results),
            outcome,
        )

    def _finished(self) -> ir.Block:
        """The whole body, with what had to wait for its end."""
        body = (*self.prologue, *self.code)
        changed = assigned(tuple(self.code)) | (set(self.cached.values()) if self.is_main else set())
        body += tuple(
            ir.Store(array, (ZERO,), var, checked=False)
            for array, var in self.cached.items()
            if var in changed
        )
        if self.postponed or self.addresses:
            body = self._completed(body)
        body = (
            *(ir.Assign(var, ir.Address(a, I64)) for a, var in self.addresses.items() if self._is_input(a)),
            *body,
        )
        body = without_unread(body, self.spare - {*self._results})
        return (*self._defaults(body), *body) if self.postponed or self.rebinds or self.may_skip else body

    def _is_input(self, array: ir.Array) -> bool:
        return array in self.statics.memory or any(array in block.storage for block in self._passed)

    def _completed(self, block: ir.Block) -> ir.Block:
        code: list[ir.Stmt] = []
        for stmt in block:
            if isinstance(stmt, ir.Declare) and stmt.array in self.postponed:
                code += self._completed(tuple(self.postponed[stmt.array]()))
                continue
            code.append(rebuild(stmt, block=self._completed) if blocks(stmt) else stmt)
            if isinstance(stmt, ir.Declare | ir.Allocate | ir.Rebind) and stmt.array in self.addresses:
                code.append(ir.Assign(self.addresses[stmt.array], ir.Address(stmt.array, I64)))
        return tuple(code)

    def _defaults(self, body: ir.Block) -> list[ir.Stmt]:
        """Set up what some path uses without passing its declaration, so that no access goes astray.

        An array whose size is a variable needs nothing, since that is zero until it is allocated.
        """
        inputs = {*self.scalars.values(), *self.extents, *(each.given for each in self._passed.values())}
        skipped = by_age(exposed(body) - inputs)
        for block, place in self.borrowers.items():
            if not {*skipped}.isdisjoint([*block.storage, block.state]):
                raise Revised("roams", place.key, type=block.type)
        late = (
            b
            for b in self.sizes
            if b.shape and b not in self._counts and not {*skipped}.isdisjoint(b.storage)
        )
        if keys := [block.key for block in late]:
            raise Revised("late", *keys)
        return [
            ir.Assign(each, const(0, each.type)) if isinstance(each, ir.Var) else ir.Declare(each)
            for each in skipped
            if isinstance(each, ir.Var) or not (self._is_input(each) or mentioned(each.shape))
        ]

    def _result(self, value: ir.Expr, name: str = "result") -> ir.Var:
        self._results.append(var := ir.Var(name, value.type))
        self.code.append(ir.Assign(var, value))
        return var

    def _returned(self, function: Node) -> ir.Outcome:
        if isinstance(result := self.frame.result, ir.Var):
            self._results.append(result)
            return ir.NumberResult((result,))
        return self._outcome(self.read(result, function) if result else None, function)

    def _outcome(self, value: Value, node: Node) -> ir.Outcome:
        """What Python gets for a value: a number, a dict for a struct, and an array or None for a pointer."""
        if len(self._results) > _MOST_RESULTS:
            raise self.unit.error(
                node, f"past the limit of {_MOST_RESULTS} numbers in a result", "Fill an argument."
            )
        match value:
            case None | Pointer(None):
                return ir.FixedResult()
            case Pointer():
                return self._pointer_result(value, node)
            case Complex(real, imag):
                return ir.NumberResult((self._result(real), self._result(imag)))
            case Object(at):
                return ir.NamedResults(tuple(self._fields(at, node)))
        assert isinstance(value, ir.Expr)
        return ir.NumberResult((self._result(value),))

    def _fields(self, record: Pointer, node: Node) -> list[tuple[str, ir.Outcome]]:
        assert isinstance(record.type, types.Record)
        found: list[tuple[str, ir.Outcome]] = []
        for member in record.type.members:
            at = self.member(record, member, node)
            found += [(member.name, self._items(at, node))] if member.name else self._fields(at, node)
        return found

    def _items(self, pointer: Pointer, node: Node) -> ir.Outcome:
        if not pointer.shape:
            return self._outcome(self.read(Object(pointer), node), node)
        count = pointer.shape[0]
        assert isinstance(count, ir.Const)
        rows = (pointer.decayed().advanced(const(k)) for k in range(int(count.value)))
        return ir.SequenceResult(list, tuple(self._items(row, node) for row in rows))

    def _pointer_result(self, pointer: Pointer, node: Node) -> ir.Outcome:
        """What a pointer leads to, or None: one struct, or the numbers or rows up to the end of its block."""
        block = pointer.block
        assert block
        if block.kind == "view":
            self.rebinds.append((Block(node.name, "view", None, ()), block, node))
        else:
            self.check_lifetime(block, Scope(), node)
        self.returned.add(block)
        given = self._result(op("ne", pointer.given, 0))
        is_one = not pointer.is_in_array or (block.kind == "argument" and types.holds_pointers(block.type))
        with self.apart() as code:
            self.check_premises(pointer, node)
            if isinstance(pointer.type, types.Record) and is_one and len(self._open) < _DEEPEST_RESULT:
                self._open.append(block)
                outcome = self._outcome(self.read(Object(pointer), node), node)
                self._open.pop()
            else:
                outcome = self._array_result(pointer, node)
        self.code.append(ir.If(given, tuple(code)))
        return ir.EitherResult(given, outcome, ir.FixedResult())

    def _array_result(self, pointer: Pointer, node: Node) -> ir.Outcome:
        block, width = pointer.block, ONE
        assert block
        is_plain = len(block.shape) > 0 and not (pointer.is_punned or pointer.path or pointer.outer)
        cell = self.cell(block, ()) if is_plain and isinstance(pointer.type, Type | types.PointerTo) else None
        is_grid = isinstance(cell, Table) and cell.direct and not cell.is_ragged
        if isinstance(cell, Table) and is_grid and cell.rows and isinstance(cell.rows.type, Type):
            width, cell = cell.rows.shape[-1], self.cell(cell.rows, ())
        if not isinstance(cell, ir.Array):
            cause = "Python can be given a pointer only to numbers, to rows of them, or to one struct"
            raise self.unit.error(node, cause, "Fill an argument, or return an index.")
        rest = op("sub", product(block.shape), pointer.offset)
        inside = op("and", op("le", 0, pointer.offset), op("le", 0, rest))
        self.check(
            inside, f"a pointer that is returned is out of bounds for `{block.name}`", node, IndexError
        )
        base = self.addresses.setdefault(cell, ir.Var(f"{cell.name}_address", I64))
        address = self._result(op("add", base, product([pointer.offset, width, const(cell.type.size)])))
        axes = [(rest, ONE)] if width is ONE else [(rest, width), (width, ONE)]
        shape, strides = (tuple(self._result(axis[k]) for axis in axes) for k in (0, 1))
        return ir.ArrayResult(cell.type, False, address, shape, strides)

    def _bare_outcome(self, function: Node, parameters: list[Node], bare: Bare) -> ir.Outcome:
        """The scalars that bare loops give back: those they assign, or declare outside any block."""
        uses = self.unit.uses(function)
        declared = [d for s in function.children[-1].children if s.kind == "DECL_STMT" for d in s.children]
        for node in [p for p in parameters if p.key in uses.changed | uses.addressed] + declared:
            if (place := self.frame.places.get(node.key)) and isinstance(self.type_of(node), Type):
                self._results.append(var := ir.Var(node.name, self.scalar_type(node)))
                self.write(var, self.read(place, node), node)
        return ir.NamedResults(
            tuple((v.name, ir.NumberResult((v,), v.name not in bare.from_numpy)) for v in self._results)
        )

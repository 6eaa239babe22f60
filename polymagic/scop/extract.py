"""Builds the model of a nest of counted loops: its statements, domains and access relations."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Set
from dataclasses import replace

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.forward import Values
from polymagic.ir.liveness import Live, Liveness, exposed, surely_assigned, without_dead_code
from polymagic.ir.operations import ZERO, const
from polymagic.ir.structure import without_dead_branches
from polymagic.ir.traverse import (
    assigned,
    by_age,
    contains,
    may_fail,
    must_be_evaluated,
    rebuild,
    rename,
    rewrite,
    size,
    statements,
    stored,
    substitute,
    walk,
)
from polymagic.ir.types import I64
from polymagic.scop.accesses import Place, Reader
from polymagic.scop.model import Access, Loop, Scop, Statement
from polymagic.scop.parameters import Parameters
from polymagic.scop.reductions import recognise
from polymagic.scop.relations import relate
from polymagic.scop.settle import settled
from polymagic.scop.windows import centred

# More statements in a row than this are merged, since dependences grow with the square of their number.
_LONGEST_RUN = 10
# The most nodes of IR that a loop within a statement is unrolled to.
_LARGEST_UNROLLED = 240


class Uncounted(Exception):
    """Raised for loops that count, but not between affine bounds, and must be left as they were written."""

    def __init__(self, loops: set[ir.SourceLoop]) -> None:
        self.loops = loops


def extract(block: ir.Block, live: Live, unsized: Set[ir.Array], conditions: bool) -> Scop:
    """Build the SCoP of a nest of counted loops, without its dependences.

    Without `conditions`, every condition is taken to depend on data, as is a subscript that divides.
    """
    changed = assigned(block)
    scop = Scop(Parameters(changed | stored(block)), live, unsized)
    extractor = _Extractor(Reader(scop, conditions), changed, stored(block))
    extractor.liveness.before(block, live)
    extractor.block(block, (), Place(isl.Set("{ [] }"), ()))
    if extractor.reader.uncounted:
        raise Uncounted(extractor.reader.uncounted)
    relate(scop)
    return scop


class _Extractor:
    def __init__(self, reader: Reader, changed: set[ir.Var], written: set[ir.Array]) -> None:
        self.reader, self.scop, self.changed, self.written = reader, reader.scop, changed, written
        self.liveness = Liveness()

    def block(self, block: ir.Block, loops: tuple[Loop, ...], place: Place, spare: bool = False) -> None:
        for chunk in self._chunks(self._settled(block, place)):
            match chunk:
                case (ir.For() as stmt,):
                    if (window := centred(stmt, place.counters)) is not None:
                        self.liveness.before((window,), self.liveness.after[stmt])
                        stmt = window
                    if inside := self.reader.enter(stmt, place):
                        loop = Loop(stmt.var, len(loops), stmt.source, stmt.shown)
                        self.scop.domains[loop] = inside.domain
                        self.block(stmt.body, (*loops, loop), inside, spare)
                case (ir.Assume() as stmt,):
                    self.reader.assume(stmt, place)
                case (ir.Declare() as stmt,):
                    self.scop.locals.append(stmt)
                    self.block(_zero_fill(stmt), loops, place, spare=True)
                case (ir.If(cond, then, orelse),) if sides := self._affine_sides(cond, place):
                    self.block(then, loops, sides[0])
                    self.block(orelse, loops, sides[1])
                case _:
                    self._statement(chunk, loops, place, spare)

    def _settled(self, block: ir.Block, place: Place) -> ir.Block:
        """Settle each statement of a block, and keep the liveness up to date.

        Settling only removes reads, so what was live after a statement still covers it.
        """
        result: ir.Block = ()
        for stmt in block:
            new = settled(stmt, place, self.reader)
            self.liveness.before(new, self.liveness.after.get(stmt, frozenset()))
            result += new
        if _has_cleared(block, result):
            after = self.liveness.after[block[-1]]
            result = without_dead_code(Values(self.written, {}).run(result), after)
            self.liveness.before(result, after)
        return result

    def _affine_sides(self, cond: ir.Expr, place: Place) -> tuple[Place, Place] | None:
        yes, no = self.reader.split(cond, place, None)
        return (yes, no) if yes.certain and no.certain else None

    def _chunks(self, block: ir.Block) -> Iterator[ir.Block]:
        """Cut a block into the smallest pieces that keep each short-lived scalar within one."""
        for apart, group in itertools.groupby(block, _stands_alone):
            run = tuple(group)
            if apart:
                yield from ((stmt,) for stmt in run)
                continue
            chunks: list[ir.Block] = [()]
            needed = Liveness()
            needed.before(run, frozenset())
            pending: set[ir.Storage] = set()
            for stmt in run:
                chunks[-1] += (stmt,)
                pending = (pending | assigned((stmt,))) & needed.after[stmt]
                if not pending:
                    chunks.append(())
            each = -(-(len(chunks) - 1) // _LONGEST_RUN)
            yield from (sum(chunks[k : k + each], ()) for k in range(0, len(chunks) - 1, each))

    def _statement(self, chunk: ir.Block, loops: tuple[Loop, ...], place: Place, spare: bool) -> None:
        if place.domain.is_empty():
            return
        accesses: list[Access] = []
        after = self.liveness.after[chunk[-1]]
        body = without_dead_code(self._guarded(self._unrolled(chunk), place, accesses), after)
        if not body:
            return
        declared = {s.array for s in statements(body) if isinstance(s, ir.Declare)}
        accesses = [access for access in accesses if access.storage not in declared]
        spans = (getattr(node, "span", None) for node in walk(body))
        span = next(filter(None, spans), None)

        reads, writes = exposed(body), assigned(body)
        own = writes - reads - after
        sure = surely_assigned(body)
        for var in by_age((reads & self.changed) - set(place.counters)):
            accesses.append(Access(var, False, True, span, place.domain, place.counters))
        for var in by_age(writes - own):
            accesses.append(Access(var, True, var in sure, span, place.domain, place.counters))
        body = rename(body, {var: ir.Var(var.name, var.type) for var in by_age(own)})

        match body:
            case (ir.Assign(_, value),):
                spare = not may_fail(value) and not any(isinstance(node, ir.Load) for node in walk(value))
        name = self.scop.statement_name()
        statement = Statement(name, loops, place.domain.set_tuple_name(name), body, accesses, span, spare)
        recognise(statement)
        self.scop.statements.append(statement)

    def _unrolled(self, block: ir.Block) -> ir.Block:
        """A statement's code with its own brief loops written out, so that it is straight."""

        def rule(node: ir.Node) -> ir.Node | ir.Block:
            match node:
                case ir.For(var, ir.Const(int(start)), ir.Const(int(stop)), body, None) if (
                    0 < stop - start <= ir.BRIEF
                    and (stop - start) * size(body) <= _LARGEST_UNROLLED
                    and not contains(body, ir.For, ir.While, ir.Scope, ir.Declare)
                ):
                    self.scop.unrolled.add(node.source)
                    return sum((substitute(body, {var: const(k)}) for k in range(start, stop)), ())
            return node

        return without_dead_branches(rewrite(block, rule)) if contains(block, ir.For) else block

    def _guarded(self, block: ir.Block, place: Place, found: list[Access]) -> ir.Block:
        """Add the accesses in some code to `found`, and return it as it runs under the guard."""
        plain = tuple(each for stmt in block for each in settled(stmt, place, self.reader))
        if _has_cleared(block, plain):
            plain = Values(self.written, {}).run(plain)
        return tuple(new for stmt in plain for new in self._guarded_statement(stmt, place, found))

    def _guarded_statement(self, stmt: ir.Stmt, place: Place, found: list[Access]) -> ir.Block:
        reader = self.reader
        inside = unsure = replace(place, certain=False)
        match stmt:
            case ir.Assume():
                reader.assume(stmt, place)
                return ()
            case ir.If(cond, then, orelse):
                yes, no = reader.split(cond, place, None)
                test = reader.expression(cond, place, found)
                return (ir.If(test, self._guarded(then, yes, found), self._guarded(orelse, no, found)),)
            case ir.Store():
                value = reader.expression(stmt.value, place, found)
                return (reader.access(replace(stmt, value=value), place, found),)
            case ir.While():
                place = unsure
            case ir.For():
                inside = reader.enter(stmt, place) or unsure
        return (
            rebuild(
                stmt, lambda e: reader.expression(e, place, found), lambda b: self._guarded(b, inside, found)
            ),
        )


def _has_cleared(old: ir.Block, new: ir.Block) -> bool:
    """Whether settling has shown that a value such as `(i + 1) % n` cannot fail, and may be substituted."""

    def failing(block: ir.Block) -> set[ir.Var]:
        integers = (s for s in block if isinstance(s, ir.Assign) and s.var.type.is_integer)
        return {s.var for s in integers if any(map(must_be_evaluated, walk(s.value)))}

    return not failing(old) <= failing(new)


def _stands_alone(stmt: ir.Stmt) -> bool:
    if isinstance(stmt, ir.If):
        return contains((stmt,), ir.For)
    return isinstance(stmt, ir.For | ir.Assume | ir.Declare)


def _zero_fill(stmt: ir.Declare) -> ir.Block:
    """The loops that zero a local array, in place of a declaration that has moved out of the nest."""
    array = stmt.array
    counters = tuple(ir.Var("e", I64) for _ in array.shape)
    block: ir.Block = (ir.Store(array, counters, const(0, array.type), stmt.span),)
    for counter, extent in reversed(list(zip(counters, array.shape, strict=True))):
        block = (ir.For(counter, ZERO, extent, block),)
    return block

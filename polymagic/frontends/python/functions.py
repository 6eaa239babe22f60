"""A Python function or some bare loops as a function of the IR, for arguments of given kinds."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from typing import Any

from polymagic.errors import SourceError, Span
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.entry import Kind, Kinds
from polymagic.frontends.python import lists, unread
from polymagic.frontends.python.definitions import Definition
from polymagic.frontends.python.joins import check_rows, layout
from polymagic.frontends.python.names import Names, bound
from polymagic.frontends.python.nested import Nested
from polymagic.frontends.python.sizes import Sizes, Specialisation
from polymagic.frontends.python.temporaries import Origin
from polymagic.frontends.python.values import (
    Dtype,
    Fields,
    Fixed,
    Items,
    Maybe,
    Mixed,
    Record,
    Scalar,
    Value,
    View,
    describe,
)
from polymagic.ir import nodes as ir
from polymagic.ir import verifier
from polymagic.ir.invariants import hoisted
from polymagic.ir.lifetimes import declared_early, with_lasting_memory
from polymagic.ir.liveness import without_unread
from polymagic.ir.operations import ONE, const, dense, op
from polymagic.ir.traverse import mentioned, rebuild, statements
from polymagic.ir.types import I64


def translate(
    definition: Definition,
    keys: Mapping[tuple[Definition, tuple[str, ...]], str],
    kinds: Kinds,
    make: Callable[[], Function] | None = None,
) -> ir.Function:
    """Translate with what `make` gives, and again if that finds equal extents or temporaries to store.

    What is refused for want of a constant, or for having two types, may follow from the arguments. It is then
    translated for more of what they are in this call, but for no more than it needs.
    """
    made: list[Function] = []

    def attempt(sizes: Sizes, repeated: Set[Origin] = frozenset()) -> tuple[Function, ir.Function]:
        made.append(translator := (make or Function)())
        translator.sizes, translator.arrays.repeated = sizes, repeated
        return translator, translator.translate(definition, keys, kinds)

    try:
        given = Specialisation()
        while True:
            try:
                first, function = attempt(Sizes(given))
                break
            except SourceError:
                if given == (given := given.widened(kinds, made[-1].refused)):
                    raise
        for choice in given.choices():
            with contextlib.suppress(SourceError):
                first, function = attempt(Sizes(first.sizes.specialisation.without(choice)))
        repeated = first.arrays.computed_again(function.body)
        if repeated or first.sizes.has_equal_extents:
            _, function = attempt(Sizes(first.sizes.specialisation, first.sizes), repeated)
        return verifier.after("the Python front end", function)
    except RecursionError:
        raise SourceError(
            f"`{definition.name}` is nested too deeply", Span(1), hint="Split it into steps."
        ) from None


class Function(Nested):
    def translate(self, definition: Definition, keys: Mapping[Any, str], kinds: Kinds) -> ir.Function:
        self._parameters: list[ir.Parameter] = []
        self._extents: list[ir.Var] = []
        self._results: list[ir.Var] = []
        self._returned: set[ir.Array] = set()
        given = {kind.name: self._parameter(kind) for kind in kinds}
        self.outside = {place: given[key] for place, key in keys.items()}
        variables = {name: value for name, value in given.items() if name in definition.locals}
        outcome: ir.Outcome
        if definition.function:
            self.enter(definition, (), variables)
            result = self.body()
        else:
            self.enter(definition, (), variables, Names(definition.locals))
            self.block(definition.body)
        if self.unassigned:
            raise self.unassigned[0]
        with self.at(definition.body[-1]):
            if definition.function:
                outcome = self._outcome(result)
            else:
                last = sorted((self.frame.scope or {}).items())
                outcome = ir.NamedResults(
                    tuple((name, self._given_back(name, value)) for name, value in last)
                )
        body, helpers = self._finished(), [each for each, _ in keys if not each.is_routine]
        names = {name for each in (definition, *helpers) for name in each.locals}
        return ir.Function(
            definition.name,
            tuple(self._parameters),
            tuple(self._extents),
            (),
            body,
            tuple(self._results),
            outcome,
            tuple(self.remarks),
            premises=tuple(self.sizes.premises),
            temporaries=self.arrays.account(body, names, self._returned),
            names=tuple(sorted(names)),
        )

    def _finished(self) -> ir.Block:
        """Fill the gaps, and let an array outlive its declaration if a view points to it."""
        body = self._filled(tuple(self.code))
        needed, self.gaps = mentioned(body) | self.arrays.unchecked, {}
        for deferred in reversed(self.arrays.deferred):
            if not needed.isdisjoint(deferred.sets):
                with self.apart() as code:
                    self.span = deferred.span
                    deferred.write()
                self.gaps[deferred.gap] = tuple(code)
                needed |= mentioned(tuple(code))
        body = self._filled(body, drops_others=True)
        self._check_early_reads(body)
        self._check_doubts(body)
        numbers = {each.storage for each in self._parameters if isinstance(each.storage, ir.Var)}
        body = without_unread(body, self.spare)
        body = hoisted(unread.with_checks(self, body), numbers.union(self._extents))
        return with_lasting_memory(declared_early(body, set(self._extents)), self._returned)

    def _filled(self, block: ir.Block, drops_others: bool = False) -> ir.Block:
        def statement(stmt: ir.Stmt) -> ir.Block:
            if isinstance(stmt, ir.Scope) and not stmt.body:
                return self.gaps.get(stmt.label, () if drops_others else (stmt,))
            return (rebuild(stmt, block=lambda inner: self._filled(inner, drops_others)),)

        return tuple(new for stmt in block for new in statement(stmt))

    def _check_doubts(self, body: ir.Block) -> None:
        """Refuse a copy that may stand for a view of NumPy's, where that could be told."""
        pointed_at = {stmt.source for stmt in statements(body) if isinstance(stmt, ir.Rebind)}
        for array, doubt in self.arrays.doubts.items():
            is_late = doubt.read_late or array in pointed_at
            is_seen = doubt.source in self._returned or doubt.source not in self.arrays.fresh
            if (
                array in self.arrays.writes
                or (is_late and self.arrays.is_outdated(doubt))
                or (is_seen and array in self._returned)
            ):
                self.span = doubt.span
                cause = "NumPy may give a view here, which is returned or whose array is written"
                raise self.error(cause, "Take a .copy() of it.")

    def _check_early_reads(self, body: ir.Block) -> None:
        written = {stmt.array for stmt in statements(body) if isinstance(stmt, ir.Store)}
        for array, span in self.read_early.items():
            if (
                array in written
                or not self.arrays.roaming.isdisjoint(written)
                or (array in self.arrays.roaming and written)
            ):
                cause = f"`{array.name}` has no dimensions and is written, and here it may be kept or read"
                self.span = span
                raise self.error(cause, f"Read its number with {array.name}[()].")

    def _parameter(self, kind: Kind) -> Value:
        if kind.type is None:
            return Fixed(kind.fixed.value) if kind.fixed else self._composite(kind)
        dtype = Dtype(kind.type, kind.is_complex, kind.native)
        if not (kind.rank or kind.is_cell):
            names = (f"{kind.name}.real", f"{kind.name}.imag") if kind.is_complex else (kind.name,)
            parts = tuple(ir.Var(name, kind.type) for name in names)
            self._parameters += map(ir.Parameter, parts)
            self.steady |= set(parts)
            if kind.name in self.sizes.specialisation.constants:
                value = self.sizes.constant(parts[0], kind)
                return Scalar((value,), dtype, nonnegative=value.value >= 0)
            if kind.type == I64:
                self.sizes.integer(parts[0], kind)
            return Scalar(parts, dtype)

        def extents(variable: Callable[[int], ir.Expr], ones: tuple[int, ...]) -> list[ir.Expr]:
            found = [ONE if d in ones else variable(d) for d in range(kind.rank)]
            self._extents += [
                var for var in dict.fromkeys(found) if isinstance(var, ir.Var) and var not in self._extents
            ]
            self.steady |= set(self._extents)
            return found

        shape = extents(lambda d: self.sizes.extent(kind, d), kind.single) or [ONE]
        array = dense(kind.name, kind.type, [*shape, const(2)] if kind.is_complex else shape, wraps=True)
        if kind.layout != "dense":
            strides = extents(lambda d: ir.Var(f"{kind.name}_stride{d}", I64), kind.adjacent)
            if kind.is_complex:
                strides.append(ONE)
            array = replace(array, strides=tuple(strides), layout=kind.layout)
        self._parameters.append(ir.Parameter(array))
        return View.whole(array, dtype, kind.is_cell)

    def _composite(self, kind: Kind) -> Value:
        items = tuple(map(self._parameter, kind.items))
        if not (form := kind.form):
            return items
        if form.role == "list":
            return Items(items).held_by([lists.ELSEWHERE])
        if form.role == "named tuple":
            return Fields.of(form, items)
        return Record(form, dict(zip(form.names, items, strict=True)))

    def _result(self, expr: ir.Expr) -> ir.Var:
        self._results.append(var := ir.Var("result", expr.type))
        self.code.append(ir.Assign(var, expr))
        return var

    def _given_back(self, name: str, value: Value) -> ir.Outcome:
        """The outcome for a variable of bare loops. If it has none, the fault is where it is assigned."""
        body = self.frame.definition.body
        with self.at(next((stmt for stmt in body if name in bound(stmt)), body[-1])):
            return self._outcome(value)

    def _outcome(self, value: Value) -> ir.Outcome:
        match value:
            case Scalar():
                return ir.NumberResult(tuple(map(self._result, value.parts)), value.dtype.weak)
            case Mixed(main, others):
                outcome = self._outcome(main)
                for flag, own in others:
                    outcome = ir.EitherResult(self._result(flag), self._outcome(own), outcome)
                return outcome
            case View():
                check_rows(self, value)
                self._returned.add(value.array)
                first, strides = layout(value)
                address = self._result(
                    op("add", ir.Address(value.array, I64), op("mul", first, value.array.type.size))
                )
                shape, steps = (tuple(map(self._result, each)) for each in (value.shape, strides))
                return ir.ArrayResult(value.dtype.type, value.dtype.is_complex, address, shape, steps)
            case Maybe(inner, flag):
                return ir.MaybeResult(self._outcome(inner), self._result(flag))
            case Fixed(thing):
                return ir.FixedResult(thing)
            case Items() if value.holders:
                raise Refusal(
                    "a list that also has another name cannot be returned", "Return list(...) of it."
                )
            case Items() | Fields():
                kind = value.form.kind if isinstance(value, Fields) else list
                return ir.SequenceResult(kind, tuple(map(self._outcome, value)))
            case tuple():
                return tuple(map(self._outcome, value))
        raise Refusal(f"{describe(value)} cannot be returned")

"""A C function as a function of the IR: its parameters, its globals and its results."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from polymagic.frontends.c import types
from polymagic.frontends.c.statements import Statements
from polymagic.frontends.c.statics import Statics
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.unit import Unit
from polymagic.frontends.c.values import Row
from polymagic.frontends.c.variables import Revised
from polymagic.ir import nodes as ir
from polymagic.ir import verifier
from polymagic.ir.operations import ZERO, dense, op
from polymagic.ir.traverse import assigned, by_age, mentioned
from polymagic.ir.types import I64


@dataclass(frozen=True)
class Bare:
    """What a function that wraps bare loops knows of its parameters: which are extents, and which NumPy's."""

    sizes: Set[str]
    from_numpy: Set[str]


def translate(unit: Unit, function: Node, statics: Statics, bare: Bare | None = None) -> ir.Function:
    general: set[object] = set()
    while True:
        try:
            translated = _Function(unit, general, statics).translate(function, bare)
            return verifier.after("the C front end", translated)
        except Revised as revision:
            assert revision.key not in general
            general.add(revision.key)
        except RecursionError:
            raise unit.error(
                function, f"`{function.name}` is nested too deeply", "Split it into steps."
            ) from None


class _Function(Statements):
    def translate(self, function: Node, bare: Bare | None) -> ir.Function:
        self.enter(function, ())
        if types.is_pointer(returned := function.cursor.result_type.get_canonical()):
            raise self.unit.error(
                function, "returning a pointer is not supported", "Return an index instead."
            )
        self.frame.result = result = self.temporary(function, function.name, returned)
        self._extents: list[ir.Var] = []
        self._scalars: set[ir.Storage] = set()
        nodes = [child for child in function.children if child.kind == "PARM_DECL"]
        parameters = [self._parameter(node) for node in nodes]
        if bare:
            places = (self.frame.places[node.key] for node in nodes)
            self.guessed = {place for place in places if isinstance(place, ir.Var) and place.type == I64}
            self._extents += [
                p.storage
                for p in parameters
                if isinstance(p.storage, ir.Var) and p.storage.name in bare.sizes
            ]
            parameters = [p for p in parameters if p.storage not in self._extents]
        self.body()
        self.check_lifetimes()
        results = [result] if isinstance(result, ir.Var) else []
        outcome: ir.Outcome = ir.NumberResult(tuple(results)) if results else ir.FixedResult()
        if bare:
            results = self._outcomes(function, nodes)
            outcome = ir.NamedResults(
                tuple((v.name, ir.NumberResult((v,), v.name not in bare.from_numpy)) for v in results)
            )
        changed = assigned(tuple(self.code))
        body = (
            *(ir.Assign(var, ir.Load(array, (ZERO,), checked=False)) for array, var in self.cached.items()),
            *self.code,
            *(
                ir.Store(array, (ZERO,), var, checked=False)
                for array, var in self.cached.items()
                if var in changed
            ),
        )
        statics = by_age(self.statics.memory.keys() & mentioned(body))
        return ir.Function(
            function.name,
            tuple(parameters),
            tuple(self._extents),
            tuple(statics),
            body,
            tuple(results),
            outcome,
        )

    def _parameter(self, node: Node) -> ir.Parameter:
        type = self.scalar_type(node)
        if not types.is_pointer(node.type):
            var = ir.Var(node.name, type)
            self.constants.add(var)
            self._scalars.add(var)
            self.bind(node, var)
            return ir.Parameter(var)
        declared = self.dimensions(node, 0)
        shape = [self._extent(node, extent) for extent in declared]
        array = dense(node.name, type, shape)
        self.bind(node, Row.of(array).first)
        return ir.Parameter(array, flat=declared == [None])

    def _extent(self, node: Node, declared: ir.Expr | None) -> ir.Expr:
        """The extent of one dimension of an array parameter.

        The caller checks an extent that follows from scalar arguments, and passes any other.
        """
        if declared is not None and mentioned(declared) <= self._scalars:
            return declared
        self._extents.append(actual := ir.Var(f"{node.name}_size", I64))
        self.constants.add(actual)
        if declared is not None:
            message = f"the shape of `{node.name}` contradicts its declaration"
            self.code.append(ir.Check(op("eq", actual, declared), ValueError, message, self.unit.span(node)))
        return actual

    def _outcomes(self, function: Node, parameters: list[Node]) -> list[ir.Var]:
        """The scalars that bare loops give back: those they assign, or declare outside any block."""
        uses = self.unit.uses(function)
        declared = [d for s in function.children[-1].children if s.kind == "DECL_STMT" for d in s.children]
        outcomes = []
        for node in [p for p in parameters if p.key in uses.changed | uses.addressed] + declared:
            if node.key in self.frame.places and not types.is_pointer(node.type):
                outcomes.append(ir.Var(node.name, self.scalar_type(node)))
                self.write(outcomes[-1], self.read(self.frame.places[node.key], node), node)
        return outcomes

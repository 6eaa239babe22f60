"""A `func.func` as a function of the IR: its parameters, its operations one by one, and its results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from polymagic.errors import SourceError, Span
from polymagic.frontends.common import signless
from polymagic.frontends.common.views import Index
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.entry import MOST_STATEMENTS
from polymagic.frontends.mlir import arithmetic, maps, memrefs, stablehlo, tensors
from polymagic.frontends.mlir.builder import mixed
from polymagic.frontends.mlir.control import Control
from polymagic.frontends.mlir.unit import Node, Unit, numbers, symbol
from polymagic.frontends.mlir.values import (
    Formula,
    Memref,
    Tensor,
    Value,
    is_memref,
    is_signless,
    is_tensor,
    scalar_type,
)
from polymagic.ir import nodes as ir
from polymagic.ir import verifier
from polymagic.ir.lifetimes import with_lasting_memory
from polymagic.ir.operations import const, fold, op
from polymagic.ir.traverse import by_age, mentioned
from polymagic.ir.types import I64

_CONTROL: dict[str, Callable[[Control, Node], list[Value]]] = {
    "scf.for": Control.scf_for,
    "scf.parallel": Control.scf_parallel,
    "scf.forall": Control.scf_forall,
    "scf.while": Control.while_loop,
    "scf.if": Control.scf_if,
    "scf.index_switch": Control.scf_index_switch,
    "scf.execute_region": Control.inline,
    "memref.alloca_scope": Control.inline,
    "affine.for": Control.affine_for,
    "affine.parallel": Control.affine_parallel,
    "affine.if": Control.affine_if,
}
_TERMINATORS = (
    "func.return", "affine.yield", "linalg.yield", "memref.alloca_scope.return",
    "scf.yield", "scf.condition", "scf.reduce", "scf.reduce.return", "scf.forall.in_parallel",
    "tensor.yield", "stablehlo.return", "gpu.return", "gpu.terminator",
)  # fmt: skip
_HINTS = {
    "cf": "Use structured control flow: mlir-opt --lift-cf-to-scf",
    "gpu": "Pass memrefs from Python, which are copied as needed, and reduce with `gpu.shuffle` or atomics.",
}


def translate(unit: Unit, function: Node, make: type[Function]) -> ir.Function:
    try:
        return verifier.after("the MLIR front end", make(unit).translate(function))
    except RecursionError:
        span = unit.span(function.location) or Span(1)
        cause = f"`@{symbol(function)}` is nested too deeply"
        raise SourceError(cause, span, unit.text, "Split it into steps.") from None


class Function(Control):
    """The part of the MLIR translator that reads a function and dispatches its operations."""

    def translate(self, function: Node) -> ir.Function:
        self._active, self._count = [symbol(function)], 0
        self._parameters: list[ir.Parameter] = []
        self._extents: list[ir.Var] = []
        self._outputs: list[ir.Var] = []
        self._returned: set[ir.Array] = set()
        block, given = function.regions[0].blocks[0], []
        with self._at(function.location):
            for name, argument in zip(self.unit.parameters(function), block.arguments, strict=False):
                with self._at(argument.location):
                    given.append(self._parameter(name, argument.type))
            returned = self.region(function.regions[0], given)
        with self._at(list(block.operations)[-1].location):
            types = (each.type for each in list(block.operations)[-1].operands)
            outcomes = tuple(map(self._outcome, returned, types))
        outcome = outcomes if len(outcomes) > 1 else outcomes[0] if outcomes else ir.FixedResult()
        body = with_lasting_memory(tuple(self.code), self._returned)
        statics = tuple(by_age(self.unit.statics.keys() & mentioned(body)))
        inputs = tuple(self._parameters), tuple(self._extents), statics
        return ir.Function(symbol(function), *inputs, body, tuple(self._outputs), outcome)

    def _parameter(self, name: str, type: Any) -> Value:
        value = self.parameter(name, type)
        if isinstance(value, Memref):
            self._extents += [extent for extent in value.shape if isinstance(extent, ir.Var)]
            self._parameters.append(ir.Parameter(value.array, not value.shape, is_signless(type)))
        else:
            assert isinstance(value, ir.Var)
            self._parameters.append(ir.Parameter(value, signless=is_signless(type)))
        return value

    def _output(self, expr: ir.Expr) -> ir.Var:
        self._outputs.append(var := ir.Var("result", expr.type))
        self.code.append(ir.Assign(var, expr))
        return var

    def _outcome(self, value: Value, type: Any) -> ir.Outcome:
        assert not isinstance(value, Formula)
        if not isinstance(value, Memref):
            return ir.NumberResult((self._output(value),), native=not is_tensor(type))
        if isinstance(value, Tensor):
            value = self.returnable(value, self._returned)
        if not value.whole:
            raise Refusal(f"`{value.name}` is a view, which cannot be returned", "Return a copy of it.")
        self._returned.add(array := value.array)
        shape, strides = (
            tuple(map(self._output, each[: len(value.shape)])) for each in (array.shape, array.strides)
        )
        return ir.ArrayResult(array.type, False, self._output(ir.Address(array, I64)), shape, strides)

    @contextmanager
    def _at(self, location: Any) -> Iterator[None]:
        """Translate at a location, and report any refusal there.

        What has no location, such as the region of `linalg.matmul`, takes that of the operation.
        """
        outer = self.span, self.name
        self.span = self.unit.span(location) or self.span
        self.name = self.unit.result_name(self.span)
        try:
            yield
        except Refusal as refusal:
            raise SourceError(refusal.cause, self.span, self.unit.text, refusal.hint) from None
        self.span, self.name = outer

    def region(self, region: Any, arguments: Sequence[Value] = ()) -> list[Value]:
        block = region.blocks[0]
        self.values.update(zip(block.arguments, arguments, strict=True))
        for node in self.operations(block):
            if node.name in _TERMINATORS:
                return [self.values[operand] for operand in node.operands]
            with self._at(node.location):
                self._count += not node.name.endswith(".constant")
                if self._count > MOST_STATEMENTS:
                    raise Refusal(f"this is past the limit of {MOST_STATEMENTS:,} statements after inlining")
                for result in node.results:
                    scalar_type(result.type)
                for result, value in zip(node.results, self._operation(node), strict=False):
                    self.values[result] = self.bound(result, value)
        return []

    def _operation(self, node: Node) -> Sequence[Value]:
        dialect, _, name = node.name.partition(".")
        if node.name in _CONTROL:
            return _CONTROL[node.name](self, node)
        if emit := memrefs.OPERATIONS.get(node.name) or tensors.OPERATIONS.get(node.name):
            return [] if (value := emit(self, node)) is None else [value]
        if dialect in ("arith", "math") and is_tensor(node.results[0].type):
            return self._on_tensors(node)
        return self._on_scalars(node, dialect, name)

    def _on_tensors(self, node: Node) -> Sequence[Value]:
        """Apply an operation of arith or math to each element."""
        if node.name == "arith.constant":
            return [self.constant(node.attributes["value"], node.result.type)]
        given = {each: self.values[each] for each in node.operands}
        sources = [self.formula(value) for value in given.values()]
        shape = max((each.shape for each in sources), key=len)
        for source in sources:
            self.same_shape(shape[: len(source.shape)], source.shape, "the operands differ in shape")
        made = [self.buffer(shape, scalar_type(each.type)) for each in node.results]

        def element(index: Index) -> None:
            for operand, source in zip(given, sources, strict=True):
                self.values[operand] = self.saved(source.element(index[: len(source.shape)]))
            for target, value in zip(made, self._on_scalars(node, *node.name.split(".")), strict=True):
                assert isinstance(value, ir.Expr)
                self.store(target, index, value)

        self.each_element(shape, element)
        self.values |= given
        return made

    def _on_scalars(self, node: Node, dialect: str, name: str) -> Sequence[Value]:
        args = self.scalars(node.operands)
        match dialect, name:
            case "func", "call":
                return self._call(node, symbol(node, "callee"))
            case "stablehlo", "composite":
                return self._call(node, symbol(node, "decomposition"))
            case "stablehlo" | "chlo", _:
                return stablehlo.operation(self, node)
            case "linalg", "index":
                return [self.point[node.attributes["dim"].value]]
            case "linalg", _:
                return self.linalg(node)
            case "affine", "apply" | "min" | "max":
                return [fold(name, maps.apply(node.attributes["map"], iter(args), self.span))]
            case "affine", "linearize_index":
                rank = numbers(node, "operandSegmentSizes")[0]
                return [maps.linearized(args[:rank], mixed(numbers(node, "static_basis"), iter(args[rank:])))]
            case "affine", "delinearize_index":
                basis = mixed(numbers(node, "static_basis"), iter(args[1:]))
                return maps.delinearized(args[0], basis, len(node.results), self.span)
            case "cf", "assert":
                self.code.append(ir.Check(args[0], AssertionError, symbol(node, "msg"), self.span))
                return []
            case "arith", "constant" if not is_memref(node.result.type):
                return [const(node.attributes["value"].value, scalar_type(node.result.type))]
            case "arith", "select" if is_memref(node.result.type):
                return self.choose_memref(node)
            case "arith", "cmpi" | "cmpf":
                return [arithmetic.compare(node.attributes["predicate"].value, *args)]
            case "math", "ctpop" | "ctlz" | "cttz":
                return [signless.count_bits(name, args[0], args[0].type.bits, self.code)]
            case "arith", "addui_extended" | "mulsi_extended" | "mului_extended":
                return arithmetic.extended(name, args[0], args[1], self.saved)
            case "math", "ipowi":
                return [arithmetic.power(args[0], args[1], self.saved, self.span)]
            case "math", "sincos":
                return [op(each, *args) for each in ("sin", "cos")]
            case "arith" | "math", _ if args and len(node.results) == 1:
                if "roundingmode" in node.attributes and node.attributes["roundingmode"].value:
                    raise Refusal("only the rounding mode `to_nearest_even` is supported")
                if (
                    result := arithmetic.compute(name, args, scalar_type(node.result.type), self.span)
                ) is not None:
                    return [result]
        hint = "The dialects are func, arith, math, memref, affine, scf, linalg, tensor and stablehlo."
        known = dialect in ("func", "arith", "math", "memref", "affine", "scf", "tensor")
        raise Refusal(f"`{node.name}` is not supported", "" if known else _HINTS.get(dialect, hint))

    def _call(self, node: Node, name: str) -> list[Value]:
        if name not in self.unit.functions:
            raise Refusal(f"`@{name}` has no body", "Define it in the cell, or use the math dialect.")
        if name in self._active:
            raise Refusal(f"`@{name}` calls itself, and recursion is not supported", "Write it as a loop.")
        self._active.append(name)
        results = self.region(
            self.unit.functions[name].regions[0], [self.values[each] for each in node.operands]
        )
        self._active.pop()
        return results

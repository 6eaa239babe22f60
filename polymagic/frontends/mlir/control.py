"""The operations that have regions: the loops and conditions of affine and scf, and linalg's loop nests."""

from __future__ import annotations

import abc
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from polymagic.frontends.common import signless
from polymagic.frontends.common.views import Index
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.mlir import arithmetic, maps
from polymagic.frontends.mlir.buffers import Buffers
from polymagic.frontends.mlir.builder import mixed
from polymagic.frontends.mlir.unit import Node, Unit, numbers
from polymagic.frontends.mlir.values import Memref, Tensor, Value, is_tensor, scalar_type
from polymagic.ir import nodes as ir
from polymagic.ir.operations import TRUE, cast, const, fold, op
from polymagic.ir.traverse import assigned, by_age, mentioned
from polymagic.ir.types import I64, U64

_PROCESSOR = re.compile(r"#gpu\.(?:loop_dim_map<processor = )?(block|thread)[_<]([xyz])\b")


def _arguments(node: Node) -> list[Any]:
    return list(node.regions[0].blocks[0].arguments)


def _terminator(node: Node) -> Node:
    return list(node.regions[0].blocks[0].operations)[-1].operation


class Control(Buffers, abc.ABC):
    """The part of the MLIR translator that reads operations with regions.

    `point` has the counters of the linalg operation that is being read.
    """

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self.point: Index = ()

    @abc.abstractmethod
    def region(self, region: Any, arguments: Sequence[Value] = ()) -> list[Value]:
        """Emit a region, and give the operands of its terminator."""

    def scalars_of(self, region: Any, arguments: Sequence[Value]) -> list[ir.Expr]:
        """Emit a region whose results are scalars."""
        return [each for each in self.region(region, arguments) if isinstance(each, ir.Expr)]

    def scalar_region(self, region: Any, arguments: Sequence[Value]) -> ir.Expr:
        return self.scalars_of(region, arguments)[0]

    def _carried(self, node: Node, arguments: Sequence[Any]) -> list[Value]:
        """The variables of a loop, which start as its last operands."""
        variables: list[Value] = []
        for position, argument in enumerate(arguments, len(node.operands) - len(arguments)):
            if is_tensor(argument.type) and argument.type.rank:
                variables.append(self.writable(node, position))
            else:
                variables.append(self.variable(self.unit.argument_name(argument, self.name), argument.type))
                self.move(variables[-1:], [self.values[node.operands[position]]])
        return variables

    def _results(self, node: Node) -> list[Value]:
        return [self.variable(self.name, result.type) for result in node.results]

    def _nest(
        self, node: Node, starts: Index, stops: Index, steps: Index, body: Callable[[Index], object]
    ) -> None:
        mapping = node.attributes.get("mapping", ())
        found = [_PROCESSOR.match(str(each)) for each in (mapping if hasattr(mapping, "__len__") else ())]
        processors = [each and f"{each[1]}.{each[2]}" for each in found] + [None] * len(starts)
        ranges = []
        for argument, processor, *bounds in zip(
            _arguments(node), processors, starts, stops, steps, strict=False
        ):
            start, stop, step = map(self.saved, bounds)
            self.check(op("lt", 0, step), "the step of a loop is not positive")
            name = self.unit.argument_name(argument, "i")
            ranges.append((ir.SourceLoop(name, self.span, processor=processor), start, stop, step))
        self.loops(ranges, body)

    def _for(self, node: Node, start: ir.Expr, stop: ir.Expr, step: ir.Expr) -> list[Value]:
        counter, *rest = _arguments(node)
        carried = self._carried(node, rest)

        def body(index: Index) -> None:
            shown = cast(index[0], scalar_type(counter.type))
            self.move(carried, self.region(node.regions[0], [shown, *carried]))

        self._nest(node, [start], [stop], [step], body)
        return carried

    def scf_for(self, node: Node) -> list[Value]:
        """Emit an `scf.for`. A narrow counter is counted in 64 bits, so that its last step cannot wrap."""
        given = self.scalars(list(node.operands)[:3])
        bounds = [signless.read(each, each.type.bits, "unsignedCmp" in node.attributes) for each in given]
        return self._for(node, *(bound if bound.type == U64 else cast(bound, I64) for bound in bounds))

    def affine_for(self, node: Node) -> list[Value]:
        operands = iter(self.scalars(node.operands))
        start = fold("max", maps.apply(node.attributes["lowerBoundMap"], operands, self.span))
        stop = fold("min", maps.apply(node.attributes["upperBoundMap"], operands, self.span))
        return self._for(node, start, stop, const(node.attributes["step"].value))

    def scf_parallel(self, node: Node) -> list[Value]:
        rank, operands = len(_arguments(node)), list(node.operands)
        totals = self._results(node)
        self.move(totals, [self.values[start] for start in operands[3 * rank :]])

        def body(index: Index) -> None:
            terms = zip(_terminator(node).regions, totals, self.region(node.regions[0], index), strict=True)
            self.move(totals, [self.region(combine, pair)[0] for combine, *pair in terms])

        starts, stops, steps = (self.scalars(operands[k * rank : (k + 1) * rank]) for k in range(3))
        self._nest(node, starts, stops, steps, body)
        return totals

    def scf_forall(self, node: Node) -> list[Value]:
        if len(node.results):
            raise Refusal("`scf.forall` with `shared_outs` is not supported", "Use `scf.for`, or memrefs.")
        dynamic = iter(self.scalars(node.operands))
        parts = ("LowerBound", "UpperBound", "Step")
        starts, stops, steps = (mixed(numbers(node, f"static{part}"), dynamic) for part in parts)
        self._nest(node, starts, stops, steps, lambda index: self.region(node.regions[0], index))
        return []

    def _grouped(self, node: Node, side: str, combine: str, operands: Iterator[ir.Expr]) -> Index:
        bounds = iter(maps.apply(node.attributes[f"{side}BoundsMap"], operands, self.span))
        return [fold(combine, itertools.islice(bounds, n)) for n in numbers(node, f"{side}BoundsGroups")]

    def affine_parallel(self, node: Node) -> list[Value]:
        operands = iter(self.scalars(node.operands))
        starts, stops = (
            self._grouped(node, "lower", "max", operands),
            self._grouped(node, "upper", "min", operands),
        )
        # The numbers of the kinds change from one release to the next, and their printed names do not.
        kinds = re.findall(r'"(\w+)"', str(node).partition("\n")[0]) if len(node.results) else []
        types = [scalar_type(result.type) for result in node.results]
        reductions = [arithmetic.reduction(*pair) for pair in zip(kinds, types, strict=True)]
        totals = [ir.Var(self.name, type) for type in types]
        self.move(totals, [start for _, start in reductions])

        def body(index: Index) -> None:
            for (name, _), total, term in zip(
                reductions, totals, self.region(node.regions[0], index), strict=True
            ):
                assert isinstance(term, ir.Expr)
                self.move([total], [arithmetic.compute(name, [total, term], total.type, self.span) or total])

        self._nest(node, starts, stops, [const(step) for step in numbers(node, "steps")], body)
        return list(totals)

    def branches(self, node: Node, conds: Index, regions: Sequence[Any]) -> list[Value]:
        """Emit a choice that runs the first region whose condition holds, or else the last."""
        results, sides = self._results(node), []
        for region in regions:
            with self.apart() as side:
                if len(region.blocks):
                    self.move(results, self.region(region))
            sides.append(tuple(side))
        code = sides.pop()
        for cond, then in reversed(list(zip(conds, sides, strict=True))):
            code = (ir.If(cond, then, code),)
        self.code += code
        return results

    def scf_if(self, node: Node) -> list[Value]:
        return self.branches(node, self.scalars(node.operands), list(node.regions))

    def affine_if(self, node: Node) -> list[Value]:
        cond = maps.holds(node.attributes["condition"], iter(self.scalars(node.operands)), self.span)
        return self.branches(node, [cond], list(node.regions))

    def scf_index_switch(self, node: Node) -> list[Value]:
        (value,), (default, *cases) = self.scalars(node.operands), node.regions
        return self.branches(node, [op("eq", value, n) for n in numbers(node, "cases")], [*cases, default])

    def choose_memref(self, node: Node) -> list[Value]:
        results, sides = self._results(node), []
        for operand in list(node.operands)[1:]:
            with self.apart() as side:
                self.move(results, [self.values[operand]])
            sides.append(tuple(side))
        self.code.append(ir.If(self.scalars(node.operands)[0], *sides))
        return results

    def while_loop(self, node: Node) -> list[Value]:
        """Emit `scf.while`, or StableHLO's, whose first region passes nothing on and changes nothing."""
        carried = self._carried(node, _arguments(node))
        with self.nested(), self.apart() as before, self.pinning(carried):
            cond, *passed = self.region(node.regions[0], carried)
        passed = passed if node.name == "scf.while" else carried
        if any(isinstance(each, Tensor) and each not in carried for each in passed):
            raise Refusal("the first region of `scf.while` can pass on only the tensors that it was given")
        with self.nested(), self.apart() as after:
            self.move(carried, self.region(node.regions[1], passed))
        assert isinstance(cond, ir.Expr)
        source = ir.SourceLoop("while", self.span)
        if before:
            # The first region always runs, which liveness cannot tell.
            results = mentioned(tuple(each for each in passed if isinstance(each, ir.Expr)))
            unset = (var for var in by_age(assigned(tuple(before))) if var in results)
            self.code += [ir.Assign(var, const(0, var.type)) for var in unset]
            leave = ir.If(cond, (), (ir.Leave(done := ir.Label("done")),))
            self.code.append(ir.Scope(done, (ir.While(TRUE, (*before, leave, *after), source),)))
        else:
            self.code.append(ir.While(cond, tuple(after), source))
        return passed

    def inline(self, node: Node) -> list[Value]:
        return self.region(node.regions[0])

    def _element(self, memref: Memref, index: Index, argument: Any) -> ir.Expr:
        """Load an operand's element for a linalg region, unless the region does not read it."""
        if not list(argument.uses):
            return const(0, memref.array.type)
        self.name = self.unit.argument_name(argument, memref.name)
        return self.saved(self.load(memref, index))

    def linalg(self, node: Node) -> list[Value]:
        """Emit a structured operation as a loop for each dimension of its maps, around its region."""
        from iree.compiler.dialects.linalg import get_indexing_maps

        if not len(node.regions) or (indexing := get_indexing_maps(node)) is None:
            raise Refusal(f"`{node.name}` is not supported", "Decompose it into `linalg.generic`.")
        values, inputs = [self.values[each] for each in node.operands], len(indexing) - len(node.results)
        values[inputs:] = outputs = [self.writable(node, k) for k in range(inputs, len(values))]
        operands = list(zip(values, indexing, strict=True))

        def subscripts(map: Any, point: Index) -> Index:
            return maps.apply(map, iter(point), self.span)

        dims = [ir.Var("d", I64) for _ in range(indexing[0].value.n_inputs)]
        sizes: dict[ir.Expr, ir.Expr] = {}
        for value, map in operands:
            if isinstance(value, Memref):
                for at, extent in zip(subscripts(map, dims), value.shape, strict=True):
                    if at in dims:
                        message = f"the shape of `{value.name}` does not match the other operands"
                        self.check(op("eq", sizes.setdefault(at, extent), extent), message)

        def body(point: Index) -> None:
            self.point = point
            elements = [
                self._element(value, subscripts(map, point), argument) if isinstance(value, Memref) else value
                for (value, map), argument in zip(operands, _arguments(node), strict=False)
            ]
            results = self.region(node.regions[0], elements)
            for (target, map), result in zip(operands[len(operands) - len(results) :], results, strict=True):
                assert isinstance(target, Memref) and isinstance(result, ir.Expr)
                self.store(target, subscripts(map, point), result)

        self.each_element([sizes[dim] for dim in dims], body)
        return list(outputs)

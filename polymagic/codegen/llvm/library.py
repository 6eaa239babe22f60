"""Defines the elementary functions in LLVM IR."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from polymagic.codegen.llvm.arithmetic import Arithmetic
from polymagic.codegen.llvm.builder import FunctionBuilder, ModuleBuilder, Value, type_name
from polymagic.codegen.llvm.calls import PURE, Variant
from polymagic.codegen.targets import Target
from polymagic.ir import nodes as ir
from polymagic.ir.traverse import statements

# The operations that inlining may add to a module.
_MOST_INLINED = 3000


def inlined(calls: Mapping[Variant, int]) -> list[Variant]:
    """The variants to copy into their callers, given how often each is called. The cheapest come first.

    A function that is also called on wider vectors only finishes their loops, and stays a call.
    """
    costs = {
        each: count * sum(1 for _ in statements(each.routine.body))
        for each, count in calls.items()
        if not any(
            (other.name, other.type) == (each.name, each.type) and other.lanes > each.lanes for other in calls
        )
    }
    left = _MOST_INLINED
    return [each for each in sorted(costs, key=costs.__getitem__) if (left := left - costs[each]) >= 0]


def definition(variant: Variant, target: Target) -> str:
    """A module that defines one variant. It is exact even in a program that has `fast_math`."""
    module = ModuleBuilder(target.triple)
    _Definition(module, variant, target).write()
    return module.text()


class _Definition:
    """Writes one function. A vector takes a branch, or goes round a loop, if any of its lanes would."""

    def __init__(self, module: ModuleBuilder, variant: Variant, target: Target) -> None:
        self.variant, self.out = variant, FunctionBuilder(module, target.pointer(target.stack))
        self.math = Arithmetic(self.out, target, fast_math=False)
        self.values: dict[ir.Var, Value] = {}
        sets = Counter(s.var for s in statements(variant.routine.body) if isinstance(s, ir.Assign))
        self.slots = {
            var: self.out.slot(type_name(var.type, variant.lanes), "merged", start=None)
            for var, count in sets.items()
            if count > 1
        }

    def write(self) -> None:
        variant, math, routine = self.variant, self.math, self.variant.routine
        for var, given in zip(routine.parameters, variant.parameters, strict=False):
            # An idle lane may hold anything, and must not send the others down a slow path.
            idle = math.constant(var.type.convert(0.75), var.type, variant.lanes)
            self.values[var] = math.choose(variant.parameters[-1], given, idle) if variant.masked else given
        if variant.masked:
            with self.out.when(self.out.get(f"xor i1 {self._any(variant.parameters[-1])}, true")):
                self.out.do(f"ret {math.constant(0.0, variant.type, variant.lanes)}")
                self.out.begin(self.out.fresh("unreached"))
        self._block(routine.body, None)
        self.out.do(f"ret {self._value(routine.result)}")
        self.out.finish(f"define {variant.signature} {PURE}")

    def _value(self, expr: ir.Expr) -> Value:
        return self.math.widened(self.math.formula(expr, self._variable), self.variant.lanes)

    def _variable(self, var: ir.Var) -> Value:
        value = self.values[var]
        if var in self.slots:
            return value._replace(
                name=self.out.get(f"load {value.type_name}, {self.out.stack} {self.slots[var]}")
            )
        return value

    def _any(self, mask: Value) -> str:
        return (
            self.out.call("i1", f"llvm.vector.reduce.or.v{mask.lanes}i1", mask) if mask.lanes else mask.name
        )

    def _block(self, block: ir.Block, mask: Value | None) -> None:
        out = self.out
        for stmt in block:
            match stmt:
                case ir.Assign(var, expr):
                    value = self._value(expr)
                    if mask and mask.lanes and var in self.values:
                        value = self.math.choose(mask, value, self._variable(var))
                    if var in self.slots:
                        out.do(f"store {value}, {out.stack} {self.slots[var]}")
                    self.values[var] = value
                case ir.If(ir.Op("not", (ir.Op("usually"),)) as cond, then):
                    with out.when(self._any(taken := self._value(cond)), rarely=True):
                        self._block(then, taken)
                case ir.If(cond, then):
                    with out.when(self._any(taken := self._value(cond))):
                        self._block(then, taken)
                case ir.While(cond, body):
                    head, after = out.fresh("while"), out.fresh("endwhile")
                    out.jump(head, head)
                    out.branch(self._any(taken := self._value(cond)), out.fresh("body"), after)
                    self._block(body, taken)
                    out.jump(head, after)

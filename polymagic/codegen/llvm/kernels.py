"""Lowers GPU kernels. Each takes the address of its state, and then its free variables."""

from __future__ import annotations

import math
from collections.abc import Mapping

from polymagic.codegen.abi import Tables
from polymagic.codegen.llvm.builder import ModuleBuilder, Value, memory_name
from polymagic.codegen.llvm.expressions import Unit
from polymagic.codegen.llvm.statements import Statements, failure_recorder
from polymagic.codegen.polls import POLL_EVERY
from polymagic.codegen.targets import Target
from polymagic.ir import nodes as ir
from polymagic.ir.liveness import kernel_arguments
from polymagic.ir.operations import evaluate, product
from polymagic.ir.structure import strides_by_grid
from polymagic.ir.traverse import contains, statements, stored
from polymagic.ir.types import BOOL, Type
from polymagic.lower.gpu.versions import version

# It emits no code and hinders no optimisation, yet stays where it is put.
STATEMENT_MARKER = "llvm.sideeffect"


def lower_kernels(
    versions: Mapping[ir.Launch, tuple[bool, ...]], target: Target, fast_math: bool, tables: Tables
) -> str:
    """Lower kernels to one LLVM module, each for some values of its switches."""
    unit = Unit(target, fast_math, ModuleBuilder(target.triple), tables)
    unit.builder.parts.append(failure_recorder(target.pointer("global")))
    for launch, switches in versions.items():
        Kernel(unit).define(launch, version(launch, switches), launch.occupy if all(switches) else 1)
    return unit.builder.text()


def shared_bytes(launch: ir.Launch) -> int:
    return sum(_count(array) * array.type.size for array in launch.shared)


def private_bytes(launch: ir.Launch) -> int:
    """The size of one thread's own arrays."""
    own = {stmt.array for stmt in statements(launch.body) if isinstance(stmt, ir.Declare)}
    return sum(_count(array) * array.type.size for array in own)


def _count(array: ir.Array) -> int:
    count = evaluate(product(array.shape), {})
    assert count is not None
    return int(count)


class Kernel(Statements):
    """Lowers one kernel."""

    def promise(self, array: ir.Array, body: ir.Block) -> str:
        """An array parameter's attributes. LLVM may move a `noalias` array's accesses across a barrier."""
        if array not in stored(body) | {s.source for s in statements(body) if isinstance(s, ir.Rebind)}:
            return "noalias readonly "
        return "" if contains(body, ir.Barrier) else "noalias "

    def define(self, launch: ir.Launch, body: ir.Block, occupy: int = 1) -> None:
        out, target = self.out, self.unit.target
        self._chances = out.slot("i32", "chances")
        parameters = [f"{self.state} %state"]
        for storage in kernel_arguments(launch):
            name = "%" + out.fresh(storage.name)
            if isinstance(storage, ir.Array):
                parameters.append(f"{self.state} {self.promise(storage, body)}{name}")
                self.point(storage, name, self.state)
            else:
                value = Value(name, Type("u", 8) if storage.type == BOOL else storage.type)
                parameters.append(str(value))
                self.assign(storage, self.math.cast(value, storage.type))
        for position, array in enumerate(launch.shared):
            own = out.fresh(array.name)
            # The simulator finds the array of a hand-written kernel by its position.
            own = f"{own.partition('.')[0]}.{position}" if launch.by_hand else own
            name = f"@{launch.name}.{own}"
            memory = f"[{_count(array)} x {memory_name(array.type)}]"
            out.module.parts.append(
                f"{name} = internal addrspace({target.spaces.numbers['shared']}) "
                f"global {memory} undef, align 16"
            )
            self.point(array, name, target.pointer("shared"))
        # Once a call is stopped, the blocks that have yet to start must not each run their loops.
        loops = [
            s
            for s in statements(body)
            if isinstance(s, ir.While) or (isinstance(s, ir.For) and not strides_by_grid(s))
        ]
        if any(isinstance(loop, ir.While) or not loop.bounded for loop in loops):
            super().poll()
        self.block(body)
        out.jump("exit", "exit")
        out.do("ret void")
        # A choice among constants must not become a table in memory that the host never set up.
        attributes = 'nounwind "no-builtins" "no-jump-tables"="true" '
        attributes += target.kernel_attributes.format(*launch.block, math.prod(launch.block))
        if loops or occupy > 1:
            attributes += f" {target.looping_attributes.format(occupy)}"
        out.finish(
            f"define {target.kernel_convention} void @{launch.name}({', '.join(parameters)}) {attributes}"
        )

    def poll(self, iterations: int = 1) -> None:
        out = self.out
        chance = out.get(f"add i32 {out.get(f'load i32, {self.out.stack} {self._chances}')}, 1")
        out.do(f"store i32 {chance}, {self.out.stack} {self._chances}")
        with out.when(out.get(f"icmp eq i32 {out.get(f'urem i32 {chance}, {POLL_EVERY}')}, 0"), rarely=True):
            super().poll()

    def special(self, stmt: ir.Stmt) -> None:
        match stmt:
            case ir.Instance(name, body):
                if name:
                    self.out.call("void", STATEMENT_MARKER)
                self.block(body)
            case ir.Packed(moves):
                self.packed(moves)
            case ir.Declare(array):
                self.on_stack(stmt, _count(array))
            case ir.Barrier():
                for instruction in self.unit.target.barrier:
                    self.out.do(instruction)
            case _:
                raise AssertionError(f"a kernel cannot run {type(stmt).__name__}")

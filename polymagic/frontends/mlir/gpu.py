"""The gpu dialect: a `gpu.func` as an open kernel, and the launches of a `func.func` as those of the IR."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from polymagic.frontends.common.kernels import FULL_MASK, KernelWriter, launch_of, open_kernel
from polymagic.frontends.common.signless import reinterpreted
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.mlir.functions import Function
from polymagic.frontends.mlir.unit import Node, Unit, numbers
from polymagic.frontends.mlir.values import Memref, Value
from polymagic.ir import kernels
from polymagic.ir import nodes as ir
from polymagic.ir.kernels import WARP, place
from polymagic.ir.liveness import exposed
from polymagic.ir.operations import cast, const, op
from polymagic.ir.traverse import assigned, rewrite
from polymagic.ir.types import I32, Type

_PLACES = {"thread_id": "thread", "block_id": "block", "block_dim": "size", "grid_dim": "grid"}
_SHUFFLES = {"idx": "index", "up": "up", "down": "down", "xor": "xor"}
_ATOMICS = {
    "addf": "add", "addi": "add", "assign": "exchange", "andi": "and", "ori": "or", "xori": "xor",
    "maxs": "max", "maxu": "max", "mins": "min", "minu": "min",
}  # fmt: skip
_MOST_THREADS = 1024


def is_kernel(function: Node) -> bool:
    return function.name == "gpu.func" and bool(
        re.search(r"\bkernel\b", _printed(function).rpartition(")")[2])
    )


def launched(node: Node) -> str:
    """The name of the kernel that a `gpu.launch_func` launches."""
    return str(node.attributes["kernel"].value[-1])


def _printed(node: Node) -> str:
    """An operation's first line. Its enumerations have no accessors, and their numbers change."""
    return str(node).partition("\n")[0]


class Gpu(Function):
    """The whole MLIR translator. While it reads a kernel, `_shared` has the arrays of its workgroup."""

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self._shared: list[ir.Array] | None = None

    def translate(self, function: Node) -> ir.Function:
        if function.name == "gpu.func":
            self._shared = []
            return open_kernel(super().translate(function), self._shared, self.unit.text)
        translated = super().translate(function)
        return (
            replace(translated, body=rewrite(translated.body, self._finished))
            if self.unit.has_gpu
            else translated
        )

    def _finished(self, node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.Launch):
            return node
        inputs = exposed(node.body) - assigned(node.body)
        launch = launch_of(node.name, node.body, inputs, node.shared, self.unit.text)
        return kernels.with_block(replace(launch, grid=node.grid), node.block)

    def region(self, region: Any, arguments: Sequence[Value] = ()) -> list[Value]:
        """Emit a region. A kernel's has more arguments: the memory of its workgroup, and then its own."""
        given, owner = list(arguments), region.owner.operation
        for k, argument in enumerate(list(region.blocks[0].arguments)[len(given) :]):
            memref = self.array(self.unit.argument_name(argument, "memory"), argument.type, iter(()))
            if k < int(getattr(owner.attributes.get("workgroup_attributions"), "value", 0)):
                self._in_kernel().append(memref.array)
            self.code.append(ir.Declare(memref.array, self.span))
            given.append(memref)
        return super().region(region, given)

    def _in_kernel(self) -> list[ir.Array]:
        if self._shared is None:
            raise Refusal("this can only stand in a `gpu.launch` or a `gpu.func`")
        return self._shared

    def _operation(self, node: Node) -> Sequence[Value]:
        if node.name in ("gpu.launch", "gpu.launch_func"):
            return self._launch(node)
        if node.name == "memref.atomic_rmw":
            return [self._atomic(node)]
        if node.name.startswith("gpu.") and (results := self._of_threads(node)) is not None:
            self._in_kernel()
            return results
        if (
            node.name.startswith("memref.")
            and node.results
            and re.search(r", (3|\S*workgroup>)>$", str(node.results[0].type))
        ):
            if node.name in ("memref.alloc", "memref.alloca") and self._shared is not None:
                (memref,) = super()._operation(node)
                assert isinstance(memref, Memref)
                self._shared.append(memref.array)
                return [memref]
            if node.name == "memref.get_global":
                raise Refusal("a global in workgroup memory is not supported", "Use `workgroup(...)`.")
        return super()._operation(node)

    def _of_threads(self, node: Node) -> list[Value] | None:
        name, writer = node.name.removeprefix("gpu."), KernelWriter(self.code, self.span)
        if name in _PLACES or name == "global_id":
            side = re.findall(r"\b[xyz]\b", str(node.attributes["dimension"]))[0]
            first = op("mul", place("block", side), place("size", side))
            return [
                place(_PLACES[name], side) if name in _PLACES else op("add", first, place("thread", side))
            ]
        match name:
            case "lane_id" | "subgroup_id":
                return [op("floormod" if name == "lane_id" else "floordiv", kernels.thread_number(), WARP)]
            case "subgroup_size":
                return [const(WARP)]
            case "barrier":
                writer.barrier()
                return []
            case "shuffle":
                kind = _SHUFFLES[re.findall(r"\b(idx|up|down|xor)\b", str(node.attributes["mode"]))[0]]
                value, operand, width = self.scalars(node.operands)
                if width != const(WARP, I32):
                    raise Refusal(f"the width of a shuffle must be the constant {WARP}")
                lane = cast(kernels.lane_number(), I32)
                other = (
                    operand
                    if kind == "index"
                    else op({"up": "sub", "down": "add"}.get(kind, kind), lane, operand)
                )
                is_valid = op("and", op("le", 0, other), op("lt", other, WARP))
                return [writer.shuffle(kind, FULL_MASK, value, operand, width), is_valid]
        return None

    def _atomic(self, node: Node) -> ir.Expr:
        self._in_kernel()
        if (kind := re.findall(r"atomic_rmw (\w+)", _printed(node))[0]) not in _ATOMICS:
            raise Refusal(f"an atomic `{kind}` is not supported")
        (value, *index), memref = self.scalars(node.operands), self.memref(node.operands[1])
        seen = cast(value, Type("u", value.type.bits)) if kind in ("maxu", "minu") else value
        old = KernelWriter(self.code, self.span).atomic(
            _ATOMICS[kind], memref.array, self.place(memref, index), seen
        )
        return reinterpreted(old, value.type)

    def _launch(self, node: Node) -> Sequence[Value]:
        """Emit a launch. Its operands are tokens, the grid, the block, a cluster and dynamic memory."""
        counts, is_inline = numbers(node, "operandSegmentSizes"), node.name == "gpu.launch"
        if self._shared is not None or counts[0] or any(counts[7:11]) or len(node.results):
            raise Refusal(
                "a launch within a kernel, with `async`, clusters or dynamic shared memory is not supported"
            )
        sides = [cast(each, kernels.GRID[0].type) for each in self.scalars(list(node.operands)[:6])]
        block = [int(each.value) for each in sides[3:] if isinstance(each, ir.Const)]
        if len(block) < 3 or min(block) < 1 or block[2] > 64 or math.prod(block) > _MOST_THREADS:
            raise Refusal(f"the sides of a block must be constants, for 1 to {_MOST_THREADS} threads")
        self._shared = shared = list[ir.Array]()
        with self.apart() as body:
            if is_inline:
                places = [place(what, side) for what in ("block", "thread", "grid", "size") for side in "xyz"]
                self.region(node.regions[0], places)
            else:
                given = [self.values[each] for each in list(node.operands)[6 : 6 + counts[11]]]
                self.region(self.unit.functions[launched(node)].regions[0], given)
        self._shared = None
        name = f"{self._active[0]}_line{self.span.line}" if is_inline else launched(node)
        self.code.append(
            ir.Launch(name, tuple(sides[:3]), (block[0], block[1], block[2]), tuple(body), tuple(shared))
        )
        return []

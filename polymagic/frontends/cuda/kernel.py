"""A `__global__` function as an open kernel of the IR, with CUDA's built-in variables and functions."""

from __future__ import annotations

from polymagic.frontends.c import types
from polymagic.frontends.c.functions import Bare
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.values import Place, Value
from polymagic.frontends.common.kernels import PLACES, KernelWriter, open_kernel
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.cuda.memory import DeviceMemory
from polymagic.ir import kernels
from polymagic.ir import nodes as ir
from polymagic.ir.operations import cast, op
from polymagic.ir.types import Type

_ATOMICS = {
    f"atomic{name}": {"Exch": "exchange"}.get(name, name.lower())
    for name in "Add Sub Exch Min Max And Or Xor Inc Dec CAS".split()
}
_SHUFFLES = {"__shfl_sync": "index"} | {f"__shfl_{kind}_sync": kind for kind in ("up", "down", "xor")}
_VOTES = {"__ballot_sync": "ballot", "__any_sync": "any", "__all_sync": "all", "__uni_sync": "uniform"}
_REFUSED = {
    "printf": "Store the values in an array, and print that afterwards.",
    "malloc": "Pass an array.",
    "__activemask": "Its value depends on timing. Take a `__ballot_sync` before the branch.",
    "__threadfence": "Only a barrier or the end of a launch orders memory here. Use a second launch.",
    "__threadfence_block": "Use `__syncthreads()`.",
} | {name.removesuffix("_sync"): f"Use `{name}`, which takes a mask first." for name in (*_SHUFFLES, *_VOTES)}


class Kernel(DeviceMemory):
    def translate(self, function: Node, bare: Bare | None) -> ir.Function:
        if function.kind == "FUNCTION_TEMPLATE":
            cause = f"`{function.name}` is a template, and a kernel that is a template is not supported"
            raise self.unit.error(
                function, cause, "Make its parameters constants or macros, which -D can set."
            )
        if types.kind(function.cursor.result_type.get_canonical()) != "VOID":
            raise self.unit.error(function, "a kernel must return `void`")
        translated = super().translate(function, bare)
        cells = (cell for block in self.volatile for cell in block.cells.values())
        volatile = [cell for cell in cells if isinstance(cell, ir.Array)]
        return open_kernel(translated, self.shared, self.unit.text, volatile)

    @property
    def is_main(self) -> bool:
        return False

    def _place_in_grid(self, node: Node) -> ir.Expr | None:
        owner = node.children[0].bare if node.kind == "MEMBER_REF_EXPR" and node.children else node
        if owner is node or owner.kind != "DECL_REF_EXPR" or owner.name not in PLACES:
            return None
        is_ours = owner.referenced.cursor.location.is_in_system_header
        return cast(kernels.place(PLACES[owner.name], node.name), kernels.U32) if is_ours else None

    def lookup(self, declaration: Node, use: Node) -> Place:
        if declaration.name in PLACES and declaration.cursor.location.is_in_system_header:
            cause = f"`{declaration.name}` as a whole is not supported"
            raise self.unit.error(use, cause, f"Use its members, such as `{declaration.name}.x`.")
        return super().lookup(declaration, use)

    def is_place(self, node: Node) -> bool:
        return not self._place_in_grid(node.bare) and super().is_place(node)

    def value(self, node: Node) -> Value:
        return self._place_in_grid(node) or super().value(node)

    def built_in(self, callee: Node, arguments: list[Node], node: Node) -> Value:
        if not callee.cursor.location.is_in_system_header:
            return super().built_in(callee, arguments, node)
        if (name := callee.name) in _REFUSED:
            raise self.unit.error(node, f"`{name}` is not supported in a kernel", _REFUSED[name])
        try:
            if name in _ATOMICS:
                return self._atomic(_ATOMICS[name], arguments, node)
            if name in (*_SHUFFLES, *_VOTES, "min", "max") or name.startswith("__sync"):
                result = self._of_numbers(name, [self._number(each) for each in arguments], node)
                return result and cast(result, self.scalar_type(node))
        except Refusal as refusal:
            raise self.unit.error(node, *refusal.args) from None
        return super().built_in(callee, arguments, node)

    def _number(self, node: Node) -> ir.Expr:
        return self.saved(cast(self.arithmetic(node), self.scalar_type(node)), "operand", node)

    def _of_numbers(self, name: str, args: list[ir.Expr], node: Node) -> ir.Expr | None:
        writer = KernelWriter(self.code, self.unit.span(node))
        if name in _SHUFFLES:
            return writer.shuffle(_SHUFFLES[name], *args)
        if name in _VOTES:
            return writer.vote(_VOTES[name], *args)
        if name in ("min", "max"):
            return op(name, *(cast(each, self.scalar_type(node)) for each in args))
        if name.startswith("__syncthreads_"):
            return writer.counting_barrier(name.rpartition("_")[2], args[0], self.shared)
        writer.sync_warp(*args) if args else writer.barrier()
        return None

    def _atomic(self, name: str, arguments: list[Node], node: Node) -> ir.Expr:
        pointer = self.saved_pointer(self.pointer(self.value(arguments[0]), node), "at", node)
        *expected, value = map(self._number, arguments[1:])
        if not pointer.block or not isinstance(stored := pointer.stored, Type):
            raise Refusal("an atomic needs a pointer to a number")
        if not isinstance(array := self.cell(pointer.block, pointer.path), ir.Array):
            raise Refusal(
                f"`{pointer.block.name}` is a thread's own, and an atomic needs global or shared memory"
            )
        index = self.checked_index(self.retyped(pointer, stored, node), node)
        return KernelWriter(self.code, self.unit.span(node)).atomic(name, array, index, value, *expected)

"""A function with a GPU's calling convention, with its shared memory, its atomics and its intrinsics."""

from __future__ import annotations

import re

from polymagic.frontends.common.kernels import KernelWriter
from polymagic.frontends.common.signless import reinterpreted
from polymagic.frontends.common.views import Pointer
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.llvm import intrinsics
from polymagic.frontends.llvm.addresses import Value
from polymagic.frontends.llvm.calls import Signature
from polymagic.frontends.llvm.control import Control
from polymagic.frontends.llvm.memory import Knowledge, Statics
from polymagic.frontends.llvm.module import Function, Instruction, Module, plain
from polymagic.frontends.llvm.syntax import Operand, Tokens
from polymagic.ir import kernels
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, cast, const, op
from polymagic.ir.types import I32, Type

_PLACES = {
    "tid": "thread", "ctaid": "block", "ntid": "size", "nctaid": "grid",
    "workitem.id": "thread", "workgroup.id": "block",
    "local_id": "thread", "group_id": "block", "local_size": "size", "num_groups": "grid",
}  # fmt: skip
_PLACE = re.compile(r"llvm\.(?:nvvm\.read\.ptx\.sreg|amdgcn)\.(.*)\.([xyz])|__ockl_get_(\w+)")
_BARRIER = re.compile(r"llvm\.(nvvm\.barrier0|nvvm\.barrier\.cta\.sync(\.aligned)?\.all|amdgcn\.s\.barrier)")
_SHUFFLES = {"idx": "index", "up": "up", "down": "down", "bfly": "xor"}
_ATOMICS = {"xchg": "exchange", "fadd": "add", "fsub": "sub", "uinc_wrap": "inc", "udec_wrap": "dec"} | {
    name: name.removeprefix("u") for name in ("add", "sub", "and", "or", "xor", "min", "max", "umin", "umax")
}


def is_kernel(function: Function) -> bool:
    return bool(re.search(r"\b(ptx|amdgpu)_kernel\b", function.header.partition(function.name)[0]))


class Kernel(Control):
    """The whole translator of a kernel. `shared` has its arrays in shared memory, by their keys."""

    def __init__(self, module: Module, knowledge: Knowledge, statics: Statics) -> None:
        super().__init__(module, knowledge, statics)
        self.shared: dict[str, ir.Array] = {}
        self.volatile: dict[ir.Array, None] = {}

    @property
    def _writer(self) -> KernelWriter:
        return KernelWriter(self.code, self.span)

    def _global(self, name: str) -> ir.Array:
        """A global's array. Every external one in shared memory is the launch's dynamic shared memory."""
        if not re.match(r"[\w ]*addrspace\(3\)", declaration := self.module.globals.get(name, "")):
            return super()._global(name)
        tokens = self.module.tokens(declaration)
        key = "dynamic" if "external" in tokens.flags() else name
        if key not in self.shared:
            size = kernels.DYNAMIC_BYTES if key == "dynamic" else const(tokens.type().size)
            self.shared[key] = self.array(key, plain(name), size)
        return self.shared[key]

    def instruction(self, instruction: Instruction) -> None:
        tokens = self.module.tokens(instruction.text)
        if instruction.opcode == "fence" and 'syncscope("workgroup")' in instruction.text:
            return None  # It goes with a barrier, which here has its own.
        if instruction.opcode in ("atomicrmw", "cmpxchg"):
            return self._atomic(instruction, tokens)
        flags = tokens.flags() if instruction.opcode in ("load", "store") else set()
        if "atomic" in flags or instruction.opcode == "fence":
            hint = "Only a barrier or the end of a launch orders memory here."
            raise Refusal("fences, and loads and stores that are atomic, are not supported", hint)
        if "volatile" in flags:
            (tokens.type(), tokens.take()) if instruction.opcode == "load" else tokens.operand()
            self.volatile[self.pointer(tokens.operand()).array] = None
        return super().instruction(instruction)

    def _atomic(self, instruction: Instruction, tokens: Tokens) -> None:
        verb = min(tokens.flags() - {"volatile", "weak"}, default="cas")
        if verb != "cas" and verb not in _ATOMICS:
            raise Refusal(f"`atomicrmw {verb}` is not supported")
        pointer = self.writable(tokens.operand())
        *expected, operand = (tokens.operand() for _ in range(1 + (verb == "cas")))
        self.expect(pointer, operand.type)
        value, others = self.number(operand), [self.number(each) for each in expected]
        seen = cast(value, Type("u", value.type.bits)) if verb in ("umin", "umax") else value
        old = self._writer.atomic(_ATOMICS.get(verb, verb), pointer.array, (pointer.offset,), seen, *others)
        old = reinterpreted(old, value.type)
        if others:
            self.define(instruction.leaf(0), old)
            self.define(instruction.leaf(1), op("eq", old, others[0]))
        else:
            self.define(instruction, old)

    def call(self, instruction: Instruction) -> Value | None:
        if not (call := self.signature(instruction)):
            return None
        name, operands = call.name, call.operands
        if (found := _PLACE.fullmatch(name)) and (what := _PLACES.get(found[1] or found[3])):
            return cast(kernels.place(what, found[2] or self._side(operands[0])), call.type.scalar)
        if _BARRIER.fullmatch(name) and not any(each.number != 0 for each in operands):
            self._writer.barrier()
            return None
        if name.startswith("llvm.nvvm."):
            return self._of_warps(call)
        if name in ("llvm.amdgcn.implicitarg.ptr", "llvm.amdgcn.dispatch.ptr"):
            return self._launch_record(instruction, is_packet="dispatch" in name)
        if (library := re.fullmatch(r"__nv_(\w+)|__ocml_(\w+?)_f(?:32|64)", name)) and operands:
            args = [self.number(each) for each in operands]
            return intrinsics.call(library[1] or library[2], args, operands[0].type, call.type, self.code)
        return super().call(instruction)

    def _side(self, operand: Operand) -> str:
        if operand.number not in (0, 1, 2):
            raise Refusal("the side of a grid or a block must be the constant 0, 1 or 2")
        return "xyz"[int(operand.number or 0)]

    def _of_warps(self, call: Signature) -> ir.Expr | None:
        args = [self.number(each) for each in call.operands if each.type.kind != "ptr"]
        match call.name.split(".")[2:]:
            case "read", "ptx", "sreg", "laneid" | "warpsize" as which:
                return cast(kernels.lane_number() if which == "laneid" else const(kernels.WARP), I32)
            case "shfl", "sync", kind, "i32" | "f32":
                return self._writer.clamped_shuffle(_SHUFFLES[kind], *args)
            case "vote", kind, "sync":
                return cast(self._writer.vote({"uni": "uniform"}.get(kind, kind), *args), call.type.scalar)
            case "bar", "warp", "sync":
                self._writer.sync_warp(*args)
                return None
        raise intrinsics.unknown(call.name)

    def _launch_record(self, instruction: Instruction, is_packet: bool) -> Pointer:
        """The start of AMD's dispatch packet or of its hidden arguments, from which code loads the sides."""
        array = self.array((self.frame.path, instruction), "the launch's record", const(24))
        self.code.append(ir.Declare(array, self.span))
        for k, side in enumerate("xyz"):
            size, blocks = kernels.place("size", side), kernels.place("grid", side)
            fields = (4, size), (12, op("mul", size, blocks))
            (short_at, short), (wide_at, wide) = fields if is_packet else ((12, size), (0, blocks))
            for start, value, bytes in ((short_at, short, 2), (wide_at, wide, 4)):
                at = self.advanced(Pointer(array, ZERO), const(start + k * bytes), 1)
                self.store(at, cast(value, Type("i", 8 * bytes)), bytes)
        return Pointer(array)

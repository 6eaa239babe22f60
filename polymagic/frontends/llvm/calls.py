"""Allocas and calls: to the module's functions, the allocator, `memcpy` and its kind, and intrinsics."""

from __future__ import annotations

import abc
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from polymagic.frontends.common.views import Pointer
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.llvm import intrinsics
from polymagic.frontends.llvm.addresses import Value
from polymagic.frontends.llvm.instructions import NOWHERE, Instructions
from polymagic.frontends.llvm.module import Function, Instruction, plain
from polymagic.frontends.llvm.passes import OPAQUE
from polymagic.frontends.llvm.syntax import IrType, Operand, Tokens
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, cast, const, fold, op
from polymagic.ir.traverse import mentioned, substitute, walk
from polymagic.ir.types import I64

_IGNORED = (
    "llvm.lifetime.end", "llvm.dbg", "llvm.assume", "llvm.experimental.noalias", "llvm.invariant",
    "llvm.prefetch", "llvm.stacksave", "llvm.stackrestore", "llvm.donothing", "llvm.sideeffect", OPAQUE,
)  # fmt: skip
_LARGEST_EXTENT = 24


@dataclass(frozen=True)
class Signature:
    """What one call calls, the type of its result, and its operands."""

    callee: str
    type: IrType
    operands: Sequence[Operand]

    @property
    def name(self) -> str:
        return plain(self.callee)


class Calls(Instructions, abc.ABC):
    """The part of the LLVM translator that reads calls and makes local memory."""

    @abc.abstractmethod
    def inline(self, function: Function, operands: Sequence[Operand], call: Instruction) -> list[Value]:
        """Emit a function's body, and give the leaves of its result."""

    def copied(self, key: Hashable, name: str, source: Pointer, type: IrType) -> Pointer:
        """A function's own copy of a struct that it is passed `byval`."""
        array = self.array((self.frame.path, key), name, size := const(type.size))
        self.note_struct(source.array, type)
        self.code.append(ir.Declare(array, self.span))
        self.fill("memcpy", Pointer(array), source, size, hidden=True)
        return Pointer(array)

    def _extent(self, operand: Operand) -> ir.Expr:
        """A size in terms of what it was computed from, which a loop around it may well leave alone."""
        size = cast(self.number(operand), I64)
        while len(list(walk(size))) < _LARGEST_EXTENT and not mentioned(size).isdisjoint(self.formulas):
            size = substitute(size, self.formulas)
        return size

    def alloca(self, instruction: Instruction, tokens: Tokens) -> Pointer:
        size: ir.Expr = const(tokens.type().size)
        if tokens.accept(",") and tokens.next not in ("align", "addrspace"):
            size = op("mul", self._extent(tokens.operand()), size)
        array = self.array((self.frame.path, instruction), self.module.spelling(instruction), size)
        # One in a loop, or in a helper that a loop calls, is new each time, so each iteration has its own.
        late = instruction not in next(iter(self.frame.function.blocks.values())).instructions
        early = late and isinstance(size, ir.Const) and not self.depth
        (self.early if early else self.code).append(ir.Declare(array, self.span))
        self.renewed |= {array} if late and not early and self.depth else set()
        self.unbegun[array] = self.depth
        return Pointer(array)

    def _begin_lifetime(self, operand: Operand) -> Value | None:
        """Zero an alloca again when its lifetime starts, unless it was only just declared."""
        if operand.word not in NOWHERE:
            array = self.pointer(operand).array
            if self.depth > self.unbegun.pop(array, -1):
                size = op("mul", array.shape[0], array.type.size)
                self.fill("memset", Pointer(array), ZERO, size, hidden=True)
        return None

    def _malloc(self, instruction: Instruction, factors: list[Operand]) -> Pointer:
        size = fold("mul", map(self._extent, factors))
        array = self.array((self.frame.path, instruction), self.module.spelling(instruction), size)
        self.code.append(ir.Declare(array, self.span))
        self.renewed |= {array} if self.depth else set()
        return Pointer(array)

    def signature(self, instruction: Instruction) -> Signature | None:
        """Parse a call, unless it is only a hint."""
        tokens = self.module.tokens(instruction.text)
        tokens.flags()
        type = tokens.type()
        if tokens.next == "(":  # the whole type of a function with variable arguments
            tokens.skip()
        callee, _ = tokens.take(), tokens.take()
        if callee == "asm":
            raise Refusal("inline assembly is not supported")
        if not callee.startswith("@"):
            raise Refusal("pointers to functions are not supported")
        if plain(callee).startswith(_IGNORED):
            return None
        return Signature(callee, instruction.own_type(type), list(map(instruction.own, tokens.operands())))

    def call(self, instruction: Instruction) -> Value | None:
        if not (call := self.signature(instruction)):
            return None
        name, type, operands = call.name, call.type, list(call.operands)
        if name.startswith("llvm.lifetime.start"):
            return self._begin_lifetime(operands[-1])
        if (name, len(operands)) in (("malloc", 1), ("calloc", 2)):
            return self._malloc(instruction, operands)
        if name.endswith(("__rust_alloc", "__rust_alloc_zeroed")) and len(operands) == 2:
            return self._malloc(instruction, operands[:1])
        if name == "free" or re.search("__rust_(dealloc|no_alloc_shim)", name):
            # Memory lasts as long as anything points into it.
            return None
        stem = name.removeprefix("llvm.").partition(".")[0]
        if stem in ("memset", "memcpy", "memmove") and len(operands) > 2:
            target = self.writable(operands[0])
            # SROA may leave one of those that cleared an alloca, which is no loop of the user's.
            hidden = stem == "memset" and stem not in self.module.lines[instruction.line - 1]
            source = self.number(operands[1]) if stem == "memset" else self.pointer(operands[1])
            self.fill(stem, target, source, cast(self.number(operands[2]), I64), hidden)
            return target
        if name.startswith("llvm.threadlocal.address"):
            return self.value(operands[0])
        if re.fullmatch(r"llvm\.um(in|ax)\.i64", name):
            match [*map(self.value, operands)]:
                case Pointer() as p, Pointer() as q if p.array is q.array:  # where a walking pointer ends
                    return Pointer(p.array, op(stem[1:], p.offset, q.offset))
        numeric = all(each.type.kind != "ptr" for each in operands)
        args = [self.number(each) for each in operands] if numeric else []
        return intrinsics.call(name, args, operands[0].type if operands else type, type, self.code)

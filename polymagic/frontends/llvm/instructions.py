"""Translates LLVM's instructions, apart from those that branch."""

from __future__ import annotations

import abc
import re
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from polymagic.errors import Span
from polymagic.frontends.common import signless, views
from polymagic.frontends.common.views import Pointer
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.llvm import arithmetic, intrinsics
from polymagic.frontends.llvm.memory import Knowledge, Memory, Revised, Statics
from polymagic.frontends.llvm.module import Function, Instruction, Module, plain
from polymagic.frontends.llvm.passes import OPAQUE
from polymagic.frontends.llvm.syntax import NO_VECTORS, IrType, Operand, Tokens
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, cast, const, fold, op, select
from polymagic.ir.traverse import mentioned, substitute, walk
from polymagic.ir.types import F64, I32, I64

Value = ir.Expr | Pointer
_IGNORED = (
    "llvm.lifetime", "llvm.dbg", "llvm.assume", "llvm.experimental.noalias", "llvm.invariant",
    "llvm.prefetch", "llvm.stacksave", "llvm.stackrestore", "llvm.donothing", "llvm.sideeffect", OPAQUE,
)  # fmt: skip
_PREDICATE = "[suo]?(eq|ne|lt|le|gt|ge)|ord|uno|true|false"
_LARGEST_GLOBAL = 4 << 30
_LARGEST_EXTENT = 24
_NOWHERE = ("null", "undef", "poison")
# The offset of a pointer that leads nowhere, so that an access through it is out of bounds.
_FAR_AWAY = -(1 << 60)


@dataclass
class Joined:
    """A value that several paths set. `array` is what a pointer points into, or its own view if it roams."""

    key: Hashable
    var: ir.Var
    is_pointer: bool
    array: ir.Array | None = None


@dataclass
class Frame:
    """One function, as inlined at the end of one `path` of calls."""

    function: Function
    path: tuple[Instruction, ...]
    values: dict[str, Value] = field(default_factory=dict)
    definitions: dict[str, Instruction] = field(default_factory=dict)


class Instructions(Memory, abc.ABC):
    """The part of the LLVM translator that reads the instructions within a block.

    `externals` are arrays that no caller can supply, and `early` declares the allocas of a fixed size that
    are in no loop.

    A `renewed` array gets new memory in each iteration of a loop, while a phi may still hold the old.
    `compared` has the arguments whose addresses are compared with another array's, and where.
    """

    def __init__(self, module: Module, knowledge: Knowledge, statics: Statics) -> None:
        super().__init__(knowledge)
        self.module, self.statics = module, statics
        self.frames: list[Frame] = []
        self.globals: dict[str, ir.Array] = {}
        self.externals: dict[Hashable, ir.Array] = {}
        self.early: list[ir.Stmt] = []
        self.read_only: set[ir.Array] = set()
        self.renewed: set[ir.Array] = set()
        self.depth = 0
        # How deep in loops each alloca was declared, until its first lifetime begins.
        self._unbegun: dict[ir.Array, int] = {}
        self._formulas: dict[ir.Var, ir.Expr] = {}
        self.compared: dict[ir.Array, Span] = {}

    @abc.abstractmethod
    def inline(self, function: Function, args: list[Value], call: Instruction) -> Value | None: ...

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def value(self, operand: Operand) -> Value:
        word = operand.word
        if word in self.frame.values:
            return self.frame.values[word]
        if word.startswith("@"):
            return Pointer(self._global(word))
        if operand.over:
            return self._element(operand.over, operand.parts)
        if word in ("addrspacecast", "bitcast") and operand.type.kind == "ptr":
            return self.value(operand.parts[0])
        type = None if operand.type.kind == "ptr" else operand.type.scalar
        if type is None or (number := operand.number) is None:
            raise Refusal(
                f"`{word}` is not supported here: a pointer must lead into an argument, a global or an alloca"
            )
        return const(number, type)

    def number(self, operand: Operand) -> ir.Expr:
        if isinstance(value := self.value(operand), Pointer):
            raise Refusal(
                "an address cannot be used as a number, but for the distance to another in the same array"
            )
        return value

    def pointer(self, operand: Operand) -> Pointer:
        if not isinstance(value := self.value(operand), Pointer):
            raise Refusal("a number cannot be used as an address")
        return value

    def _global(self, name: str) -> ir.Array:
        if name not in self.module.globals:
            raise Refusal("pointers to functions are not supported")
        if name not in self.globals:
            tokens = self.module.tokens(self.module.globals[name])
            flags = tokens.flags()
            if flags & {"external", "extern_weak", "alias", "ifunc"}:
                array = self.externals[name] = self.array(name, plain(name), None)
            else:
                start = tokens.operand()
                if start.type.size > _LARGEST_GLOBAL:
                    raise Refusal(
                        f"`{name}` is past the limit of 4 GB for a global", "Pass it as an argument."
                    )
                array = self.array(name, plain(name), const(start.type.size))
                if name not in self.statics.data:
                    data, self.statics.data[name] = start.data(), np.zeros(start.type.size, np.uint8)
                    self.statics.data[name][: len(data)] = np.frombuffer(data, np.uint8)
                self.read_only |= {array} if "constant" in flags else set()
            self.globals[name] = array
        return self.globals[name]

    def _element(self, type: IrType, operands: tuple[Operand, ...]) -> Pointer:
        pointer, fixed = self.pointer(operands[0]), 0
        for depth, operand in enumerate(operands[1:]):
            index = cast(signless.signed(self.number(operand)), I64)
            if depth and type.kind == "struct":
                fixed, type = fixed + type.offsets[int(operand.word)], type.members[int(operand.word)]
                continue
            type = type.members[0] if depth else type
            if isinstance(index, ir.Const):
                fixed += int(index.value) * type.size
            else:
                pointer = self.advanced(pointer, index, type.size)
        return self.advanced(pointer, const(fixed), 1)

    def define(self, instruction: Instruction, value: Value) -> None:
        """Give a value a variable, so that it is computed here and once."""
        expr = value.offset if isinstance(value, Pointer) else value
        if not isinstance(expr, ir.Const):
            self.code.append(
                ir.Assign(var := ir.Var(self.module.spelling(instruction), expr.type), expr, self.span)
            )
            if instruction.opcode in ("zext", "sext", "trunc", "add", "sub", "mul", "shl"):
                self._formulas[var] = expr
            value = replace(value, offset=var) if isinstance(value, Pointer) else var
        self.frame.values[instruction.result] = value
        self.frame.definitions[instruction.result] = instruction

    def joined(self, key: Hashable, name: str, type: IrType) -> Joined:
        return Joined(
            (self.frame.path, key),
            ir.Var(name, I64 if type.kind == "ptr" else type.scalar),
            type.kind == "ptr",
        )

    def put(self, place: Joined, operand: Operand) -> None:
        if not place.is_pointer:
            self.code.append(ir.Assign(place.var, self.number(operand), self.span))
        elif operand.word in _NOWHERE:
            self.code.append(ir.Assign(place.var, const(_FAR_AWAY), self.span))
        else:
            self._point(place, self.pointer(operand))

    def _point(self, place: Joined, value: Pointer) -> None:
        if place.key in self.knowledge.roaming:
            if place.array is None:
                place.array = views.roaming(place.var.name, value.array.type)
                self.keys[place.array] = set(self.keys[value.array])
            self.share_type(place.array, value.array)
            if place.array.type != value.array.type:
                raise Refusal(f"this may point to {place.array.type} or to {value.array.type}")
            self.keys[place.array] |= self.keys[value.array]
            self.code += views.rebind(place.array, value.array)
        elif place.array not in (None, value.array) or value.array in self.renewed:
            self.knowledge.roaming.add(place.key)
            raise Revised
        else:
            place.array = value.array
        self.code.append(ir.Assign(place.var, value.offset, self.span))

    def get(self, place: Joined) -> Value:
        if not place.is_pointer:
            return place.var
        if place.array is None:
            raise Refusal("this pointer leads into no array")
        if place.key not in self.knowledge.roaming:
            return Pointer(place.array, place.var)
        # A view of its own, since the place may be set again while this value is in use.
        copy = Joined(place.key, ir.Var(place.var.name, I64), True)
        self._point(copy, Pointer(place.array, place.var))
        assert copy.array
        return Pointer(copy.array, copy.var)

    def instruction(self, instruction: Instruction) -> None:
        tokens = self.module.tokens(instruction.text)
        flags = tokens.flags() if instruction.opcode != "call" else set()
        if "atomic" in flags or instruction.opcode in ("atomicrmw", "cmpxchg", "fence"):
            raise Refusal("atomic operations are not supported", "Write the loop as sequential code.")
        if (value := self._result(instruction, tokens, flags)) is not None and instruction.result:
            self.define(instruction, value)

    def _result(self, instruction: Instruction, tokens: Tokens, flags: set[str]) -> Value | None:
        match opcode := instruction.opcode:
            case _ if opcode in arithmetic.BINARY:
                first = tokens.operand()
                return self._binary(opcode, flags, first, tokens.operand(first.type))
            case "icmp" | "fcmp":
                first = tokens.operand()
                predicate = next(word for word in flags if re.fullmatch(_PREDICATE, word))
                return self._compare(predicate, first, tokens.operand(first.type))
            case "fneg":
                return op("neg", self.number(tokens.operand()))
            case "freeze":
                return self.value(tokens.operand())
            case "select":
                return self._select(
                    instruction, self.number(tokens.operand()), tokens.operand(), tokens.operand()
                )
            case "getelementptr":
                over, _, operands = tokens.type(), tokens.take(), []
                while tokens.next:
                    operands.append(tokens.operand())
                return self._element(over, tuple(operands))
            case "load":
                type, _, pointer = tokens.type(), tokens.take(), self.pointer(tokens.operand())
                if type.kind == "ptr":
                    return self._loaded_pointer(instruction, pointer)
                value = self.load(pointer, type.scalar, size=type.stored)
                return signless.wrapped(value, type.number) if type.kind == "int" else value
            case "store":
                self._store(tokens.operand(), tokens.operand())
                return None
            case "alloca":
                return self._alloca(instruction, tokens)
            case "call":
                return self._call(instruction, tokens)
            case _ if opcode in (*arithmetic.CASTS, "addrspacecast", "ptrtoint", "inttoptr"):
                source, _, target = tokens.operand(), tokens.take(), tokens.type()
                if "ptr" not in (source.type.kind, target.kind):
                    return arithmetic.convert(opcode, flags, self.number(source), source.type, target)
                if opcode == "ptrtoint" and source.word == "null":  # SROA makes this of a fresh pointer
                    return const(0, target.scalar)
                spaces = source.type.number, target.number
                if opcode == "addrspacecast" and not self.module.spaces.may_alias(*spaces):
                    raise Refusal(
                        "the {} and {} address spaces have no memory in common".format(
                            *map(self.module.spaces.name, spaces)
                        )
                    )
                if opcode == "ptrtoint" and target.number != 64:
                    raise Refusal("an address cannot be narrowed")
                return self.pointer(source)
        hint = NO_VECTORS if re.search("element|vector", opcode) else ""
        raise Refusal(f"`{opcode}` is not supported", hint)

    def _binary(self, opcode: str, flags: set[str], first: Operand, second: Operand) -> Value:
        a, b = self.value(first), self.value(second)
        if isinstance(a, Pointer) and isinstance(b, Pointer) and opcode == "sub" and a.array is b.array:
            return op("mul", op("sub", a.offset, b.offset), a.array.type.size)
        if isinstance(a, Pointer) and not isinstance(b, Pointer) and opcode in ("add", "sub"):
            return self.advanced(a, b, 1 if opcode == "add" else -1)
        if opcode == "ashr" and (narrowed := self._sign_extension(first, second)):
            return narrowed
        return arithmetic.binary(
            opcode, flags, self.number(first), self.number(second), first.type, self.span
        )

    def _sign_extension(self, shifted: Operand, count: Operand) -> ir.Expr | None:
        """Recognise a sign extension by shifts: `(x << 32) >> 30` is four times the signed low half of x."""
        inner = self.frame.definitions.get(shifted.word)
        if not (
            inner and inner.opcode == "shl" and shifted.type.number == 64 and inner.text.endswith(", 32")
        ):
            return None
        if not (isinstance(amount := count.number, int) and 0 <= amount <= 32):
            return None
        tokens = self.module.tokens(inner.text)
        tokens.flags()
        return op("mul", cast(cast(self.number(tokens.operand()), I32), I64), 1 << 32 - amount)

    def _compare(self, predicate: str, first: Operand, second: Operand) -> ir.Expr:
        if second.word == "null" and predicate in ("eq", "ne") and self.pointer(first).offset == ZERO:
            return op(predicate, const(1), 0)
        a, b = self.value(first), self.value(second)
        if isinstance(a, Pointer) and isinstance(b, Pointer):
            if a.array is not b.array:
                return signless.compare("o" + predicate[-2:], self._address(a), self._address(b), 64)
            return signless.compare(predicate.replace("u", "s"), a.offset, b.offset, 64)
        return signless.compare(predicate, self.number(first), self.number(second), first.type.number)

    def _address(self, pointer: Pointer) -> ir.Expr:
        """A pointer's address as a float, for the optimiser's tests of overlap.

        A float holds it exactly, and keeps it out of the model.
        """
        array = pointer.array
        if array.shape[0] not in self.extents:
            raise Refusal(
                "pointers into different arrays can be compared only if both are arguments", NO_VECTORS
            )
        self.compared[array] = self.span
        self.early.append(
            ir.Assign(start := ir.Var(f"{array.name}_address", F64), cast(ir.Address(array, I64), F64))
        )
        return op("add", start, cast(op("mul", pointer.offset, array.type.size), F64))

    def _select(self, instruction: Instruction, cond: ir.Expr, *sides: Operand) -> Value:
        if sides[0].type.kind != "ptr":
            return select(cond, *map(self.number, sides))
        if all(side.word not in _NOWHERE for side in sides):
            a, b = map(self.pointer, sides)
            if a.array is b.array:
                return Pointer(a.array, select(cond, a.offset, b.offset))
        place, blocks = self.joined(instruction, self.module.spelling(instruction), sides[0].type), []
        for side in sides:
            with self.apart() as code:
                self.put(place, side)
            blocks.append(tuple(code))
        self.code.append(ir.If(cond, *blocks))
        return self.get(place)

    def _loaded_pointer(self, instruction: Instruction, holder: Pointer) -> Pointer:
        """Give a pointer that is loaded from memory an external array, which is enough to plan with."""
        if not isinstance(holder.offset, ir.Const):
            raise Refusal("arrays of pointers, such as `double **`, are not supported", "Use one flat array.")
        key = (*self.keys[holder.array], holder.offset.value * holder.array.type.size)
        if key not in self.externals:
            self.externals[key] = self.array(key, self.module.spelling(instruction), None)
        return Pointer(self.externals[key])

    def _writable(self, operand: Operand) -> Pointer:
        pointer = self.pointer(operand)
        if self.module.spaces.name(operand.type.number) == "constant":
            raise Refusal(
                f"address space {operand.type.number} is this target's constant space, which is read-only"
            )
        if pointer.array in self.read_only:
            raise Refusal(f"`{pointer.array.name}` is a constant, and cannot be written")
        return pointer

    def _store(self, value: Operand, address: Operand) -> None:
        if value.type.kind == "ptr":
            raise Refusal("storing a pointer is not supported")
        number = self.number(value)
        if value.type.kind == "int" and value.type.number not in (1, number.type.bits):
            number = cast(signless.unsigned(number, value.type.number), I64)
        self.store(self._writable(address), number, size=value.type.stored)

    def _extent(self, operand: Operand) -> ir.Expr:
        """A size in terms of what it was computed from, which a loop around it may well leave alone."""
        size = cast(self.number(operand), I64)
        while len(list(walk(size))) < _LARGEST_EXTENT and not mentioned(size).isdisjoint(self._formulas):
            size = substitute(size, self._formulas)
        return size

    def _alloca(self, instruction: Instruction, tokens: Tokens) -> Pointer:
        size: ir.Expr = const(tokens.type().size)
        if tokens.accept(",") and tokens.next not in ("align", "addrspace"):
            size = op("mul", self._extent(tokens.operand()), size)
        array = self.array((self.frame.path, instruction), self.module.spelling(instruction), size)
        # One in a loop, or in a helper that a loop calls, is new each time, so each iteration has its own.
        late = instruction not in next(iter(self.frame.function.blocks.values())).instructions
        early = late and isinstance(size, ir.Const) and not self.depth
        (self.early if early else self.code).append(ir.Declare(array, self.span))
        self.renewed |= {array} if late and not early and self.depth else set()
        self._unbegun[array] = self.depth
        return Pointer(array)

    def _begin_lifetime(self, operand: Operand) -> Value | None:
        """Zero an alloca again when its lifetime starts, unless it was only just declared."""
        if operand.word not in _NOWHERE:
            array = self.pointer(operand).array
            if self.depth > self._unbegun.pop(array, -1):
                size = op("mul", array.shape[0], array.type.size)
                self.fill("memset", Pointer(array), ZERO, size, hidden=True)
        return None

    def _malloc(self, instruction: Instruction, factors: list[Operand]) -> Pointer:
        size = fold("mul", map(self._extent, factors))
        array = self.array((self.frame.path, instruction), self.module.spelling(instruction), size)
        self.code.append(ir.Declare(array, self.span))
        self.renewed |= {array} if self.depth else set()
        return Pointer(array)

    def _call(self, instruction: Instruction, tokens: Tokens) -> Value | None:
        tokens.flags()
        type = tokens.type()
        if tokens.next == "(":  # the whole type of a function with variable arguments
            tokens.skip()
        callee, _, operands = tokens.take(), tokens.take(), []
        name = plain(callee)
        if callee == "asm":
            raise Refusal("inline assembly is not supported")
        if not callee.startswith("@"):
            raise Refusal("pointers to functions are not supported")
        begins = name.startswith("llvm.lifetime.start")
        if name.startswith(_IGNORED) and not begins:
            return None
        while tokens.next != ")":
            operands.append(tokens.operand())
        if begins:
            return self._begin_lifetime(operands[-1])
        if callee in self.module.functions:
            return self.inline(
                self.module.functions[callee], [self.value(each) for each in operands], instruction
            )
        if (name, len(operands)) in (("malloc", 1), ("calloc", 2)):
            return self._malloc(instruction, operands)
        if name == "free":  # memory lasts as long as anything points into it
            return None
        stem = name.removeprefix("llvm.").partition(".")[0]
        if stem in ("memset", "memcpy", "memmove") and len(operands) > 2:
            target = self._writable(operands[0])
            # SROA may leave one of those that cleared an alloca, which is no loop of the user's.
            hidden = stem == "memset" and stem not in self.module.lines[instruction.line - 1]
            self.fill(stem, target, self.value(operands[1]), cast(self.number(operands[2]), I64), hidden)
            return target
        if name.startswith("llvm.threadlocal.address"):
            return self.value(operands[0])
        numeric = all(each.type.kind != "ptr" for each in operands)
        args = [self.number(each) for each in operands] if numeric else []
        return intrinsics.call(name, args, operands[0].type if operands else type, type, self.code)

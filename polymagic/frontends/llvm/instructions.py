"""Translates LLVM's instructions, apart from those that branch or call, on scalars."""

from __future__ import annotations

import abc
import re
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from polymagic.frontends.common import signless, views
from polymagic.frontends.common.views import Pointer
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.llvm import arithmetic, wide
from polymagic.frontends.llvm.addresses import NOT_A_NUMBER, Addresses, Distance, Value
from polymagic.frontends.llvm.memory import Knowledge, Revised, Statics
from polymagic.frontends.llvm.module import Function, Instruction, Module, plain
from polymagic.frontends.llvm.syntax import IrType, Operand, Tokens
from polymagic.frontends.llvm.wide import Wide
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, cast, const, named, op, select
from polymagic.ir.traverse import walk
from polymagic.ir.types import BOOL, I32, I64

_PREDICATE = "[suo]?(eq|ne|lt|le|gt|ge)|ord|uno|true|false"
_LARGEST_GLOBAL = 4 << 30
_LARGEST_TEST = 120
_MOVES = ("extractelement", "insertelement", "shufflevector", "extractvalue", "insertvalue")
# Rust gives an empty vector a small constant for its address.
NOWHERE = ("null", "undef", "poison", "inttoptr")
# The offset of a pointer that leads nowhere, so that an access through it is out of bounds.
_NULL, _DANGLING = const(-(1 << 60)), const(-(1 << 59))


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


class Instructions(Addresses, abc.ABC):
    """The part of the LLVM translator that reads the instructions within a block.

    `externals` are arrays that no caller can supply. A `renewed` array gets new memory in each iteration of
    a loop, while a phi may still hold the old. `formulas` has what some integers were computed from.
    """

    def __init__(self, module: Module, knowledge: Knowledge, statics: Statics) -> None:
        super().__init__(knowledge)
        self.module, self.statics = module, statics
        self.frames: list[Frame] = []
        self.globals: dict[str, ir.Array] = {}
        self.externals: dict[Hashable, ir.Array] = {}
        self.read_only: set[ir.Array] = set()
        self.renewed: set[ir.Array] = set()
        self.depth = 0
        # How deep in loops each alloca was declared, until its first lifetime begins.
        self.unbegun: dict[ir.Array, int] = {}
        self.formulas: dict[ir.Var, ir.Expr] = {}

    @abc.abstractmethod
    def alloca(self, instruction: Instruction, tokens: Tokens) -> Pointer: ...

    @abc.abstractmethod
    def call(self, instruction: Instruction) -> Value | None: ...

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
        if wide.is_wide(operand.type) and operand.number is not None:
            return wide.constant(int(operand.number))
        type = None if operand.type.kind == "ptr" else operand.type.scalar
        if type is None or (number := operand.number) is None:
            raise Refusal(
                f"`{word}` is not supported here: a pointer must lead into an argument, a global or an alloca"
            )
        return const(number, type)

    def value_or_nowhere(self, operand: Operand) -> Value:
        """The value of an operand that may be a null pointer."""
        if operand.type.kind == "ptr" and operand.word in NOWHERE:
            return _DANGLING if operand.word == "inttoptr" else _NULL
        return self.value(operand)

    def number(self, operand: Operand) -> ir.Expr:
        if isinstance(value := self.value(operand), Wide):
            raise Refusal(f"this is not supported for `i{operand.type.number}`")
        if not isinstance(value, ir.Expr):
            raise Refusal(NOT_A_NUMBER)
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
        if type.kind == "struct" and pointer.offset == ZERO:
            self.note_struct(pointer.array, type)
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
        if isinstance(value, Pointer):
            value = replace(value, offset=self._saved(instruction, value.offset))
        elif isinstance(value, Distance):
            value = replace(value, bytes=self._saved(instruction, value.bytes))
        elif isinstance(value, Wide):
            value = Wide(self._saved(instruction, value.low), self._saved(instruction, value.high))
        elif not _tests_overlap(value):
            value = self._saved(instruction, value)
        self.frame.values[instruction.name] = value
        self.frame.definitions[instruction.name] = instruction

    def _saved(self, instruction: Instruction, expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Const) or (isinstance(expr, ir.Var) and instruction.opcode in _MOVES):
            return expr
        var = ir.Var(self.module.spelling(instruction), expr.type)
        self.code.append(ir.Assign(var, expr, self.span))
        if instruction.opcode in ("zext", "sext", "trunc", "add", "sub", "mul", "shl"):
            self.formulas[var] = expr
        return var

    def operands_of(self, word: str, opcode: str) -> tuple[set[str], Operand, Operand] | None:
        """The flags and the two operands of the instruction that defined a value, if it has this opcode."""
        if not (inner := self.frame.definitions.get(word)) or inner.opcode != opcode:
            return None
        tokens = self.module.tokens(inner.text)
        flags, first = tokens.flags(), tokens.operand()
        return flags, inner.own(first), inner.own(tokens.operand(first.type))

    def joined(self, key: Hashable, name: str, type: IrType) -> Joined:
        key = self.frame.path, key
        is_pointer = type.kind == "ptr" or key in self.knowledge.addresses
        return Joined(key, ir.Var(name, I64 if is_pointer else type.scalar), is_pointer)

    def put(self, place: Joined, operand: Operand) -> None:
        if not place.is_pointer:
            if isinstance(self.value(operand), Pointer):
                self.knowledge.addresses.add(place.key)
                raise Revised
            self.code.append(ir.Assign(place.var, self.number(operand), self.span))
        elif operand.type.kind == "int" and operand.number is not None:
            self.code.append(ir.Assign(place.var, _DANGLING if operand.number else _NULL, self.span))
        elif isinstance(nowhere := self.value_or_nowhere(operand), ir.Const) and operand.type.kind == "ptr":
            self.code.append(ir.Assign(place.var, nowhere, self.span))
        else:
            self._point(place, self.pointer(operand))

    def _point(self, place: Joined, value: Pointer) -> None:
        if place.key in self.knowledge.roaming:
            if place.array is None:
                place.array = views.roaming(place.var.name, value.array.type)
                self.views.add(place.array)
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
        own = instruction.own
        match opcode := instruction.opcode:
            case _ if opcode in arithmetic.BINARY:
                first = tokens.operand()
                return self._binary(opcode, flags, own(first), own(tokens.operand(first.type)))
            case "icmp" | "fcmp":
                first = tokens.operand()
                predicate = next(word for word in flags if re.fullmatch(_PREDICATE, word))
                return self._compare(predicate, own(first), own(tokens.operand(first.type)))
            case "fneg":
                return op("neg", self.number(own(tokens.operand())))
            case "freeze":
                return self.value_or_nowhere(own(tokens.operand()))
            case "select":
                cond, *sides = map(own, tokens.operands())
                return self._select(instruction, self.number(cond), *sides)
            case "getelementptr":
                over, _ = tokens.type(), tokens.take()
                return self._element(over, tuple(map(own, tokens.operands())))
            case "load":
                type, _ = tokens.type(), tokens.take()
                return self.read(instruction, type, self.pointer(tokens.operand()))
            case "store":
                self.write(tokens.operand(), self.writable(tokens.operand()))
                return None
            case "alloca":
                return self.alloca(instruction, tokens)
            case "call":
                return self.call(instruction)
            case _ if opcode in (*arithmetic.CASTS, "addrspacecast", "ptrtoint", "inttoptr"):
                source, _, target = own(tokens.operand()), tokens.take(), instruction.own_type(tokens.type())
                if wide.is_wide(source.type) or wide.is_wide(target):
                    whole = self.value(source)
                    return wide.convert(
                        opcode, whole if isinstance(whole, Wide) else self.number(source), source.type, target
                    )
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
        raise Refusal(f"`{opcode}` is not supported")

    def _binary(self, opcode: str, flags: set[str], first: Operand, second: Operand) -> Value:
        a, b = self.value(first), self.value(second)
        if isinstance(a, Wide) and isinstance(b, Wide):
            return wide.binary(opcode, a, b, first.type.number, lambda part: named("part", part, self.code))
        if not (isinstance(a, ir.Expr) and isinstance(b, ir.Expr)):
            return self.moved("sub", b, a) if (opcode, b) == ("xor", const(-1)) else self.moved(opcode, a, b)
        if opcode == "and" and (arrays := self._below(first)) and arrays[::-1] == self._below(second):
            return self.unless_apart(*arrays, op("and", a, b))
        if opcode == "ashr" and (narrowed := self._sign_extension(first, second)):
            return narrowed
        return arithmetic.binary(opcode, flags, a, b, first.type, self.span)

    def _below(self, test: Operand) -> tuple[ir.Array, ir.Array] | None:
        """The arrays of two pointers, if a value tests that the first is below the second."""
        found = self.operands_of(test.word, "icmp")
        if not found or found[0].isdisjoint(("ult", "ugt")) or found[1].type.kind != "ptr":
            return None
        low, high = (self.pointer(each).array for each in found[1:])
        return None if low is high else (low, high) if "ult" in found[0] else (high, low)

    def _sign_extension(self, shifted: Operand, count: Operand) -> ir.Expr | None:
        """Recognise a sign extension by shifts: `(x << 32) >> 30` is four times the signed low half of x."""
        inner = self.operands_of(shifted.word, "shl")
        if not (inner and shifted.type.number == 64 and inner[2].number == 32):
            return None
        if not (isinstance(amount := count.number, int) and 0 <= amount <= 32):
            return None
        return op("mul", cast(cast(self.number(inner[1]), I32), I64), 1 << 32 - amount)

    def _compare(self, predicate: str, first: Operand, second: Operand) -> ir.Expr:
        if second.word == "null" and predicate in ("eq", "ne"):
            found = self.value_or_nowhere(first)
            return op(predicate, found if isinstance(found, ir.Const) else self.pointer(first).offset, _NULL)
        a, b = self.value(first), self.value(second)
        if isinstance(a, ir.Expr) and isinstance(b, ir.Expr):
            return signless.compare(predicate, a, b, first.type.number)
        if isinstance(a, Wide) and isinstance(b, Wide):
            return wide.compare(predicate, a, b, first.type.number)
        return self.compare_addresses(predicate, a, b)

    def _select(self, instruction: Instruction, cond: ir.Expr, *sides: Operand) -> Value:
        if wide.is_wide(sides[0].type):
            x, y = map(self.value, sides)
            assert isinstance(x, Wide) and isinstance(y, Wide)
            return Wide(select(cond, x.low, y.low), select(cond, x.high, y.high))
        if sides[0].type.kind != "ptr":
            return select(cond, *map(self.number, sides))
        if all(side.word not in NOWHERE for side in sides):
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

    def read(self, instruction: Instruction, type: IrType, pointer: Pointer) -> Value:
        if type.kind == "ptr":
            return self._loaded_pointer(instruction, pointer)
        value = self.load(pointer, type.scalar, size=type.stored)
        return signless.wrapped(value, type.number) if type.kind == "int" else value

    def _loaded_pointer(self, instruction: Instruction, holder: Pointer) -> Pointer:
        """Give a pointer that is loaded from memory an external array, which is enough to plan with."""
        if not isinstance(holder.offset, ir.Const):
            raise Refusal("arrays of pointers, such as `double **`, are not supported", "Use one flat array.")
        key = (*self.keys[holder.array], holder.offset.value * holder.array.type.size)
        if key not in self.externals:
            self.externals[key] = self.array(key, self.module.spelling(instruction), None)
        return Pointer(self.externals[key])

    def writable(self, operand: Operand) -> Pointer:
        pointer = self.pointer(operand)
        if self.module.spaces.name(operand.type.number) == "constant":
            raise Refusal(
                f"address space {operand.type.number} is this target's constant space, which is read-only"
            )
        if pointer.array in self.read_only:
            raise Refusal(f"`{pointer.array.name}` is a constant, and cannot be written")
        return pointer

    def write(self, value: Operand, pointer: Pointer) -> None:
        if value.type.kind == "ptr":
            raise Refusal("storing a pointer is not supported")
        number = self.number(value)
        if value.type.kind == "int" and value.type.number not in (1, number.type.bits):
            number = cast(signless.unsigned(number, value.type.number), I64)
        self.store(pointer, number, size=value.type.stored)


def _tests_overlap(expr: ir.Expr) -> bool:
    """Whether it is a test that the model may assume to pass, and so should find where it is used."""
    if expr.type != BOOL or len(nodes := list(walk(expr))) > _LARGEST_TEST:
        return False
    return any(isinstance(node, ir.Op) and node.name == "usually" for node in nodes)

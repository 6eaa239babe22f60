"""Vectors, and structs and arrays that are values, as one scalar for each of their leaves."""

from __future__ import annotations

import abc
import functools
from collections.abc import Sequence

from polymagic.frontends.common import signless
from polymagic.frontends.common.views import Pointer
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.llvm import arithmetic, intrinsics
from polymagic.frontends.llvm.addresses import Value
from polymagic.frontends.llvm.calls import Calls, Signature
from polymagic.frontends.llvm.module import Instruction
from polymagic.frontends.llvm.syntax import IrType, Operand, Tokens
from polymagic.ir import nodes as ir
from polymagic.ir.operations import cast, const, fold, op, select
from polymagic.ir.types import U64

_OF_LANES = (*arithmetic.BINARY, *arithmetic.CASTS, "icmp", "fcmp", "fneg", "ptrtoint", "inttoptr")
_REDUCTIONS = {"fmax": "maxnum", "fmin": "minnum", "fmaximum": "maximum", "fminimum": "minimum"}


class Aggregates(Calls, abc.ABC):
    """The part of the LLVM translator that takes instructions on vectors and structs apart."""

    def instruction(self, instruction: Instruction) -> None:
        if (values := self._leaves(instruction)) is None:
            return super().instruction(instruction)
        for leaf, value in enumerate(values):
            self.define(instruction.leaf(leaf), value)

    def _by_lane(self, instruction: Instruction, count: int) -> Sequence[Value]:
        """Translate an instruction once for each lane, which defines all of its result."""
        for lane in range(count):
            super().instruction(instruction.leaf(lane))
        return ()

    def _only(self, instruction: Instruction, type: IrType, values: Sequence[Value]) -> Sequence[Value]:
        """The leaves of a result that may be a scalar, which is then defined here."""
        if type.is_compound:
            return values
        self.define(instruction, values[0])
        return ()

    def _leaves(self, instruction: Instruction) -> Sequence[Value] | None:
        """The leaves of the result that are yet to be defined, or None for an instruction on scalars."""
        opcode, tokens = instruction.opcode, self.module.tokens(instruction.text)
        if "atomic" in tokens.flags() or not tokens.next:
            return None
        match opcode:
            case "call":
                call = self.signature(instruction)
                return self._compound_call(instruction, call) if call else None
            case "load" if (type := tokens.type()).is_compound:
                tokens.take()
                return [self.read(instruction, *each) for each in self._spread(type, tokens.operand())]
            case "store" if (value := tokens.operand()).type.is_compound:
                places = self._spread(value.type, address := tokens.operand())
                self.writable(address)
                for leaf, (_, place) in zip(value.leaves, places, strict=True):
                    self.write(leaf, place)
                return ()
            case "extractelement" | "insertelement" | "shufflevector":
                return self._shuffle(instruction, tokens.operands())
            case "extractvalue" | "insertvalue":
                return self._member(instruction, tokens)
            case "getelementptr":
                tokens.type(), tokens.take()
                lanes = [each.type.number for each in tokens.operands() if each.type.kind == "vector"]
                return self._by_lane(instruction, lanes[0]) if lanes else None
            case "select" | "freeze" if (type := tokens.operands()[-1].type).is_compound:
                return self._by_lane(instruction, len(type.leaves))
            case "bitcast":
                source, _, target = tokens.operand(), tokens.take(), tokens.type()
                if len(source.leaves) != len(target.leaves) or source.type.is_compound != target.is_compound:
                    return self._only(instruction, target, self._repacked(source, target))
                return self._by_lane(instruction, target.number) if target.is_compound else None
            case _ if opcode in _OF_LANES and (type := tokens.type()).is_compound:
                return self._by_lane(instruction, len(type.leaves))
        return None

    def _spread(self, type: IrType, address: Operand) -> list[tuple[IrType, Pointer]]:
        """The type and the place in memory of each leaf."""
        if type.kind == "vector" and (lane := type.members[0]).bits != 8 * lane.size:
            raise Refusal(f"a vector of `i{lane.number}` in memory is not supported")
        start = self.pointer(address)
        for _, leaf in type.leaves:
            self.expect(start, leaf)
        return [(leaf, self.advanced(start, const(offset), 1)) for offset, leaf in type.leaves]

    def _values(self, operand: Operand) -> list[Value]:
        return [self.value_or_nowhere(leaf) for leaf in operand.leaves]

    def _shuffle(self, instruction: Instruction, operands: Sequence[Operand]) -> Sequence[Value]:
        lanes, last = self._values(operands[0]), operands[-1]
        if instruction.opcode == "shufflevector":
            lanes += self._values(operands[1])
            return [lanes[int(each.number or 0)] for each in last.leaves]
        index = cast(signless.unsigned(self.number(last), last.type.number), U64)
        if instruction.opcode == "insertelement":
            new = self.value(operands[1])
            return [_chosen(op("eq", index, k), new, old) for k, old in enumerate(lanes)]
        found = self.value_or_nowhere(Operand(operands[0].type.members[0], "poison"))
        for k, lane in enumerate(lanes):
            found = _chosen(op("eq", index, k), lane, found)
        self.define(instruction, found)
        return ()

    def _member(self, instruction: Instruction, tokens: Tokens) -> Sequence[Value]:
        whole = tokens.operand()
        new = tokens.operand() if instruction.opcode == "insertvalue" else None
        type, first = whole.type, 0
        while tokens.next:
            index, _ = int(tokens.take()), tokens.accept(",")
            first += sum(len(each.leaves) for each in type.parts[:index])
            type = type.parts[index]
        leaves, end = self._values(whole), first + len(type.leaves)
        if new:
            return [*leaves[:first], *self._values(new), *leaves[end:]]
        return self._only(instruction, type, leaves[first:end])

    def _repacked(self, source: Operand, target: IrType) -> list[ir.Expr]:
        """The lanes of a `bitcast` that changes their number. The first has the lowest bits."""
        old, new = source.leaves[0].type, target.leaves[0][1]
        words = []
        for leaf in source.leaves:
            number = self.number(leaf)
            number = signless.reinterpreted(number, signless.holder(old.bits))
            words.append(cast(signless.unsigned(number, old.bits), U64))
        lanes = []
        for low in range(0, len(words) * old.bits, new.bits):
            parts = (
                op("shl", word, shift) if shift >= 0 else op("shr", word, -shift)
                for k, word in enumerate(words)
                if -old.bits < (shift := k * old.bits - low) < new.bits
            )
            lanes.append(signless.reinterpreted(signless.wrapped(fold("or", parts), new.bits), new.scalar))
        return lanes

    def _compound_call(self, instruction: Instruction, call: Signature) -> Sequence[Value] | None:
        name, type, operands = call.name, call.type, call.operands
        if call.callee in self.module.functions:
            results = self.inline(self.module.functions[call.callee], operands, instruction)
            return self._only(instruction, type, results) if results else ()
        if not any(each.is_compound for each in (type, *(operand.type for operand in operands))):
            return None
        match name.split("."):
            case "llvm", "vector", "reduce", kind, *_:
                terms = [self.number(leaf) for operand in operands for leaf in operand.leaves]
                combine = functools.partial(self._combined, kind, type)
                return self._only(instruction, type, [functools.reduce(combine, terms)])
            case "llvm", "masked", "load" | "store" | "gather" | "scatter" as kind, *_:
                return self._masked(instruction, kind, operands)
            case "llvm", "stepvector", *_:
                return [const(k, lane.scalar) for k, (_, lane) in enumerate(type.leaves)]
            case "llvm", "vector", "reverse", *_:
                return self._values(operands[0])[::-1]
            case "llvm", kind, "with", "overflow", *_:
                pairs = zip(operands[0].leaves, operands[1].leaves, strict=True)
                found = [
                    intrinsics.with_overflow(kind, self.number(a), self.number(b), a.type.number, self.code)
                    for a, b in pairs
                ]
                return [*(value for value, _ in found), *(flag for _, flag in found)]
            case "llvm", "sincos", *_:
                return [op(f, self.number(leaf)) for f in ("sin", "cos") for leaf in operands[0].leaves]
            case "llvm", stem, *_ if type.kind == "vector" and stem not in ("vector", "masked", "x86"):
                return self._by_lane(instruction, type.number)
        raise intrinsics.unknown(name)

    def _combined(self, kind: str, type: IrType, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        if kind in arithmetic.BINARY:
            value = arithmetic.binary(kind, set(), a, b, type, self.span)
        else:
            value = intrinsics.call(f"llvm.{_REDUCTIONS.get(kind, kind)}", (a, b), type, type, self.code)
        self.code.append(ir.Assign(total := ir.Var("reduced", value.type), value, self.span))
        return total

    def _masked(self, instruction: Instruction, kind: str, operands: Sequence[Operand]) -> Sequence[Value]:
        """A load or a store of only those lanes whose mask is set."""
        loads = kind in ("load", "gather")
        (address, *_, mask, data) = operands if loads else (*operands[1:], operands[0])
        if kind in ("load", "store"):
            places = [place for _, place in self._spread(data.type, address)]
        else:
            places = [self.pointer(leaf) for leaf in address.leaves]
        results = []
        for place, flag, leaf in zip(places, mask.leaves, data.leaves, strict=True):
            if loads:
                loaded = self.read(instruction, leaf.type, place)
                results.append(_chosen(self.number(flag), loaded, self.number(leaf)))
                continue
            self.writable(address.leaves[0])
            with self.apart() as store:
                self.write(leaf, place)
            self.code.append(ir.If(self.number(flag), tuple(store)))
        return results


def _chosen(cond: ir.Expr, then: Value, orelse: Value) -> Value:
    if isinstance(cond, ir.Const):
        return then if cond.value else orelse
    if not (isinstance(then, ir.Expr) and isinstance(orelse, ir.Expr)):
        raise Refusal("a lane of pointers cannot be chosen at run time")
    return select(cond, then, orelse)

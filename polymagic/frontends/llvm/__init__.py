"""The front end for LLVM IR, with typed or opaque pointers."""

from __future__ import annotations

import functools
import re

from polymagic.errors import SourceError, Span
from polymagic.frontends.common.kernels import open_kernel
from polymagic.frontends.common.views import Pointer
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.entry import Cell, Entry
from polymagic.frontends.llvm.addresses import NOT_A_NUMBER, Distance, Value
from polymagic.frontends.llvm.control import Control
from polymagic.frontends.llvm.kernels import Kernel, is_kernel
from polymagic.frontends.llvm.memory import Knowledge, Revised, Statics
from polymagic.frontends.llvm.module import Function, Module, plain
from polymagic.frontends.llvm.rerolling import rerolled
from polymagic.frontends.llvm.syntax import NAME, Operand
from polymagic.ir import nodes as ir
from polymagic.ir import verifier
from polymagic.ir.lifetimes import with_lasting_memory
from polymagic.ir.operations import ZERO, const, op
from polymagic.ir.types import I64

# The layout of a larger one is not compared with the argument's.
_LARGEST_STRUCT = 1 << 12


def read(text: str) -> Cell:
    module, statics = Module(text), Statics()
    if not module.functions:
        raise SourceError("there is no function with a body here", Span(1), text)
    called = {
        callee
        for name, function in module.functions.items()
        for block in function.blocks.values()
        for instruction in block.instructions
        for callee in re.findall(rf"(@{NAME})\(", instruction.text)
        if name not in (callee, "@main")
    }
    entries = {
        plain(name): Entry(
            plain(name),
            tuple(map(_name, _parameters(module, function))),
            functools.partial(_translate, module, function, statics),
            helper=name in called or name == "@main",
            is_kernel=is_kernel(function),
        )
        for name, function in module.functions.items()
    }
    return Cell(text, entries, statics.memory)


def _parameters(module: Module, function: Function) -> list[Operand]:
    """What a caller passes: a vector or a struct is one argument for each of its scalars."""
    try:
        return [leaf for each in module.parameters(function) for leaf in each.leaves]
    except Refusal as refused:
        raise SourceError(refused.cause, module.span(function.line), module.text, refused.hint) from None


def _name(parameter: Operand) -> str:
    name = plain(parameter.word.replace("#", "_"))
    return f"arg{name}" if name[:1].isdigit() else name


def _translate(module: Module, function: Function, statics: Statics) -> ir.Function:
    knowledge, make = Knowledge(), Kernel if is_kernel(function) else Control
    while True:
        try:
            with (attempt := make(module, knowledge, statics)).at(function.line):
                return _function(attempt, function)
        except Revised:
            continue
        except RecursionError:
            raise SourceError(
                f"`{function.name}` is nested too deeply", module.span(function.line), module.text
            ) from None


def _outcome(returned: Value, code: list[ir.Stmt]) -> tuple[tuple[ir.Var, ...], ir.Outcome]:
    """The results and the outcome for a returned value.

    A pointer gives the rest of the array it points into.
    """
    if isinstance(returned, Distance):
        raise Refusal(NOT_A_NUMBER)
    if not isinstance(returned, Pointer):
        assert isinstance(returned, ir.Var)
        return (returned,), ir.NumberResult((returned,))
    array, offset = returned.array, returned.offset
    room = op("sub", array.shape[0], offset)
    inside = op("and", op("le", ZERO, offset), op("le", ZERO, room))
    code.append(ir.Check(inside, IndexError, f"the returned pointer is outside `{array.name}`"))
    start = op("add", ir.Address(array, I64), op("mul", offset, array.type.size))
    address, count, stride = results = tuple(ir.Var("result", I64) for _ in range(3))
    code += map(ir.Assign, results, (start, room, const(1)))
    return results, ir.ArrayResult(array.type, False, address, (count,), (stride,))


def _parameter(translation: Control, storage: ir.Storage) -> ir.Parameter:
    if isinstance(storage, ir.Var):
        return ir.Parameter(storage, signless=True)
    struct, untyped = translation.structs.get(storage), not translation.is_typed(storage)
    record = struct.dtype if struct and struct.size <= _LARGEST_STRUCT else None
    return ir.Parameter(storage, flat=True, signless=True, untyped=untyped, record=record)


def _function(translation: Control, function: Function) -> ir.Function:
    args: list[Value] = []
    inputs: list[ir.Storage] = []
    for each in _parameters(translation.module, function):
        if each.type.kind == "ptr":
            inputs.append(array := translation.array(each.word, _name(each), None))
            args.append(Pointer(array))
        else:
            inputs.append(var := ir.Var(_name(each), each.type.scalar))
            args.append(var)
    returned = translation.body(function, args, ())
    for array, span in translation.compared.items():
        if not translation.is_typed(array):  # NumPy gives an empty slice no useful address
            cause = f"`{array.name}` only marks a place in another array, which is not supported"
            raise SourceError(cause, span, translation.module.text, "Pass a length instead.")
    parts = [_outcome(each, translation.code) for each in returned]
    results, outcomes = tuple(var for own, _ in parts for var in own), tuple(each for _, each in parts)
    outcome = outcomes if len(outcomes) > 1 else outcomes[0] if outcomes else ir.FixedResult()
    kept = {each.array for each in returned if isinstance(each, Pointer)}
    statics = {
        a: translation.statics.data[name]
        for name, a in translation.globals.items()
        if name not in translation.externals
    }
    for array, data in statics.items():
        translation.statics.memory[array] = data[: len(data) - len(data) % array.type.size].view(
            array.type.dtype
        )
    module, body = translation.module, tuple(translation.code)
    if not isinstance(translation, Kernel):
        body = rerolled(body, results, lambda a, b: module.never_alias(a.span, b.span))
    translated = ir.Function(
        plain(function.name),
        tuple(_parameter(translation, each) for each in inputs),
        tuple(translation.extents),
        tuple(statics),
        with_lasting_memory((*translation.early, *body), kept),
        results,
        outcome,
        externals=tuple(translation.externals.values()),
    )
    if isinstance(translation, Kernel):
        translated = open_kernel(translated, translation.shared.values(), module.text, translation.volatile)
    return verifier.after("the LLVM front end", translated)

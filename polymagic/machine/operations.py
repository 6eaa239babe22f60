"""Counts the operations in a piece of IR. Every estimate of work starts from this one count."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from polymagic.ir import nodes as ir
from polymagic.ir.operations import LIBRARY_MATH
from polymagic.ir.traverse import Code, blocks, mentioned, operands, walk

# A library function counts as this many operations, and a division keeps its unit for this many cycles.
_LIBRARY_CALL, _DIVISION = 20, 6
# Cycles until the result of a floating-point operation is ready: a usual one, and a division or a call.
_LATENCY, _LONG_LATENCY = 3, 13
_FLOPS = {"fma": 2} | dict.fromkeys(("add", "sub", "mul", "div", "sqrt", "min", "max", *LIBRARY_MATH), 1)


@dataclass
class Count:
    """What one pass through some code does, taking each loop once and both sides of each branch.

    `arithmetic` is on values, and `addressing` is in subscripts and conversions. Of all operations, so many
    give `floats`, which take `latency` cycles one after another. The operations that a rate in
    FLOP/s credits are counted by their type, with a library function as one and a fused multiply-add as two.
    """

    arithmetic: int = 0
    addressing: int = 0
    accesses: int = 0
    floats: int = 0
    latency: int = 0
    single_flops: int = 0
    double_flops: int = 0

    @property
    def instructions(self) -> int:
        return self.arithmetic + self.addressing + self.accesses


def count(code: Code) -> Count:
    found = Count()
    stack = [(node, False) for node in (code if isinstance(code, tuple) else (code,))]
    while stack:
        node, in_subscript = stack.pop()
        if isinstance(node, ir.Load | ir.Store):
            found.accesses += 1
            stack += ((index, True) for index in node.index)
            if isinstance(node, ir.Store):
                stack.append((node.value, False))
            continue
        if isinstance(node, ir.Op):
            _add(found, node, in_subscript)
        stack += ((each, in_subscript) for each in operands(node))
        stack += ((stmt, False) for block in blocks(node) for stmt in block)
    return found


def cycles(code: Code, moving: Set[ir.Storage]) -> int:
    """Roughly the cycles that scalar code spends on floats that depend on what is `moving` or set in it."""
    moving = {*moving, *(node.var for node in walk(code) if isinstance(node, ir.Assign))}
    found = {node for node in walk(code) if isinstance(node, ir.Op) and node.type.is_float}
    return sum(
        _LIBRARY_CALL if each.name in LIBRARY_MATH else _DIVISION if each.name in ("div", "sqrt") else 1
        for each in found
        if not mentioned(each).isdisjoint(moving)
    )


def _add(found: Count, operation: ir.Op, in_subscript: bool) -> None:
    is_call = operation.name in LIBRARY_MATH
    weight = _LIBRARY_CALL if is_call else 1
    if in_subscript or operation.name == "cast":
        found.addressing += weight
    else:
        found.arithmetic += weight
    if operation.type.is_float:
        found.floats += 1
        found.latency += _LONG_LATENCY if is_call or operation.name in ("div", "sqrt") else _LATENCY
        if operation.type.bits == 64:
            found.double_flops += _FLOPS.get(operation.name, 0)
        else:
            found.single_flops += _FLOPS.get(operation.name, 0)

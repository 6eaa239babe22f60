"""Passes that make a kernel fit to read and keep what it computes. The lowering writes for LLVM, which would
do this work itself: it unrolls a thread's iterations, and repeats every subscript and every test."""

from __future__ import annotations

from dataclasses import replace

from polymagic.codegen.c.readable.dimensions import delinearised
from polymagic.codegen.c.readable.facts import Facts, facts_of
from polymagic.codegen.c.readable.naming import with_named_indices
from polymagic.codegen.c.readable.registers import RegisterArrays, reading_in_place
from polymagic.codegen.c.readable.rerolling import rerolled
from polymagic.codegen.c.readable.simplification import Simplifier
from polymagic.ir import nodes as ir
from polymagic.ir.liveness import kernel_arguments
from polymagic.ir.traverse import rewrite


def readable(launch: ir.Launch) -> ir.Launch:
    """The same kernel, with its unrolled code as loops, simple tests, and names for its indices."""
    arguments = set(kernel_arguments(launch))
    body = rewrite(launch.body, lambda node: node.body if isinstance(node, ir.Packed) else node)
    registers = RegisterArrays(reading_in_place(body, launch.shared), arguments)
    body = registers.where_indexed(rerolled(registers.body, arguments))
    simplifier = Simplifier(facts_of(launch.block))
    body, arrays = delinearised(simplifier.simplified(body), launch.shared, simplifier.accesses)
    body = Simplifier(Facts()).simplified(with_named_indices(simplifier.truncating(body), launch.block))
    return replace(launch, body=body, shared=tuple(arrays.get(each, each) for each in launch.shared))

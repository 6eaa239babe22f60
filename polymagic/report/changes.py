"""What each stage does to the IR, as the difference between its text before and after."""

from __future__ import annotations

import difflib
import itertools

from polymagic.codegen import targets
from polymagic.codegen.abi import Tables
from polymagic.codegen.llvm import backend, user_passes
from polymagic.codegen.llvm.host import lower_host
from polymagic.compiled.pipeline import Machine, Pipeline
from polymagic.ir import nodes as ir
from polymagic.ir.printer import printed
from polymagic.ir.traverse import contains

_OF_LOOP_IR = "modelling", "mapping"


def makers(pipeline: Pipeline) -> list[str]:
    """The stages that change the IR, in order. Hand-written kernels are neither modelled nor mapped."""
    own = (user_passes.title(pipeline.passes, k).replace("`", "") for k in range(len(pipeline.passes)))
    return [*(() if contains(pipeline.function.body, ir.Launch) else _OF_LOOP_IR), *own, "optimisation"]


def differences(pipeline: Pipeline, kind: Machine, arch: str | None, wanted: list[str]) -> dict[str, str]:
    """The unified difference that each of some stages makes, for one kind of machine."""
    pairs, later = (
        dict[str, tuple[str, str]](),
        [name for name in makers(pipeline) if name not in _OF_LOOP_IR],
    )
    if any(name in wanted for name in _OF_LOOP_IR):
        functions = pipeline.function, pipeline.mapped("serial").function, pipeline.mapped(kind).function
        pairs |= zip(_OF_LOOP_IR, itertools.pairwise(map(printed, functions)), strict=True)
    if any(name in wanted for name in later):
        pairs |= zip(later, itertools.pairwise(_in_llvm(pipeline, kind, arch)), strict=True)
    return {name: _difference(name, *pairs[name]) for name in wanted}


def _in_llvm(pipeline: Pipeline, kind: Machine, arch: str | None) -> list[str]:
    """The kernels or the CPU's code as it is generated, after each of the user's passes, and optimised."""
    if kind == "gpu":
        target = targets.gpu(arch or targets.DEFAULT_ARCH)
        generated = pipeline.kernel_code().shown().generated(target)
    else:
        target, f = targets.host(), pipeline.mapped(kind).function
        generated = lower_host(f.body, f.inputs, f.results, target, pipeline.fast_math, Tables())
    found = user_passes.texts(pipeline.passes, generated, target)
    if kind != "gpu":  # whose effort is rationed
        return [*found, pipeline.host_llvm(kind)]
    return [*found, str(backend.optimize(backend.parse(found[-1], target), target))]


def _difference(name: str, before: str, after: str) -> str:
    lines = difflib.unified_diff(
        before.splitlines(), after.splitlines(), f"before {name}", f"after {name}", lineterm=""
    )
    return "\n".join(lines) or f"# {name} changes nothing"

"""Recognises the names of Numba's `cuda` by their spelling, so that a kernel needs no Numba installed."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from polymagic.frontends.python.definitions import Definition, dotted

_ONLY_IN_KERNELS = ("threadIdx", "blockIdx", "grid")


def within_cuda(path: tuple[str, ...] | None) -> tuple[str, ...]:
    """What follows `cuda.` or `numba.cuda.` in a dotted name, which for any other is nothing."""
    path = path[1:] if path and path[0] in ("numba", "nb") else path
    return path[1:] if path and path[0] == "cuda" else ()


def jit_of(decorators: Sequence[ast.expr]) -> ast.Call | None:
    """The `@cuda.jit` among a function's decorators, as a call."""
    calls = (each if isinstance(each, ast.Call) else ast.Call(each, [], []) for each in decorators)
    return next((call for call in calls if within_cuda(dotted(call.func)) == ("jit",)), None)


def is_kernel(definition: Definition) -> bool:
    """Whether a function is decorated as a kernel, or if not whether it asks where its thread is."""
    if jit := jit_of(definition.decorators):
        return not any(each.arg == "device" and getattr(each.value, "value", True) for each in jit.keywords)
    return any(name in _ONLY_IN_KERNELS for path in definition.paths for name in within_cuda(path)[:1])

"""The Python benchmarks give CPython's bits, and so do the versions that they are timed against."""

from dataclasses import replace

import pytest

import polymagic
from benchmarks import trials
from benchmarks.python.suite import KERNELS, define
from tests.oracle import is_parallel


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_kernel_equals_cpython(kernel):
    arguments = kernel.arguments("small")
    expected = trials.run(define(kernel.source), arguments)
    compiled = polymagic.compile(kernel.source, strict=True)
    for target in ("cpu", "sim"):
        program = compiled.using(target=target)
        assert trials.difference(kernel, trials.run(program, arguments), expected) is None
        assert program.last_run.fallback is None
    if "prange" in kernel.source:
        assert is_parallel(program.last_run)
    if kernel.twin:
        twin = polymagic.compile(kernel.twin, target="serial")
        assert trials.difference(kernel, trials.run(twin, arguments), expected) is None
    if kernel.numpy:
        assert (
            trials.difference(replace(kernel, inexact=True), trials.run(kernel.numpy, arguments), expected)
            is None
        )

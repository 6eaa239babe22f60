"""Whole outputs of each stage, for a few programs.

`pytest tests/test_golden.py --refresh` writes them anew.
"""

import re
from pathlib import Path

import pytest

import polymagic
from benchmarks.suite import KERNELS
from polymagic.codegen import targets
from polymagic.ir.printer import printed
from polymagic.machine.processor import Processor

FOLDER = Path(__file__).parent / "golden"
WALK = (FOLDER.parents[1] / "docs" / "walkthrough.md").read_text(encoding="utf-8")
SOURCES = {kernel.name: kernel.source for kernel in KERNELS} | {
    "matmul": re.search(r"(?s)%%polyacc\n(.*?)```", WALK)[1],
    "saxpy": "void saxpy(int n, float a, float x[n], float y[n]) {\n"
    "  for (int i = 0; i < n; i++) y[i] += a * x[i];\n}",
}
SCHEDULES = [("steps", "cpu"), ("schedule", "cpu"), ("steps", "sm_90"), ("schedule", "sm_90")]
STAGES = {
    "matmul": [("ir", None), ("model", None), ("dependences", None), *SCHEDULES, ("host", None)],
    "saxpy": [("ir", None), *SCHEDULES, ("ir", "cpu"), ("cuda", None)],
    "jacobi-2d": SCHEDULES,
    "seidel-2d": SCHEDULES,
    "floyd-warshall": SCHEDULES,
}


def text_of(program, stage, arch):
    if stage != "ir":
        return program.code(stage, arch=arch)
    pipeline, _ = program.inspect((), {})
    return printed(pipeline.mapped(arch).function if arch else pipeline.function)


@pytest.mark.parametrize("name", STAGES)
def test_the_stages_are_as_recorded(name, request, monkeypatch):
    monkeypatch.setattr(targets, "processor", lambda: Processor(vector_bytes=32))
    program, path = polymagic.compile(SOURCES[name]), FOLDER / f"{name}.txt"
    found = "\n".join(
        f"=== {stage}{f' for {arch}' if arch else ''}\n{text_of(program, stage, arch).rstrip()}\n"
        for stage, arch in STAGES[name]
    )
    if request.config.getoption("--refresh"):
        path.write_text(found, encoding="utf-8")
    assert found == path.read_text(encoding="utf-8")


def test_the_walk_through_quotes_real_output():
    recorded = (FOLDER / "matmul.txt").read_text(encoding="utf-8")
    quoted = re.findall(r"(?s)```text\n(.*?)```", WALK)
    assert quoted and [block for block in quoted if block not in recorded] == []

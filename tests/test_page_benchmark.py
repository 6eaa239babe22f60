"""The parts of `python -m benchmarks` that write the performance page, at small sizes."""

import re
import shutil
from dataclasses import replace

import pytest

from benchmarks import cpu, page, tuning
from benchmarks.parts import run
from benchmarks.peers import GCC


@pytest.fixture
def docs(tmp_path):
    shutil.copy(page.DOCS / "performance.md", tmp_path)
    return tmp_path


def outside_c(text):
    return re.sub(r"(?s)<!-- generated: c -->.*?<!-- end -->", "", text)


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
def test_a_part_rewrites_only_its_region_and_can_be_drawn_again_from_its_samples(docs):
    before, part = (
        (docs / "performance.md").read_text(),
        replace(cpu.part([GCC], 1, "small"), kernels=["trisolv"]),
    )
    assert run(part, part.kernels, docs)
    after = (docs / "performance.md").read_text()
    assert after != before and outside_c(after) == outside_c(before)
    assert re.search(r"\| trisolv +\| +[\d.]+ \| +[\d.]+ \| +[\d.]+x", after)
    assert (docs / "results/c/figure-1.png").exists()
    part.publish(part.saved(docs), docs)
    assert (docs / "performance.md").read_text() == after


def test_the_saved_tuning_is_small_and_gives_the_page_as_it_stands(docs):
    before, part = (docs / "performance.md").read_text(), tuning.part()
    (docs / "results/tuning").mkdir(parents=True)
    part.publish(part.saved(page.DOCS), docs)
    assert (docs / "performance.md").read_text() == before
    assert all(file.stat().st_size < 30_000 for file in (page.DOCS / "results/tuning").glob("*.json"))


def test_a_failure_leaves_the_page_alone(docs, capsys):
    before = (docs / "performance.md").read_text()
    assert not run(cpu.part([], 1, "small"), ["no such kernel"], docs)
    assert (docs / "performance.md").read_text() == before and "FAILED" in capsys.readouterr().out

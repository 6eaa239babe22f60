"""The notebooks as they are stored, and Binder's pins. CI executes the notebooks in its replay of Binder."""

import re
import tomllib
from pathlib import Path

import nbformat
import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
FILES = sorted((ROOT / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_stored_notebook_reads_well_without_a_kernel(file):
    book, text = nbformat.read(file, as_version=4), file.read_text(encoding="utf-8")
    nbformat.validate(book)
    code = [cell for cell in book.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1)), "run: make course"
    shown = [output.data for cell in code for output in cell.outputs if "data" in output]
    assert any("image/png" in data for data in shown)
    assert all(
        "image/png" in data for data in shown if re.match("<(Figure|Drawing|Axes)", data["text/plain"])
    )
    assert "vnd.jupyter.widget" not in text and "site-packages" not in text and len(text) < 500_000
    assert "## Exercises" in text


def test_every_notebook_starts_with_the_cell_that_is_tried_on_colabs_packages():
    books = [nbformat.read(file, as_version=4) for file in FILES]
    firsts = [next(cell.source for cell in book.cells if cell.cell_type == "code") for book in books]
    assert '"polymagic[colab] @ git+{REPOSITORY}"' in firsts[0]
    assert {first.replace("[colab,mlir]", "[colab]") for first in firsts} == {firsts[0]}


def pins(file):
    lines = (ROOT / file).read_text().splitlines()
    found = [Requirement(line) for line in lines if not line.startswith("#")]
    return {each.name: str(each.specifier).removeprefix("==") for each in found}


def test_binder_pins_every_dependency_at_the_version_that_is_tested():
    binder, tested = pins("binder/requirements.txt"), pins("requirements-dev.txt")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"] + project["optional-dependencies"]["mlir"]):
        assert binder[needed.name] in needed.specifier
    assert all(binder[name] == tested[name] for name in binder.keys() & tested.keys())


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_the_code_in_an_exercise_uses_only_names_that_its_notebook_has(file):
    cells = nbformat.read(file, as_version=4).cells
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    questions = re.sub(r'"[^"\n]*"', "", prose.partition("## Exercises")[2].partition("<details>")[0])
    used = re.findall(r"`(\w+)\.(?!json)\w", questions)
    assert [name for name in used if not re.search(rf"(?<![.\w]){name}\b", code)] == []


def test_the_tour_and_the_readme_open_with_one_numpy_cell_and_its_plot():
    code = [cell for cell in nbformat.read(FILES[0], as_version=4).cells if cell.cell_type == "code"]
    colab, _, numpy_cell, plot = code[:4]
    assert colab.metadata.jupyter.source_hidden and "image/png" in plot.outputs[0].data
    opening = (ROOT / "README.md").read_text(encoding="utf-8").partition("\n## ")[0]
    assert numpy_cell.source in opening and ".png)" in opening

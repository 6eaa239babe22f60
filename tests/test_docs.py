"""The manual's examples run, and its links and the course's lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What an example may take for granted.
GIVEN = '''
import dataclasses, numpy as np, polymagic
%load_ext polymagic
source = """void matmul(int n, double A[n][n], double B[n][n], double C[n][n]) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++) C[i][j] += A[i][k] * B[k][j];
}"""
program = polymagic.compile(source)
A, B, C = np.ones((3, 40, 40))
args = 40, A, B, C
'''
RUNNER = """
import sys
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}), colors="nocolor")
for cell in sys.stdin.read().split("\\0"):
    if not shell.run_cell(cell).success:
        sys.exit(cell)
"""


def examples(page):
    """A block of another language is an example if it is a whole cell."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    for kind, text in blocks:
        if kind == "pycon":
            yield "\n".join(re.findall(r"^(?:>>>|\.\.\.) (.*)", text, re.MULTILINE))
        elif kind == "python" or (kind in ("c", "llvm", "mlir") and text.startswith("%%polyacc")):
            yield text


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    cells = "\0".join([GIVEN, *examples(page)])
    done = subprocess.run(
        [sys.executable, "-c", RUNNER], input=cells, cwd=tmp_path, capture_output=True, text=True
    )
    assert not done.returncode, done.stdout[-2000:] + done.stderr[-2000:]


def markdown(page):
    if page.suffix == ".md":
        return page.read_text(encoding="utf-8")
    return "\n".join(cell.source for cell in nbformat.read(page, 4).cells if cell.cell_type == "markdown")


def test_every_link_has_its_page_and_its_heading():
    broken = []
    for page in [*PAGES, *(ROOT / "notebooks").glob("*.ipynb")]:
        prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", markdown(page))
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / name if name else page
            text = markdown(target) if anchor and target.exists() else ""
            headings = [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-")
                for each in re.findall(r"(?m)^#+ (.*)", text)
            ]
            if not target.exists() or (anchor and anchor not in headings):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken

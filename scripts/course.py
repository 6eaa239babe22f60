"""Execute the course's notebooks: on one core to check them, or on every core to store their outputs."""

from __future__ import annotations

import argparse
import base64
import io
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient
from PIL import Image

FOLDER = Path(__file__).parents[1] / "notebooks"
MOST_SECONDS, MOST_BYTES = 120, 2 * 10**9
# A widget needs its kernel, and GitHub shows neither it nor a listing's LaTeX.
_KEPT = ("text/plain", "text/html", "text/markdown", "image/png", "image/svg+xml")
_PEAK = """import resource as _r
print(sum(_r.getrusage(who).ru_maxrss for who in (_r.RUSAGE_SELF, _r.RUSAGE_CHILDREN)))"""
_METADATA = {
    "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
    "language_info": {"name": "python"},
}


def execute(book: Any) -> tuple[float, int]:
    """Fill in the outputs, in a scratch folder, and give the seconds and the peak memory."""
    book.cells.append(nbformat.v4.new_code_cell(_PEAK))
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        NotebookClient(book, timeout=600, record_timing=False, coalesce_streams=True).execute(cwd=scratch)
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, int(book.cells.pop().outputs[0].text) * unit


def for_storage(book: Any) -> str:
    """With static, small pictures. A warning is refused, since its text has a path of this machine."""
    book.metadata = nbformat.from_dict(_METADATA)
    for output in (output for cell in book.cells for output in cell.get("outputs", ())):
        if output.get("name") == "stderr":
            raise SystemExit(f"a cell wrote to stderr: {output.text}")
        if "data" in output:
            output.data = {kind: _small(kind, value) for kind, value in output.data.items() if kind in _KEPT}
    return f"{nbformat.writes(book)}\n"


def _small(kind: str, value: str) -> str:
    if kind == "text/plain":
        return re.sub(r" at 0x[0-9a-f]+", "", value)
    if kind != "image/png":
        return value
    picture = Image.open(io.BytesIO(base64.b64decode(value))).convert("RGB")
    picture.quantize(dither=Image.Dither.NONE).save(png := io.BytesIO(), "png", optimize=True)
    return base64.b64encode(png.getvalue()).decode()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(FOLDER.glob("*.ipynb")))
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--store", action="store_true", help="write the outputs back")
    mode.add_argument("--limits", action="store_true", help="fail past 2 minutes or 2 GB for a notebook")
    settings = parser.parse_args()
    if not settings.store:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    failed = False
    for file in settings.files:
        book = nbformat.read(file, as_version=4)
        seconds, peak = execute(book)
        if settings.store:
            file.write_text(for_storage(book), encoding="utf-8")
        over = settings.limits and (seconds > MOST_SECONDS or peak > MOST_BYTES)
        remark = "  past the limit" if over else ""
        print(f"{file.name:<40} {seconds:5.1f} s {peak / 1e6:6.0f} MB{remark}", flush=True)
        failed |= over
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

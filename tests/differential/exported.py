"""Random nests as CUDA C: each is exported, and the file checks itself on the mock of CUDA."""

import random
import tempfile
from pathlib import Path

from tests.report.on_mock import on_the_mock

from . import ordered, scheduled, tiled


def check(seed):
    """Raise `AssertionError` unless the file gives the source's bits. Return whether it uses shared memory."""
    rng = random.Random(seed)
    source = (writer := [tiled, tiled, ordered, scheduled][seed % 4].Writer(rng)).function()
    sizes = [rng.choice([33, 140] if writer.deepest < 4 else [20, 37]), rng.choice([7, 70, 131]), 37, 3]
    with tempfile.TemporaryDirectory() as folder:
        program, path = writer.compiled(source), Path(folder, "f.cu")
        program.export(path, *tiled.arguments(seed, tiled.DTYPES[writer.type], sizes, False))
        ran = on_the_mock(path)
        assert ran.returncode == 0, f"seed {seed}, at sizes {sizes}: {ran}\n\n{source}// {program.schedule}"
        return "__shared__" in path.read_text()

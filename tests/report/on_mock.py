"""Builds an exported file against the mock of CUDA, and runs it."""

import re
import subprocess
from pathlib import Path

# A subscript past its own dimension, or a signed overflow, ends the program.
FLAGS = "-std=c++17 -ffp-contract=off -fsanitize=bounds,signed-integer-overflow -fsanitize-undefined-trap-on-error"


def on_the_mock(path):
    text = re.sub(r"(\S+)<<<(.*)>>>\((.*)\);", r"mock::launch(\2, std::bind(\1, \3));", path.read_text())
    command = ["g++", *FLAGS.split(), "-I", Path(__file__).with_name("mock"), "-x", "c++", "-"]
    built = subprocess.run([*command, "-o", path.with_suffix("")], input=text, text=True, capture_output=True)
    assert built.returncode == 0, built.stderr
    return run(path)


def run(path):
    return subprocess.run(
        [path.with_suffix("")], cwd=path.parent, text=True, capture_output=True, timeout=120
    )

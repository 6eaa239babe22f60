"""The command line: its grammar, and how it reports errors. Each command is a module with a `run`."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from polymagic import __version__
from polymagic.errors import USERS_ERRORS
from polymagic.options import STAGES, TARGETS


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("polymagic", description="A polyhedral compiler for notebooks.")
    parser.add_argument("--version", action="version", version=f"polymagic {__version__}")
    command = parser.add_subparsers(dest="command", required=True).add_parser
    command("doctor", help="say what this machine has, and how to get what it lacks")

    add = command("compile", help="print a file's plan or a stage, without running it").add_argument
    add("file", type=Path, metavar="FILE", help="C, CUDA C, Python, LLVM IR or MLIR")
    add("--show", action="append", choices=STAGES, metavar="STAGE", help=f"one of {', '.join(STAGES)}")
    add("--lang", help="c, cuda, python, llvm or mlir, if it is not to be guessed")
    add("--function", metavar="NAME", help="which function, if several could be meant")
    add("--args", default="", help='arguments as in a Python call, such as "A=np.zeros((9, 9)), steps=3"')
    add("--launch", help='for a hand-written kernel, what stands in its brackets, such as "4, (16, 16)"')
    add("--arch", help="such as sm_90, gfx942 or cpu")
    add("--target", choices=TARGETS, default="auto", help="whose schedule and LLVM IR to show")
    add("--device", metavar="NAME", help="a part of the name of the OpenCL device to plan for")
    add("--schedule", help='steps such as "tile(i=32, j=32)"')
    add("--fast-math", action="store_true", help="allow fused and reordered arithmetic")
    add("--strict", action="store_true", help="refuse Python that cannot be compiled")
    add("-D", dest="defines", action="append", default=[], metavar="NAME=VALUE", help="define a macro")

    install = command("install-kernel", help="offer this environment's kernel to any Jupyter of this user")
    add = install.add_argument
    add("--name", default="polymagic", help="the kernel's name, to tell environments apart")
    add("--prefix", help="install it only for the Jupyter in this other environment")
    return parser


def main(words: Sequence[str] | None = None) -> int:
    settings = _parser().parse_args(words)
    try:
        importlib.import_module(f"{__name__}.{settings.command.replace('-', '_')}").run(settings)
    except BrokenPipeError:  # as under `head`
        return 1
    except (*USERS_ERRORS, OSError) as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return 1
    return 0

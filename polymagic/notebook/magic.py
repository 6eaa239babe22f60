"""The `%%polyacc` magic: its line of options, and its defaults under `%config`."""

from __future__ import annotations

import argparse
import itertools
import keyword
import math
import re
import shlex
from typing import Any, NoReturn

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class, no_var_expand
from traitlets import Bool, Enum, Int, Unicode

from polymagic.options import STAGES, TARGETS

# A set or a map. A block of C would end in a semicolon or a brace.
_ISL = re.compile(r"\s*(\[[\w\s,]*\]\s*->\s*)?\{\s*\w*\[[^{}]*[^;{}\s]\s*\}\s*")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage()}")


def _identifier(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise argparse.ArgumentTypeError(f"{name!r} is not a Python name")
    return name


def line_parser() -> _Parser:
    parser = _Parser("%%polyacc", add_help=False, allow_abbrev=False)
    add = parser.add_argument
    add("lang", nargs="?", help="the language, if it is not to be guessed")
    add("--target", choices=TARGETS, help="where to run")
    add("--device", metavar="NAME", help="a part of the name of the OpenCL device")
    add("--fast-math", action=argparse.BooleanOptionalAction, help="allow fused and reordered arithmetic")
    add("--strict", action=argparse.BooleanOptionalAction, help="refuse Python that cannot be compiled")
    add("--schedule", metavar="STEPS", help="order the loops and shape the kernels yourself")
    add("-D", dest="defines", action="append", default=[], metavar="NAME=VALUE", help="define a macro")
    add("--threads", type=int, metavar="N", help="threads for the cpu target")
    add(
        "--show",
        action="append",
        default=[],
        choices=STAGES,
        metavar="STAGE",
        help=f"print one of {', '.join(STAGES)}",
    )
    add("--time", action="store_true", help="time each target on copies of the arrays, and plot that")
    add("--tune", action="store_true", help="search for the fastest schedule, at the first call")
    add("--budget", type=float, default=60.0, metavar="SECONDS", help="how long --tune searches (60)")
    add("--quiet", action=argparse.BooleanOptionalAction, help="leave out the summary and the picture")
    add("--name", type=_identifier, help="keep the Program under this name")
    add("--no-run", action="store_true", help="do not run bare loops")
    return parser


@magics_class
class PolyaccMagics(Magics):
    target = Enum(TARGETS, "auto", help="Where cells run.").tag(config=True)
    device = Unicode(None, allow_none=True, help="A part of the name of the OpenCL device.").tag(config=True)
    fast_math = Bool(False, help="Allow fused and reordered floating-point arithmetic.").tag(config=True)
    strict = Bool(False, help="Refuse Python that cannot be compiled.").tag(config=True)
    threads = Int(None, allow_none=True, help="Threads for the cpu target; None for all cores.").tag(
        config=True
    )
    quiet = Bool(False, help="Leave out the summary and the picture.").tag(config=True)

    @no_var_expand
    @cell_magic
    def polyacc(self, line: str, cell: str) -> None:
        """Compile C, CUDA C, Python, LLVM IR or MLIR. Functions become callable, and bare loops run.

        A cell of isl's notation is drawn, with the loops that scan it.
        """
        parser = line_parser()
        parser.set_defaults(
            target=self.target,
            device=self.device,
            fast_math=self.fast_math,
            strict=self.strict,
            threads=self.threads,
            quiet=self.quiet,
        )
        try:
            words = shlex.split(line, comments=True)
        except ValueError as error:
            parser.error(str(error))
        if {"-h", "--help"} & set(words):
            return print(parser.format_help())
        for option, steps in itertools.pairwise(words):
            cut_short = steps.count("(") > steps.count(")") or steps.endswith(";")
            if option == "--schedule" and cut_short and steps in line.split():
                parser.error("a schedule with spaces in it needs quotes around it")
        settings = parser.parse_args(words)
        if not 0 < settings.budget < math.inf:
            raise UsageError(f"--budget must be a number of seconds above zero, not {settings.budget:g}")
        if settings.tune and settings.target in ("sim", "serial"):
            raise UsageError(f"the target {settings.target} cannot be tuned; use cpu, cuda, opencl or auto")

        from polymagic.notebook.cell import run_cell
        from polymagic.notebook.isl_cell import run_isl_cell

        shell: Any = self.shell
        is_isl = settings.lang == "isl" or (settings.lang is None and _ISL.fullmatch(cell))
        (run_isl_cell if is_isl else run_cell)(cell, settings, shell.user_ns)


PolyaccMagics.polyacc.__doc__ = f"{PolyaccMagics.polyacc.__doc__}\n\n{line_parser().format_help()}"

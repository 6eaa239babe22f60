"""Time polymagic, and write the tables and figures of docs/performance.md."""

import argparse
import dataclasses
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from polymagic.options import DEVICE_TARGETS
from polymagic.runtime import cache

from . import gpu
from .suite import KERNELS

_PARTS = {
    "c": "the C kernels beside gcc, clang and Polly",
    "applications": "kernels in the shapes of applications, beside the same",
    "python": "the Python kernels beside Numba and NumPy",
    "matmul": "a product with fast_math beside NumPy's BLAS",
    "growth": "time and memory at ten times the work",
    "tuning": "what a short search gains",
}
_USUAL = ("c", "applications", "python", "matmul", "growth")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parts = parser.add_argument_group(f"parts of the page (by default {', '.join(_USUAL)})")
    for name, what in _PARTS.items():
        parts.add_argument(f"--{name}", action="append_const", const=name, dest="parts", help=what)
    add = parser.add_argument
    add("-k", "--kernels", metavar="NAME[,NAME]", help="only these kernels, and leave the page alone")
    add("--rounds", type=int, help="take the median of this many runs")
    add("--peers", metavar="NAME[,NAME]", help="only these peers, and leave the page alone")
    add("--clang", default="clang-22", help="the clang to use (default clang-22)")
    add("--saved", action="store_true", help="measure nothing, and draw the page from its saved samples")
    other = parser.add_argument_group("reports that leave the page alone").add_mutually_exclusive_group()
    other.add_argument("--gpu", action="store_true", help="check a card, time it, and save the results")
    other.add_argument("--traffic", action="store_true", help="count the GPU's traffic on the simulator")
    other.add_argument(
        "--overheads", action="store_true", help="measure calls, the cache, memory and threads"
    )
    add = parser.add_argument_group("options of --gpu").add_argument
    add("--target", choices=DEVICE_TARGETS, help="by default, that of the attached GPU")
    add("--device", metavar="NAME", help="a part of the name of the OpenCL device")
    add("--output", type=Path, metavar="FILE", help=f"the results file (default {gpu.Settings.output})")
    add("--size", choices=("small", "large"), help="small sizes try the command, and give no useful figure")
    add("--programs", type=int, metavar="N", help=f"random programs (default {gpu.Settings.programs})")
    add("--minutes", type=float, help=f"the time for the whole run (default {gpu.Settings.minutes})")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = (parser := _parser()).parse_args(argv)
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")

    def select(known: Sequence[str], names: str | None) -> Sequence[str]:
        wanted = known if names is None else names.split(",")
        for name in wanted:
            if name not in known:
                parser.error(f"{name!r} is not one of {', '.join(dict.fromkeys(known))}")
        return wanted

    names = [kernel.name for kernel in KERNELS]
    if options.gpu or options.traffic:
        kernels = [kernel for kernel in KERNELS if kernel.name in select(names, options.kernels)]
    if options.gpu:
        given = {field.name: getattr(options, field.name) for field in dataclasses.fields(gpu.Settings)}
        settings = gpu.Settings(**{name: value for name, value in given.items() if value is not None})
        return 0 if gpu.check_and_measure(kernels, settings) else 1

    # These need packages that a machine with a card may lack.
    from . import overheads, parts, traffic

    if options.overheads:
        overheads.report()
        return 0
    if options.traffic:
        return 0 if traffic.compare(kernels) else 1
    return parts.measure(options, _USUAL, select)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ[cache.VARIABLE]:  # never the user's own
        sys.exit(main())

"""Run the differential test on a range of seeds, reporting each failure and going on."""

import argparse
import os
import sys
import traceback

from polymagic.ir import verifier
from polymagic.runtime import cache

from . import (
    compare,
    damaged,
    edited,
    exported,
    hard,
    hidden,
    memory,
    ordered,
    rows,
    scheduled,
    shapes,
    tiled,
)
from .python import arrays, effects, mixed, programs, scalars, sequences

CHECKS = {
    "c": compare.check,
    "memory": memory.check,
    "tiled": tiled.check,
    "ordered": ordered.check,
    "rows": rows.check,
    "hidden": hidden.check,
    "scheduled": scheduled.check,
    "edited": edited.check,
    "exported": exported.check,
    "shapes": shapes.check,
    "hard": hard.check,
    "damaged": damaged.check,
    "python": programs.check,
    "effects": effects.check,
    "arrays": arrays.check,
    "mixed": mixed.check,
    "scalars": scalars.check,
    "sequences": sequences.check,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("last", type=int, help="the last seed, which is run too")
    parser.add_argument("--of", choices=CHECKS, default="c", help="what to test (default c)")
    parser.add_argument("--targets", help="such as opencl or cuda,cpu, in place of the usual ones")
    parser.add_argument("-v", "--verbose", action="store_true", help="name each seed, and show tracebacks")
    options = parser.parse_args()
    if options.targets and options.of in ("damaged", "scalars", "exported"):
        parser.error(f"{options.of} takes no targets")
    if options.last < options.first:
        parser.error("the last seed is before the first")

    os.environ.setdefault(cache.VARIABLE, "off")
    verifier.enabled = True
    seeds = range(options.first, options.last + 1)
    targets = [options.targets.split(",")] if options.targets else []
    failed, parallel = [], 0
    for seed in seeds:
        if options.verbose:
            print(f"seed {seed}", flush=True)
        try:
            parallel += CHECKS[options.of](seed, *targets)
        except AssertionError as failure:
            failed.append(seed)
            if options.verbose:
                traceback.print_exception(failure.__cause__ or failure)
            print(f"{failure}\n", flush=True)
    telling = "were never refused" if options.of in ("mixed", "arrays") else "were seen to run in parallel"
    print(f"{len(seeds) - len(failed)} of {len(seeds)} seeds agree; {parallel} of those {telling}.")
    if failed:
        print("Failed:", *failed)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

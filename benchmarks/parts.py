"""Measures the parts of docs/performance.md that the command line names."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from . import cpu, growth, matmul, page, tuning
from .applications import APPLICATIONS
from .peers import all_peers
from .python import compare as python

Select = Callable[[Sequence[str], str | None], Sequence[str]]


def run(part: page.Part, kernels: Sequence[str], docs: Path | None) -> bool:
    """Whether every result was right. Only then is the page in `docs`, if there is one, rewritten."""
    runs = {}
    for name in kernels:
        try:
            runs[name] = timings = part.measure(name)
        except Exception as error:  # One kernel's failure must not hide the others' figures.
            print(f"FAILED {name}: {type(error).__name__}: {error}", flush=True)
            continue
        if any("interrupted" in note for note in timings.notes):
            raise KeyboardInterrupt
        print(f"{part.name}: {name} is measured", flush=True)
    if runs:
        print("", *part.render(runs).paragraphs, sep="\n\n", end="\n\n", flush=True)
    ours = [r for each in runs.values() for r in each.results if r.target]
    right = len(runs) == len(kernels) and not any(r.status in ("wrong", "failed") for r in ours)
    if right and docs:
        part.save(runs, docs)
        part.publish(runs, docs)
    return right


def measure(options: Namespace, usual: Sequence[str], select: Select) -> int:
    """The command's status. `select` gives those of some names that an option asks for."""
    peers = all_peers(options.clang)
    names = select([peer.name for peer in peers], options.peers)
    chosen = [peer for peer in peers if peer.name in names]
    every = (
        cpu.part(chosen, options.rounds),
        cpu.part(chosen, options.rounds or 7, name="applications", kernels=APPLICATIONS),
        python.part(options.rounds),
        matmul.part(options.rounds),
        growth.part(options.rounds),
        tuning.part(),
    )
    parts = [part for part in every if part.name in (options.parts or (("c",) if options.kernels else usual))]
    if options.saved:
        for part in parts:
            part.publish(part.saved(page.DOCS), page.DOCS)
        return 0
    names = select([name for part in parts for name in part.kernels], options.kernels)
    docs = None if options.kernels or options.peers else page.DOCS
    verdicts = [run(part, [name for name in part.kernels if name in names], docs) for part in parts]
    return 0 if all(verdicts) else 1

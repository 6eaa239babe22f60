"""The C kernels on the `cpu` target beside other compilers, at sizes that outgrow the caches."""

import functools
from collections.abc import Sequence

import numpy as np

import polymagic
from polymagic import Timings

from . import page
from .first import first_result
from .page import OURS, Part, Runs, Section
from .peers import FLAGS, Peer
from .suite import KERNELS, WARM_UP, Kernel, Size

_compile = functools.partial(polymagic.compile, target="cpu")


@functools.cache
def _usable(peer: Peer) -> bool:
    if obstacle := peer.obstacle():
        print(f"{peer.name} is left out: {obstacle}")
    return not obstacle


def _measure(kernel: Kernel, peers: Sequence[Peer], rounds: int, size: Size) -> Timings:
    peers = list(filter(_usable, peers))
    _compile(WARM_UP)(8, np.zeros(8))
    program, first = first_result(_compile, kernel.source, kernel.arguments("small"))
    rivals = {peer.name: peer.build(kernel.source, kernel.function) for peer in peers}
    for rival in rivals.values():  # a call at the large size would make the warm-up a quarter of the run
        rival(*kernel.arguments("small"))
    timings = program.benchmark(
        lambda _: kernel.arguments(size),
        [getattr(kernel, size)],
        targets=[],
        against={**rivals, OURS: program},
        repeats=rounds,
        warm_up=False,
        pause=0.05,
        check_limit=60,
        tolerance=None if kernel.inexact else 0,
        ceilings=False,
    )
    timings.settings[f"first result of {OURS}"] = first
    timings.settings |= {f"peer {peer.name}": f"{peer.version()}; {' '.join(peer.flags)}" for peer in peers}
    return timings


def _render(runs: Runs) -> Section:
    some = next(iter(runs.values()))
    peers = [name for name in some.contenders if name != OURS]
    ratios = {f"vs {name}": ([name], OURS) for name in ("gcc", "polly-threads") if name in peers}
    versions = dict.fromkeys(some.settings[f"peer {name}"].partition(";")[0] for name in peers)
    paragraphs = [
        page.ratios_table(runs, some.contenders, ratios | {"vs fastest peer": (peers, OURS)}),
        page.first_results(runs, OURS),
        *[f"The peers are {' and '.join(versions)}, with `{' '.join(FLAGS)}`."] * bool(peers),
        *page.problems(runs),
    ]
    figures = {
        f"The speed-up of each C kernel over {name}": page.across_kernels(
            runs, "C kernels", [OURS, *peers], name
        )
        for name in peers[:1]
    }
    return Section(paragraphs, figures)


def part(
    peers: Sequence[Peer],
    rounds: int | None,
    size: Size = "large",
    name: str = "c",
    kernels: Sequence[Kernel] = KERNELS,
) -> Part:
    by_name = {kernel.name: kernel for kernel in kernels}
    return Part(name, list(by_name), lambda each: _measure(by_name[each], peers, rounds or 3, size), _render)

"""The `cpu` target beside other compilers, at sizes that outgrow the caches."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean, median

import numpy as np

import polymagic

from . import trials
from .peers import FLAGS, GCC, Peer
from .report import Table, milliseconds, processor, speed_up
from .suite import WARM_UP, Kernel

_FASTEST = "fastest peer"


@dataclass
class Measurement:
    first_result: float
    best: dict[str, float] = field(default_factory=dict)
    fallback: str | None = None

    def ratio(self, rival: str) -> float:
        peers = {name: seconds for name, seconds in self.best.items() if name != "polymagic"}
        return (min(peers.values()) if rival == _FASTEST else peers[rival]) / self.best["polymagic"]


def measure(kernel: Kernel, peers: Sequence[Peer], rounds: int, have_gcc: bool) -> Measurement:
    """Time one kernel, and raise if polymagic's result is wrong in any round."""
    source, small = kernel.source, kernel.arguments("small")
    start = time.perf_counter()
    program = polymagic.compile(source, target="cpu")
    program(*small)
    result = Measurement(first_result=time.perf_counter() - start)

    contenders = {peer.name: peer.build(source, kernel.function) for peer in peers}
    contenders["polymagic"] = program
    arguments = kernel.arguments("large")
    expected = None
    if GCC not in peers:
        reference = GCC.build(source, kernel.function) if have_gcc else program.using(target="serial")
        expected = trials.run(reference, arguments)

    # Interleaved, so that a slow spell of the machine falls on every contender alike.
    for _ in range(rounds):
        for name, contender in contenders.items():
            trial = trials.run(contender, arguments, trials.PAUSE)
            result.best[name] = min(trial.seconds, result.best.get(name, trial.seconds))
            if name == GCC.name:
                expected = trial
        assert expected is not None
        if wrong := trials.difference(kernel, trial, expected):  # polymagic ran last
            raise AssertionError(f"wrong result: {wrong}")
    assert program.last_run is not None
    result.fallback = program.last_run.fallback
    return result


def compare(kernels: Sequence[Kernel], wanted: Sequence[Peer], rounds: int) -> bool:
    """Print the comparison, and return whether every kernel gave the right result."""
    print(f"CPU: {processor()}. Best of {rounds}, in milliseconds; above 1x, polymagic is the faster.\n")
    peers = _usable(wanted)
    have_gcc = GCC.obstacle() is None
    print(f"- Results are checked against {'gcc' if have_gcc else 'the serial target, for want of gcc'}.")
    names = [peer.name for peer in peers]
    rivals = [name for name in ("gcc", "polly-threads") if name in names] + ([_FASTEST] if peers else [])
    contenders = [*names, "polymagic"]

    polymagic.compile(WARM_UP, target="cpu")(8, np.zeros(8))
    table = Table(["kernel", *contenders, *(f"vs {rival}" for rival in rivals), "first result"])
    results: dict[str, Measurement] = {}
    notes = []
    for kernel in kernels:
        try:
            result = results[kernel.name] = measure(kernel, peers, rounds, have_gcc)
        except Exception as error:
            # One kernel's failure must not hide the others' figures.
            notes.append(f"FAILED {kernel.name}: {type(error).__name__}: {error}")
            table.row([kernel.name, "FAILED"])
            continue
        if result.fallback:
            notes.append(f"{kernel.name} ran in its original order: {result.fallback}")
        times = [milliseconds(result.best[name]) for name in contenders]
        ratios = [speed_up(result.ratio(rival)) for rival in rivals]
        table.row([kernel.name, *times, *ratios, milliseconds(result.first_result)])

    if results:
        done = results.values()
        times = [milliseconds(geometric_mean(each.best[name] for each in done)) for name in contenders]
        ratios = [speed_up(geometric_mean(each.ratio(rival) for each in done)) for rival in rivals]
        table.row(["geometric mean", *times, *ratios])
        slowest = max(results, key=lambda name: results[name].first_result)
        print(
            "\nCell to first result (compiling, and one call at the small size): "
            f"median {median(each.first_result for each in done):.2f} s, "
            f"maximum {results[slowest].first_result:.2f} s ({slowest})."
        )
    for note in notes:
        print(f"\n{note}")
    return len(results) == len(kernels)


def _usable(wanted: Sequence[Peer]) -> list[Peer]:
    peers = []
    for peer in wanted:
        if obstacle := peer.obstacle():
            print(f"- {peer.name} is left out: {obstacle}")
        else:
            print(f"- {peer.name}: {peer.version()}")
            peers.append(peer)
    if peers:
        print(f"- Flags for every peer: `{' '.join(FLAGS)}`")
    return peers

"""A roofline: the least time that a card's peak rates allow for what the simulator counted. It is a model."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from polymagic import ptxas
from polymagic.compiled.pipeline import Pipeline
from polymagic.errors import DeviceError
from polymagic.machine.ceilings import CEILINGS, GpuDemand, gpu_ceilings
from polymagic.machine.gpu import H100, SECTOR_BYTES, Card, occupancy
from polymagic.report.listings import listing
from polymagic.runtime.calls.call import Run
from polymagic.runtime.device.counters import Counters
from polymagic.runtime.device.launches import Launched

__all__ = ["CEILINGS", "H100", "Card", "Estimate", "Roofline", "make_roofline", "occupancy", "roofline_of"]


@dataclass(frozen=True, repr=False)
class Estimate:
    """The modelled work and time of some launches.

    `traffic` is the bytes that a perfect cache would fetch and write back in each launch, and `requested` the
    bytes that the warps ask for. `ceilings` has the seconds that each would take alone. A launch takes the
    longest of its own, and `bound` is the one that sets most of the `seconds`.
    """

    name: str
    launches: int
    float_operations: int
    double_operations: int
    integer_operations: int
    traffic: int
    requested: int
    ceilings: Mapping[str, float]
    bound: str
    seconds: float
    occupancy: float
    registers: int | None
    spill_bytes: int | None

    @property
    def operations(self) -> int:
        """The number of floating-point operations."""
        return self.float_operations + self.double_operations

    @property
    def intensity(self) -> float:
        """Floating-point operations for each byte of traffic."""
        if not self.traffic:
            return math.inf if self.operations else 0.0
        return self.operations / self.traffic

    def __repr__(self) -> str:
        return "\n".join(["A model, not a measurement.", *_table([self])])


@dataclass(frozen=True, repr=False)
class Roofline:
    """The modelled time of a call's kernels on a card, which is not a measurement.

    `notes` says what it lacks.
    """

    card: Card
    kernels: Mapping[str, Estimate]
    total: Estimate
    notes: Sequence[str]

    def __repr__(self) -> str:
        title = (
            f"Roofline for {self.card.name}: a model, not a measurement. It leaves out copies and the host."
        )
        rows = [*self.kernels.values(), self.total]
        return "\n".join([title, *(_table(rows) if self.kernels else ()), *self.notes])


def roofline_of(run: Run, pipeline: Pipeline, card: Card) -> Roofline:
    """Model a simulated run of a pipeline's kernels on a card."""
    return make_roofline(run, lambda: listing(pipeline, "ptx", "gpu", card.arch), card)


def make_roofline(run: Run, ptx: Callable[[], str], card: Card) -> Roofline:
    """Model a `run` on the simulator for a card. `ptx` makes the text of its kernels."""
    assert run.counters
    notes = [f"Some loops ran on the CPU, and are left out: {run.fallback}"] if run.fallback else []
    usages: dict[str, ptxas.Usage] = {}
    if not run.launches:
        notes.append("The call launched no kernel.")
    else:
        try:
            usages = ptxas.report(ptx(), card.arch)
        except DeviceError as error:
            notes.append(f"Registers and spills are unknown, and occupancy ignores them: {error}")
    parts: dict[str, list[Estimate]] = collections.defaultdict(list)
    alike = collections.Counter(zip(run.launches, run.counters.launches, strict=True))
    for (launch, counters), times in alike.items():
        parts[launch.kernel].append(_estimate(launch, counters, times, usages.get(launch.kernel), card))
    kernels = {name: _together(name, own) for name, own in parts.items()}
    return Roofline(card, kernels, _together("total", [p for own in parts.values() for p in own]), notes)


def _estimate(
    launch: Launched, counters: Counters, times: int, usage: ptxas.Usage | None, card: Card
) -> Estimate:
    """Model a launch that is made several `times`."""
    traffic = SECTOR_BYTES * (counters.distinct_load_sectors + counters.distinct_store_sectors)
    requested = SECTOR_BYTES * (counters.load_sectors + counters.store_sectors + counters.atomic_sectors)
    demand = GpuDemand(
        blocks=math.prod(launch.grid),
        threads=(threads := math.prod(launch.block)),
        operations=counters.float_operations - counters.float_fmas,
        doubles=counters.double_operations - counters.double_fmas,
        integers=counters.integer_operations,
        traffic=traffic,
        requested=requested,
        shared_passes=counters.shared_passes,
    )
    once = gpu_ceilings(demand, card.rates)
    return Estimate(
        name=launch.kernel,
        launches=times,
        float_operations=times * counters.float_operations,
        double_operations=times * counters.double_operations,
        integer_operations=times * counters.integer_operations,
        traffic=times * traffic,
        requested=times * requested,
        ceilings={name: times * seconds for name, seconds in once.items()},
        bound=max(once, key=once.__getitem__),
        seconds=times * max(once.values()),
        occupancy=occupancy(threads, usage.registers if usage else None, launch.shared_bytes, card),
        registers=usage.registers if usage else None,
        spill_bytes=usage.spill_bytes if usage else None,
    )


def _together(name: str, parts: Sequence[Estimate]) -> Estimate:
    """Add up some estimates.

    Occupancy is averaged over time. Registers and spills are the most that any part has.
    """
    seconds = sum(part.seconds for part in parts)
    return Estimate(
        name=name,
        launches=sum(part.launches for part in parts),
        float_operations=sum(part.float_operations for part in parts),
        double_operations=sum(part.double_operations for part in parts),
        integer_operations=sum(part.integer_operations for part in parts),
        traffic=sum(part.traffic for part in parts),
        requested=sum(part.requested for part in parts),
        ceilings={ceiling: sum(part.ceilings[ceiling] for part in parts) for ceiling in CEILINGS},
        bound=max(CEILINGS, key=lambda ceiling: sum(p.seconds for p in parts if p.bound == ceiling)),
        seconds=seconds,
        occupancy=sum(part.occupancy * part.seconds for part in parts) / seconds if seconds else 0.0,
        registers=max((part.registers for part in parts if part.registers is not None), default=None),
        spill_bytes=max((part.spill_bytes for part in parts if part.spill_bytes is not None), default=None),
    )


def _scaled(number: float, unit: str = "") -> str:
    rounded = float(f"{number:.3g}")
    power = min(max(math.floor(math.log10(rounded) / 3), -3), 4) if rounded else 0
    prefix = ("n", "µ", "m", "", "k", "M", "G", "T")[power + 3]
    return f"{rounded / 1000**power:g} {prefix}{unit}".rstrip()


def _table(estimates: Iterable[Estimate]) -> list[str]:
    rows = [
        {
            "kernel": each.name,
            "launches": f"{each.launches:,}",
            "flop": _scaled(each.operations),
            "traffic": _scaled(each.traffic, "B"),
            "requested": _scaled(each.requested, "B"),
            "flop/B": f"{each.intensity:.2f}",
            "registers": "?" if each.registers is None else str(each.registers),
            "spills": "?" if each.spill_bytes is None else f"{each.spill_bytes} B",
            "occupancy": f"{each.occupancy:.0%}",
            "bound by": each.bound,
            "modelled time": _scaled(each.seconds, "s"),
        }
        for each in estimates
    ]
    columns = [[title, *(row[title] for row in rows)] for title in rows[0]]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]

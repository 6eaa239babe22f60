"""The global traffic of our mapping and of the plain one, as the simulator counts it. Needs no GPU."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean

import polymagic
from polymagic import ptxas
from polymagic.program import Program
from polymagic.runtime.device.counters import SECTOR_BYTES

from . import trials
from .report import Table, speed_up
from .suite import Argument, Kernel

ARCH = "sm_90"
TARGET = 3.0
# About two tiles of 128 along each side of a product, and more where the work is less.
SIZES: Mapping[str, tuple[int, ...]] = {
    "2mm": (250, 140, 254, 246),
    "3mm": (250, 130, 254, 134, 246),
    "adi": (2, 500, 510),
    "atax": (1000, 1020),
    "bicg": (1000, 1020),
    "cholesky": (380,),
    "correlation": (260, 380),
    "covariance": (260, 380),
    "deriche": (500, 760),
    "doitgen": (20, 25, 250),
    "durbin": (1000,),
    "fdtd-2d": (3, 500, 510),
    "floyd-warshall": (250,),
    "gemm": (250, 254, 260),
    "gemver": (1000, 1020),
    "gesummv": (1000, 1020),
    "gramschmidt": (260, 250),
    "heat-3d": (1, 20, 250, 254),
    "jacobi-1d": (4, 250_000),
    "jacobi-2d": (3, 500, 510),
    "lu": (300,),
    "ludcmp": (300,),
    "mvt": (1000, 1020),
    "nussinov": (380,),
    "seidel-2d": (4, 380, 390),
    "symm": (250, 254),
    "syr2k": (380, 130),
    "syrk": (380, 130),
    "trisolv": (1000,),
    "trmm": (250, 380),
}

_METHOD = f"""\
Modelled, not measured: the {SECTOR_BYTES}-byte sectors that warps load, store and update on the simulator, \
with no cache.
"Plain" is the same program with schedule="plain": one point for each thread, and no shared memory.
A kernel has reuse if its loops, time steps aside, nest deeper than any of its arrays has dimensions.
Registers and spilled bytes are the most in any of our kernels, from ptxas for {ARCH}."""


@dataclass(frozen=True)
class Traffic:
    """Bytes."""

    ours: int
    plain: int


def has_reuse(kernel: Kernel) -> bool:
    """Whether the work for each element grows with the size. This reads the source's indentation alone."""
    loops: list[tuple[str, str]] = re.findall(r"^( +)for \((.*)", kernel.source, re.MULTILINE)
    depth = max(len(indent) // 2 for indent, _ in loops) - any("steps" in header for _, header in loops)
    arrays: list[str] = re.findall(r"(?:\[\w+\])+", kernel.source)
    return depth > max(array.count("[") for array in arrays)


def _measure(kernel: Kernel, program: Program, arguments: Sequence[Argument]) -> Traffic:
    """Raise unless both mappings give what the serial loops do."""
    expected = trials.run(program.using(target="serial"), arguments)

    def count(name: str, mapped: Program) -> int:
        if wrong := trials.difference(kernel, trials.run(mapped, arguments), expected):
            raise AssertionError(f"wrong result of {name} mapping: {wrong}")
        run = mapped.last_run
        assert run is not None and run.counters is not None
        if run.fallback is not None:
            raise AssertionError(f"the original order ran instead of {name} mapping: {run.fallback}")
        counters = run.counters
        return SECTOR_BYTES * (counters.load_sectors + counters.store_sectors + counters.atomic_sectors)

    return Traffic(count("our", program), count("the plain", program.using(schedule="plain")))


def compare(kernels: Sequence[Kernel], sizes: Mapping[str, tuple[int, ...]] = SIZES) -> bool:
    """Print the traffic, registers and spills, and return whether every kernel was right."""
    print(_METHOD)
    table = Table(["kernel", "reuse", "ours, MB", "plain, MB", "less by", "registers", "spills"])
    ratios: dict[str, float] = {}
    spills: dict[str, int] = {}
    failures, notes = [], set()
    for kernel in kernels:
        try:
            program = polymagic.compile(kernel.source, target="sim")
            arguments = replace(kernel, large=sizes[kernel.name]).arguments("large")
            found = _measure(kernel, program, arguments)
        except Exception as error:
            # One kernel's failure must not leave the others uncounted.
            failures.append(f"FAILED {kernel.name}: {type(error).__name__}: {error}")
            table.row([kernel.name, "FAILED"])
            continue
        ratios[kernel.name] = found.plain / found.ours
        cells = [kernel.name, "yes" if has_reuse(kernel) else "no"]
        cells += [f"{found.ours / 1e6:.1f}", f"{found.plain / 1e6:.1f}", speed_up(ratios[kernel.name])]
        try:
            usages = ptxas.report(program.code("ptx", *arguments, arch=ARCH), ARCH).values()
        except polymagic.DeviceError as error:
            notes.add(f"Registers and spills are unknown where they are blank: {error}")
        else:
            spills[kernel.name] = max(usage.spill_bytes for usage in usages)
            cells += [str(max(usage.registers for usage in usages)), str(spills[kernel.name])]
        table.row(cells)

    print()
    if reusing := [ratios[k.name] for k in kernels if k.name in ratios and has_reuse(k)]:
        mean = speed_up(geometric_mean(reusing))
        print(f"Geometric mean of the {len(reusing)} with reuse: {mean} less (the target is {TARGET:.0f}x).")
    if ratios:
        print(f"Geometric mean of all {len(ratios)}: {speed_up(geometric_mean(ratios.values()))} less.")
    if spills:
        spilling = ", ".join(name for name, size in spills.items() if size)
        print(f"Of {len(spills)} assembled, these spill registers: {spilling or 'none'}.")
    for message in (*sorted(notes), *failures):
        print(f"\n{message}")
    return not failures

"""Where a call runs: the device that a target names, or what `auto` makes of those that are attached."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace

from polymagic.codegen.targets import CUDA_LIMITS, processor
from polymagic.compiled.pipeline import Pipeline
from polymagic.errors import DeviceError
from polymagic.ir import nodes as ir
from polymagic.ir.traverse import mentioned
from polymagic.ir.types import Number
from polymagic.machine.gpu import Limits, Rates
from polymagic.machine.offloading import Estimate, decide, estimate
from polymagic.options import Options
from polymagic.runtime.arguments.signature import Arguments
from polymagic.runtime.device import attached, cuda
from polymagic.runtime.device.interface import Device
from polymagic.runtime.device.rates import rates_of
from polymagic.runtime.host.team import usable_cores

ASSUMED_SIZE = 1024
_ANY_LENGTH = 1 << 24


@dataclass(frozen=True)
class Offload:
    """Whether a call `pays` on this `gpu`, or on a typical one if none is attached.

    If the GPU `has_failed`, the `reason` is its error.
    """

    pays: bool
    reason: str
    estimate: Estimate
    gpu: Device | None
    has_failed: bool = False


def gpus(options: Options) -> list[Device]:
    """Those that are attached. Only the targets that choose a device heed its name."""
    return attached.gpus(options.device if options.target in ("auto", "opencl") else None)


def limits(options: Options) -> Limits:
    """What kernels are mapped within. An OpenCL device may have smaller blocks or less shared memory."""
    with contextlib.suppress(DeviceError):
        if options.target == "opencl":
            return attached.device_for("opencl", options.device).limits
        if options.target == "auto" and (found := gpus(options)):
            return found[0].limits
    return CUDA_LIMITS


def attached_names(options: Options) -> list[str]:
    """The devices that a plan depends on."""
    names = [gpu.name for gpu in gpus(options)]
    if options.target == "opencl" and attached.has_opencl():
        names.append(attached.device_for("opencl", options.device).name)
    return names


def device_for(pipeline: Pipeline, options: Options) -> Device:
    """That of the target "cuda" or "opencl", which must be able to give the source's bits."""
    device = attached.device_for(options.target, options.device)
    if why := device.shortfall(pipeline.kernel_code()):
        raise DeviceError(f'{why}. Choose another device, or the target "cpu".')
    return device


def offload(pipeline: Pipeline, arguments: Arguments | None, options: Options) -> Offload:
    function = pipeline.gpu().function
    sketches = {each.kernel: each.sketch for each in pipeline.gpu().placements}
    known, assumed = (arguments.scalars, False) if arguments else _assumed(function)
    resident = {a: v.array.nbytes for a, v in arguments.arrays.items() if v.on_device} if arguments else {}
    found = estimate(function, sketches, known, resident)
    cpu = replace(processor(), cores=options.threads or usable_cores())

    def on(gpu: Device | None) -> Offload:
        try:
            if gpu and (why := _obstacle(gpu, pipeline, arguments)):
                return Offload(False, why, found, gpu)
            pays, reason = decide(found, cpu, sum(resident.values()), rates_of(gpu) if gpu else Rates())
        except DeviceError as error:
            return Offload(False, str(error), found, gpu, has_failed=True)
        sizes = f" (with every integer argument taken as {ASSUMED_SIZE})" if assumed else ""
        return Offload(pays, reason + sizes, found, gpu)

    choices: list[Offload] = []
    for gpu in gpus(options):
        choices.append(on(gpu))
        if choices[-1].pays:
            return choices[-1]
    return choices[0] if choices else on(None)


def _assumed(function: ir.Function) -> tuple[dict[ir.Var, Number], bool]:
    """Values for a function's integers, and whether any is more than the length behind a pointer."""
    matrices = [each for each in function.inputs if isinstance(each, ir.Array) and len(each.shape) > 1]
    lengths = set(function.extents) - mentioned(tuple(side for each in matrices for side in each.shape))
    scalars = [s for s in function.inputs if isinstance(s, ir.Var) and not s.type.is_float]
    known: dict[ir.Var, Number] = {
        var: _ANY_LENGTH if var in lengths else min(ASSUMED_SIZE, var.type.highest) for var in scalars
    }
    return known, not lengths.issuperset(known)


def _obstacle(gpu: Device, pipeline: Pipeline, arguments: Arguments | None) -> str | None:
    views = arguments.arrays.values() if arguments else ()
    for view in (view for view in views if view.on_device and not isinstance(gpu, cuda.Cuda)):
        return f"`{view.name}` is in CUDA's memory"
    needed = sum(view.last - view.first for view in views if not view.on_device)
    if needed >= gpu.free_bytes():
        return f"its arrays take {needed / 1e6:,.0f} MB, more than the GPU has free"
    for view in (view for view in views if view.last - view.first > gpu.largest_buffer):
        return f"`{view.name}` is larger than one buffer of the GPU may be"
    return gpu.shortfall(pipeline.kernel_code())

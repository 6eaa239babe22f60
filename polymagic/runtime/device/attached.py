"""The devices that a target may use on this machine."""

from __future__ import annotations

import functools
import os

from polymagic.errors import DeviceError
from polymagic.runtime.device import cuda, opencl
from polymagic.runtime.device.interface import Device


@functools.cache
def has_opencl() -> bool:
    try:
        return bool(opencl.hardware())
    except DeviceError:
        return False


os.register_at_fork(after_in_child=has_opencl.cache_clear)


def device_for(target: str, name: str | None) -> Device:
    """The device of the target "cuda" or "opencl"."""
    return cuda.Cuda() if target == "cuda" else opencl.OpenCL(opencl.hardware(name)[0])


def gpus(name: str | None = None) -> list[Device]:
    """The GPUs that `auto` may use, the best first: CUDA's current one, or else those of OpenCL.

    A `name` must be part of some device's, and leaves only those that have it.
    """
    if cuda.is_available():
        try:
            current = cuda.Cuda()
        except DeviceError:  # as after a lost context
            return []
        if (name or "").strip().casefold() in current.name.casefold():
            return [current]
    if has_opencl() or (name and not opencl.is_forked()):
        return [opencl.OpenCL(each) for each in opencl.hardware(name) if each.is_gpu]
    return []

"""`polymagic doctor`: what this machine has, and the fix for each thing that it lacks."""

from __future__ import annotations

import importlib
import platform
import shutil
import subprocess
from argparse import Namespace
from collections.abc import Callable
from importlib import metadata

import numpy as np
from jupyter_client.kernelspec import KernelSpecManager

import polymagic
from polymagic.codegen import targets
from polymagic.errors import DeviceError
from polymagic.runtime.device import attached, cuda, opencl
from polymagic.runtime.device.rates import rates_of
from polymagic.runtime.host.team import usable_cores

_EXTRA = 'in polymagic\'s folder, run: pip install ".[{}]"'
_CUDA = _EXTRA.format("cuda13") + ' (or ".[cuda12]" for a driver older than 580)'
_NAME_WIDTH = 13
# In integers, which every device computes exactly.
_TRIAL = "void f(int n, long A[n]) { for (int i = 0; i < n; i++) A[i] = 2 * A[i] + i; }"


class Missing(Exception):
    """Raised for something that the machine lacks, with the fix as its text."""


def _ask_driver(field: str, fix: str) -> str:
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, check=True, timeout=20).stdout
    except (OSError, subprocess.SubprocessError):
        raise Missing(fix) from None
    return ", ".join(dict.fromkeys(answer.splitlines()))


def _cupy() -> str:
    try:
        return str(importlib.import_module("cupy").__version__)
    except ImportError:
        raise Missing(_CUDA) from None


def _pyopencl() -> str:
    try:
        return str(importlib.import_module("pyopencl").VERSION_TEXT)
    except ImportError:
        raise Missing(f"for an AMD, Intel or Apple GPU, {opencl.INSTALL}") from None


def _opencl_devices() -> str:
    """Describe each OpenCL device in a line, with what keeps some programs off it."""
    try:
        found = opencl.hardware()
    except DeviceError as error:
        raise Missing(error) from None
    lines = []
    for each in found:
        lacks = (
            f"; it lacks {', '.join(requirement.feature for requirement in each.lacks)}" if each.lacks else ""
        )
        lines.append(f"{opencl.OpenCL(each).label}, by {each.driver}{lacks}")
    return f"\n{'':<{_NAME_WIDTH + 10}}".join(lines)


def _offload() -> str:
    if not (gpus := attached.gpus()):
        raise Missing("it needs a GPU; until then auto uses the CPU")
    try:
        rates = rates_of(gpus[0])
    except DeviceError as error:
        raise Missing(error) from None
    return (
        f"{gpus[0].name}: {rates.operations / 1e9:,.0f} G operations/s, "
        f"memory {rates.bandwidth / 1e9:,.0f} GB/s, copies {rates.copy_bandwidth / 1e9:.1f} GB/s, "
        f"a launch {rates.launch_seconds * 1e6:.0f} µs"
    )


def _ptxas() -> str:
    if not (program := shutil.which("ptxas")):
        raise Missing("for the roofline's registers and spills, put the CUDA toolkit on the PATH")
    return program


def _mlir() -> str:
    try:
        return f"iree-base-compiler {metadata.version('iree-base-compiler')}"
    except metadata.PackageNotFoundError:
        raise Missing(_EXTRA.format("mlir")) from None


def _kernel() -> str:
    if not (place := KernelSpecManager().find_kernel_specs().get("polymagic")):
        raise Missing("run: polymagic install-kernel")
    return place


def _trial(target: str) -> str:
    if target == "cuda" and not cuda.is_available() and not shutil.which("nvidia-smi"):
        raise Missing("it needs the GPU, the driver and CuPy")
    if target == "opencl" and not attached.has_opencl():
        raise Missing("it needs PyOpenCL and a device")
    try:
        polymagic.compile(_TRIAL, target=target)(values := np.ones(1000, np.int64))
    except DeviceError as error:
        raise Missing(error) from None
    if (values != np.arange(1000) + 2).any():
        raise DeviceError(f"the target {target} gave a wrong result, which is a fault in polymagic")
    return "ran a loop"


_CHECKS: dict[str, Callable[[], str]] = {
    "cores": lambda: f"{usable_cores()} usable, {targets.host().cpu}",
    "GPU": lambda: _ask_driver("name", 'attach an NVIDIA GPU, or use the targets "opencl", "cpu" and "sim"'),
    "driver": lambda: _ask_driver("driver_version", "install NVIDIA's driver, and check it with: nvidia-smi"),
    "CuPy": _cupy,
    "ptxas": _ptxas,
    "PyOpenCL": _pyopencl,
    "OpenCL": _opencl_devices,
    "offload": _offload,
    "MLIR": _mlir,
    "kernel": _kernel,
    "target cpu": lambda: _trial("cpu"),
    "target sim": lambda: _trial("sim"),
    "target cuda": lambda: _trial("cuda"),
    "target opencl": lambda: _trial("opencl"),
}


def run(settings: Namespace) -> None:
    system = f"{platform.system()} {platform.machine()}"
    print(f"polymagic {polymagic.__version__}, Python {platform.python_version()}, {system}")
    for name, check in _CHECKS.items():
        try:
            print(f"{name:<{_NAME_WIDTH}} ok       {check()}")
        except Missing as fix:
            print(f"{name:<{_NAME_WIDTH}} missing  {fix}")

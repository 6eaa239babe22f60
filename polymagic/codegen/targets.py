"""Targets as data. No address-space number or intrinsic's name appears anywhere else."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import llvmlite.binding as llvm

from polymagic.mapping.gpu.kernels import Limits


@dataclass(frozen=True)
class Target:
    """`spaces` numbers the "global" and "shared" address spaces, `registers` names the intrinsic
    that reads each place in the grid, and `math` goes before the name of a library function."""

    triple: str
    cpu: str
    features: str = ""
    math: str = ""
    spaces: Mapping[str, int] = field(default_factory=dict, hash=False)
    registers: Mapping[str, str] = field(default_factory=dict, hash=False)
    kernel_convention: str = ""
    barrier: str = ""
    vector_bytes: int = 16

    def pointer(self, space: str = "") -> str:
        return f"ptr addrspace({self.spaces[space]})" if space in self.spaces else "ptr"


CUDA_LIMITS = Limits(
    warp=32, grid=(2**31 - 1, 65535, 65535), block=(1024, 1024, 64), threads=1024, shared_bytes=48 << 10
)
DEFAULT_ARCH = "sm_75"
# LLVM does not refuse an architecture that it does not know, so only these are passed to it.
_CUDA_ARCHS = (50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121)


def cuda(arch: str = DEFAULT_ARCH) -> Target:
    """PTX for the newest known architecture up to `arch`. Drivers compile it for any later one."""
    found = re.fullmatch(r"sm_(\d{2,3})[af]?", arch)
    if not found or int(found[1]) < _CUDA_ARCHS[0]:
        raise ValueError(f"arch must be like 'sm_90', from sm_{_CUDA_ARCHS[0]} on, not {arch!r}")
    registers = {"thread": "tid", "block": "ctaid", "grid": "nctaid"}
    return Target(
        "nvptx64-nvidia-cuda",
        f"sm_{max(known for known in _CUDA_ARCHS if known <= int(found[1]))}",
        math="__nv_",
        spaces={"global": 1, "shared": 3},
        registers={
            f"{k}.{d}": f"llvm.nvvm.read.ptx.sreg.{v}.{d}" for k, v in registers.items() for d in "xyz"
        },
        kernel_convention="ptx_kernel",
        barrier="llvm.nvvm.barrier.cta.sync.aligned.all",
    )


@functools.cache
def host() -> Target:
    features = llvm.get_host_cpu_features()
    width = 64 if features.get("avx512f") else 32 if features.get("avx") else 16
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), vector_bytes=width)

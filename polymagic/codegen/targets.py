"""Targets as data. No other part of code generation names a GPU's intrinsics."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from polymagic.ir.address_spaces import AMDGPU, CPU, NVPTX, AddressSpaces
from polymagic.machine.gpu import Limits
from polymagic.machine.processor import Processor


@dataclass(frozen=True)
class Target:
    """A machine that LLVM compiles for, with its address spaces and intrinsics.

    `registers` has for each place in the grid the intrinsic that reads it, or that gives the address of a
    table with the position in that. `kernel_attributes` takes a block's sides and its number of threads, and
    `looping_attributes` the blocks that must fit a multiprocessor. `shuffle` has an intrinsic on 32 bits
    and its arguments, which take the value and the mask of lanes, or that mask as AMD encodes it.
    `collectives` has for each `ir.Collective` the type of its result, its intrinsic and any last arguments.
    """

    triple: str
    cpu: str
    features: str = ""
    spaces: AddressSpaces = CPU
    stack: str = "flat"
    registers: Mapping[str, tuple[str, int | None]] = field(default_factory=dict, hash=False)
    kernel_convention: str = ""
    kernel_attributes: str = ""
    looping_attributes: str = ""
    barrier: tuple[str, ...] = ()
    shuffle: tuple[str, ...] = ()
    collectives: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    relocation: str = "pic"
    vector_bytes: int = 16

    def pointer(self, space: str) -> str:
        number = self.spaces.numbers.get(space)
        return f"ptr addrspace({number})" if number else "ptr"


CUDA_LIMITS = Limits(
    warp=32, grid=(2**31 - 1, 65535, 65535), block=(1024, 1024, 64), threads=1024, shared_bytes=48 << 10
)
DEFAULT_ARCH = "sm_75"
# LLVM does not refuse an architecture that it does not know, so only these are passed to it.
_CUDA_ARCHS = (50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121)


def cuda(arch: str = DEFAULT_ARCH) -> Target:
    """The target for PTX of the newest known architecture up to `arch`.

    Drivers compile it for any later one.
    """
    found = re.fullmatch(r"sm_(\d{2,3})[af]?", arch)
    if not found or int(found[1]) < _CUDA_ARCHS[0]:
        raise ValueError(f"arch must be like 'sm_90', from sm_{_CUDA_ARCHS[0]} on, not {arch!r}")
    registers = {"thread": "tid", "block": "ctaid", "grid": "nctaid"}
    return Target(
        "nvptx64-nvidia-cuda",
        f"sm_{max(known for known in _CUDA_ARCHS if known <= int(found[1]))}",
        spaces=NVPTX,
        registers={
            f"{k}.{d}": (f"llvm.nvvm.read.ptx.sreg.{v}.{d}", None)
            for k, v in registers.items()
            for d in "xyz"
        },
        kernel_convention="ptx_kernel",
        kernel_attributes='"nvvm.maxntid"="{0},{1},{2}"',
        # Or ptxas may spill registers to make room for another block.
        looping_attributes='"nvvm.minctasm"="{0}"',
        barrier=("call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)",),
        shuffle=("llvm.nvvm.shfl.sync.bfly.i32", "i32 -1", "{value}", "i32 {mask}", "i32 31"),
        collectives={
            "shuffle": ("i32", "llvm.nvvm.shfl.sync.idx.i32", "i32 31"),
            "ballot": ("i32", "llvm.nvvm.vote.ballot.sync"),
            "sync": ("void", "llvm.nvvm.bar.warp.sync"),
        },
        relocation="default",
    )


# LLVM ends the process on a name that it does not know.
AMD_WAVE_SIZES = {"gfx90a": 64, "gfx942": 64, "gfx1100": 32}


def amd(arch: str = "gfx942") -> Target:
    if arch not in AMD_WAVE_SIZES:
        raise ValueError(f"an AMD arch must be one of {', '.join(AMD_WAVE_SIZES)}, not {arch!r}")
    registers: dict[str, tuple[str, int | None]] = {}
    for position, d in enumerate("xyz"):
        registers[f"thread.{d}"] = f"llvm.amdgcn.workitem.id.{d}", None
        registers[f"block.{d}"] = f"llvm.amdgcn.workgroup.id.{d}", None
        # From version 5 of the code object, the hidden arguments start with the numbers of blocks.
        registers[f"grid.{d}"] = "llvm.amdgcn.implicitarg.ptr", position
    fence = 'fence syncscope("workgroup")'
    return Target(
        "amdgcn-amd-amdhsa",
        arch,
        f"+wavefrontsize{AMD_WAVE_SIZES[arch]}",
        spaces=AMDGPU,
        stack="private",
        registers=registers,
        kernel_convention="amdgpu_kernel",
        kernel_attributes='"amdgpu-flat-work-group-size"="1,{3}"',
        barrier=(f"{fence} release", "call void @llvm.amdgcn.s.barrier()", f"{fence} acquire"),
        shuffle=("llvm.amdgcn.ds.swizzle", "{value}", "i32 {swizzle}"),
    )


def gpu(arch: str) -> Target:
    return amd(arch) if arch.startswith("gfx") else cuda(arch)


@functools.cache
def processor() -> Processor:
    """Describe this machine's vectors, registers and caches.

    Caches keep their usual sizes where the system does not list them.
    """
    target, sizes = host(), dict[str, Any]()
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        level, type = (cache.with_name(name).read_text().strip() for name in ("level", "type"))
        if type != "Instruction" and (name := {"1": "first_cache", "2": "second_cache"}.get(level)):
            sizes[name] = int(cache.read_text().strip().removesuffix("K")) << 10
    many = target.vector_bytes == 64 or target.triple.startswith(("aarch64", "arm64"))
    return Processor(target.vector_bytes, 32 if many else 16, **sizes)


@functools.cache
def host() -> Target:
    features = llvm.get_host_cpu_features()
    width = 64 if features.get("avx512f") else 32 if features.get("avx") else 16
    if features.get("avx2"):
        # LLVM would join the lanes' own loads into gathers, which are slower, most of all from cold memory.
        features.update({"prefer-no-gather": True, "prefer-no-scatter": True})
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), vector_bytes=width)

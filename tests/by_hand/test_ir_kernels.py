"""Kernels in LLVM IR and in MLIR."""

import numpy as np
import pytest

import polymagic

NVPTX = """
target triple = "nvptx64-nvidia-cuda"
@tile = external addrspace(3) global [0 x i32]
define ptx_kernel void @turn(ptr %x, ptr addrspace(1) %totals) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %size = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %first = mul i32 %block, %size
  %i = add i32 %first, %t
  %at = getelementptr i32, ptr %x, i32 %i
  %v = load i32, ptr %at
  %own = getelementptr i32, ptr addrspacecast (ptr addrspace(3) @tile to ptr), i32 %t
  store i32 %v, ptr %own
  call void @llvm.nvvm.barrier0()
  %last = sub i32 %size, 1
  %mirror = sub i32 %last, %t
  %other = getelementptr i32, ptr addrspace(3) @tile, i32 %mirror
  %w = load volatile i32, ptr addrspace(3) %other
  %next = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %w, i32 1, i32 31)
  store i32 %next, ptr %at
  %old = atomicrmw add ptr addrspace(1) %totals, i32 %v seq_cst
  %lock = getelementptr i32, ptr addrspace(1) %totals, i32 1
  %swap = cmpxchg ptr addrspace(1) %lock, i32 0, i32 7 monotonic monotonic
  %won = extractvalue {i32, i1} %swap, 1
  %one = zext i1 %won to i32
  %winners = getelementptr i32, ptr addrspace(1) %totals, i32 2
  atomicrmw add ptr addrspace(1) %winners, i32 %one monotonic
  ret void
}"""


def test_a_kernel_for_nvptx(target):
    x, totals = np.arange(128, dtype="i"), np.zeros(3, "i")
    polymagic.compile(NVPTX, target=target)[2, 64, 0, 256](x, totals)
    assert (x == np.arange(128).reshape(2, 64)[:, ::-1].ravel() ^ 1).all() and totals.tolist() == [8128, 7, 1]


def test_a_race_in_ir_names_its_lines():
    kernel = polymagic.compile(NVPTX.replace("call void @llvm.nvvm.barrier0()", ""), target="sim")
    with pytest.raises(polymagic.DeviceError, match=r"race on `tile\[63\]`.* line 13, .* line 18"):
        kernel[1, 64, 0, 256](np.zeros(64, "i"), np.zeros(3, "i"))


@pytest.mark.parametrize(("record", "offset"), [("implicitarg", 12), ("dispatch", 4)])
def test_a_kernel_for_amdgpu(record, offset):
    source = f"""
    target triple = "amdgcn-amd-amdhsa"
    @first = addrspace(3) global float undef
    define amdgpu_kernel void @less(ptr addrspace(1) %x) {{
      %t = call i32 @llvm.amdgcn.workitem.id.x()
      %block = call i32 @llvm.amdgcn.workgroup.id.x()
      %record = call ptr addrspace(4) @llvm.amdgcn.{record}.ptr()
      %field = getelementptr i8, ptr addrspace(4) %record, i64 {offset}
      %narrow = load i16, ptr addrspace(4) %field
      %size = zext i16 %narrow to i32
      %start = mul i32 %block, %size
      %i = add i32 %start, %t
      %at = getelementptr float, ptr addrspace(1) %x, i32 %i
      %v = load float, ptr addrspace(1) %at
      %leads = icmp eq i32 %t, 0
      br i1 %leads, label %post, label %wait
    post:
      store float %v, ptr addrspace(3) @first
      br label %wait
    wait:
      fence syncscope("workgroup") release
      call void @llvm.amdgcn.s.barrier()
      fence syncscope("workgroup") acquire
      %w = load float, ptr addrspace(3) @first
      %d = fsub float %v, %w
      store float %d, ptr addrspace(1) %at
      ret void
    }}"""
    polymagic.compile(source, target="sim")[3, 5](x := np.arange(15, dtype="f"))
    assert x.tolist() == [0, 1, 2, 3, 4] * 3


KERNEL = """
gpu.module @kernels {
  gpu.func @turn(%x: memref<?xf32>, %sum: memref<f32>) workgroup(%tile: memref<32xf32, #gpu.address_space<workgroup>>) kernel {
    %t = gpu.thread_id x
    %i = gpu.global_id x
    %v = memref.load %x[%i] : memref<?xf32>
    memref.store %v, %tile[%t] : memref<32xf32, #gpu.address_space<workgroup>>
    gpu.barrier
    %last = arith.constant 31 : index
    %mirror = arith.subi %last, %t : index
    %w = memref.load %tile[%mirror] : memref<32xf32, #gpu.address_space<workgroup>>
    %one = arith.constant 1 : i32
    %width = arith.constant 32 : i32
    %next, %valid = gpu.shuffle xor %w, %one, %width : f32
    memref.store %next, %x[%i] : memref<?xf32>
    %old = memref.atomic_rmw addf %v, %sum[] : (f32, memref<f32>) -> f32
    gpu.return
  }
}"""
HOST = """
func.func @host(%x: memref<?xf32>, %sum: memref<f32>) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  %blocks = arith.divui %n, %c32 : index
  gpu.launch_func @kernels::@turn blocks in (%blocks, %c1, %c1) threads in (%c32, %c1, %c1) args(%x : memref<?xf32>, %sum : memref<f32>)
  %total = memref.load %sum[] : memref<f32>
  scf.for %round = %c0 to %blocks step %c1 {
    gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %c1, %gz = %c1) threads(%tx, %ty, %tz) in (%sx = %c1, %sy = %c1, %sz = %c1) {
      %v = memref.load %x[%bx] : memref<?xf32>
      %w = arith.addf %v, %total : f32
      memref.store %w, %x[%bx] : memref<?xf32>
      gpu.terminator
    }
  }
  return %total : f32
}"""
TURNED = np.arange(64).reshape(2, 32)[:, ::-1].ravel() ^ 1


def test_a_gpu_func_is_launched_from_python():
    polymagic.compile(KERNEL, target="sim")[2, 32](x := np.arange(64, dtype="f"), total := np.zeros(1, "f"))
    assert (x == TURNED).all() and total == 2016


def test_a_function_launches_its_own_kernels(target):
    program = polymagic.compile(
        f"module attributes {{gpu.container_module}} {{{KERNEL}{HOST}}}", target=target
    )
    assert program(x := np.arange(64, dtype="f"), np.zeros(1, "f")) == 2016
    assert (x == TURNED + 2 * 2016).all() and len(program.last_run.launches) == 3

"""Kernels in CUDA C, against NumPy."""

import pickle

import numpy as np
import pytest

import polymagic
from benchmarks.suite import KERNELS
from polymagic import ptxas
from tests.by_hand import read_back

RANDOM = np.random.default_rng(0)

TILED = """
#include <cuda_runtime.h>
#include <iostream>
constexpr int T = 8;
extern "C" __global__ void __launch_bounds__(64) product(int n, const float *__restrict__ A, const float *B, float *C) {
  __shared__ float a[T][T], b[T][T + 1];
  const uint x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * T + y, column = blockIdx.x * T + x;
  float sum = 0;
  for (int first = 0; first < n; first += T) {
    a[y][x] = row < n && first + x < n ? A[row * n + first + x] : 0;
    b[y][x] = column < n && first + y < n ? B[(first + y) * n + column] : 0;
    __syncthreads();
#pragma unroll
    for (int k = 0; k < T; ++k) sum += a[y][k] * b[k][x];
    __syncthreads();
  }
  if (row >= n || column >= n) return;
  C[row * n + column] = sum;
}
int main() {
  float *A;
  cudaMalloc(&A, 64);
  product<<<dim3(1, 1), dim3(8, 8)>>>(4, A, A, A);
  std::cout << "done" << std::endl;
}"""


def in_order(A, B):
    return sum((A[:, k, None] * B[k] for k in range(len(A))), np.zeros_like(A))


def test_a_whole_file_with_a_tiled_product(target):
    kernel, (A, B, C) = polymagic.compile(TILED, target=target), RANDOM.random((3, 21, 21), "f")
    kernel[(3, 3), (8, 8)](21, A, B, C)
    assert C.tobytes() == in_order(A, B).tobytes()
    assert [(each.kernel, each.grid, each.block) for each in kernel.last_run.launches] == [
        ("product", (3, 3, 1), (8, 8, 1))
    ]


WARPS = """
template <class T> __device__ T total(T v) {
  for (int step = warpSize / 2; step; step >>= 1) v += __shfl_down_sync(~0u, v, step);
  return __shfl_sync(~0u, v, 0);
}
__global__ void warps(const int *x, long long (*out)[64]) {
  int t = threadIdx.y * blockDim.x + threadIdx.x, v = x[t];
  out[0][t] = total(v);
  out[1][t] = total(v * 1e10);
  out[2][t] = __shfl_up_sync(~0u, v, 3, 8);
  out[3][t] = __shfl_down_sync(~0u, v, 3, 16);
  out[4][t] = __shfl_xor_sync(~0u, v, 5);
  out[5][t] = __shfl_sync(~0u, v, t + 1, 4);
  unsigned odd = __ballot_sync(~0u, v & 1);
  out[6][t] = odd;
  out[7][t] = __any_sync(~0u, t == 40) + 2 * __all_sync(~0u, t < 40);
  if (v & 1) out[8][t] = __shfl_sync(odd, v, __ffs(odd) - 1);
  out[9][t] = __syncthreads_count(v & 1) + 100 * __syncthreads_and(t < 63) + 1000 * __syncthreads_or(t == 63);
  for (int k = 0; k <= t / 32; k++) out[10][t] += __popc(__ballot_sync(~0u, t % 2));
}"""


def test_shuffles_and_votes(target):
    x, out, t = RANDOM.integers(0, 99, 64, np.int32), np.zeros((11, 64), np.int64), np.arange(64)
    polymagic.compile(WARPS, target=target)[1, (16, 4)](x, out)
    warps = x.reshape(2, 32).astype(np.int64)
    sums, odd = warps.sum(1).repeat(32), ((warps & 1) << np.arange(32)).sum(1).repeat(32)
    first_odd = np.array([each[each & 1 == 1][0] for each in warps]).repeat(32)
    assert out.tolist() == np.array([
        sums, sums * 10**10, x[np.where(t % 8 >= 3, t - 3, t)], x[np.where(t % 16 < 13, t + 3, t)], x[t ^ 5],
        x[t // 4 * 4 + (t + 1) % 4], odd, np.where(t < 32, 2, 1), first_odd * (x & 1),
        np.full(64, (x & 1).sum() + 1000), 16 + t // 32 * 16,
    ]).tolist()  # fmt: skip


ATOMICS = """
__device__ int calls;
__device__ void add(double *at, double value) {
  unsigned long long *word = (unsigned long long *)at, old = 0, assumed;
  do {
    assumed = old;
    old = atomicCAS(word, assumed, __double_as_longlong(value + __longlong_as_double(assumed)));
  } while (assumed != old);
}
__global__ void atomics(const int *x, int *ints, unsigned *counts, float *floats, double *doubles, int *slots) {
  __shared__ int own;
  int i = blockIdx.x * blockDim.x + threadIdx.x, v = x[i];
  if (!threadIdx.x) own = 0;
  __syncthreads();
  atomicSub(&own, v);
  __syncthreads();
  if (!threadIdx.x) atomicAdd(ints, own), atomicAdd(&calls, 1);
  atomicMin(ints + 1, -v), atomicMax(ints + 2, v), atomicOr(ints + 3, v), atomicXor(ints + 4, v);
  atomicInc(counts, 9), atomicDec(counts + 1, 9);
  slots[atomicAdd(counts + 2, 1)] = v;
  atomicAdd(floats, v), atomicExch(floats + 1, 2.5f);
  atomicAdd(doubles, 0.5), add(doubles + 1, v);
}"""


def test_atomics(target):
    kernel, x = polymagic.compile(ATOMICS, target=target), RANDOM.integers(0, 99, 96, np.int32)
    ints, counts, floats, doubles, slots = map(np.zeros, (5, 3, 2, 2, 96), ("i", "I", "f", "d", "i"))
    kernel[3, 32](x, ints, counts, floats, doubles, slots)
    assert ints.tolist() == [-x.sum(), -x.max(), x.max(), np.bitwise_or.reduce(x), np.bitwise_xor.reduce(x)]
    assert counts.tolist() == [6, 4, 96] and sorted(slots) == sorted(x) and kernel.globals["calls"] == 3
    assert floats.tolist() == [x.sum(), 2.5] and doubles.tolist() == [48, x.sum()]


VECTORS = """
__device__ float4 operator+(const float4 &a, const float4 &b) { return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w); }
__global__ void vectors(const float4 *a, float *b, uchar4 *pixels, int skip) {
  extern __shared__ char bytes[];
  float4 *tile = reinterpret_cast<float4 *>(bytes);
  int t = threadIdx.x;
  tile[t] = a[t];
  __syncthreads();
  float4 other = tile[blockDim.x - 1 - t], own;
  own = reinterpret_cast<float4 &>(b[4 * t + skip]);
  ((float4 *)b)[t] = other + own;
  uchar4 pixel = pixels[t];
  pixels[t] = {pixel.w, pixel.z, pixel.y, pixel.x};
}"""


def test_vectors_in_global_and_dynamic_shared_memory(target):
    kernel, (a, b) = polymagic.compile(VECTORS, target=target), RANDOM.random((2, 32, 4), "f")
    pixels = RANDOM.integers(0, 256, (32, 4), np.uint8)
    want, turned = a[::-1] + b, pixels[:, ::-1].copy()
    kernel[1, 32, 0, 512](a, b, pixels, 0)
    assert (b == want).all() and (pixels == turned).all()
    if counters := kernel.last_run.counters:
        assert (counters.loads, counters.stores, counters.load_sectors) == (4 * 32, 3 * 32, 16 + 16 + 4)
    with pytest.raises(ValueError, match=r"line 10: a `float4` in `b` is not aligned to 16 bytes, in thread"):
        kernel[1, 32, 0, 512](a, np.zeros(256, "f"), pixels, 1)
    with pytest.raises(IndexError, match=r"line 7: .* `bytes`.* in thread \(31, 0, 0\) of block \(0, 0, 0\)"):
        kernel[1, 32, 0, 496](a, b, pixels, 0)


CXX = """
struct Pair { int key; float weight; };
namespace mine { __constant__ int table[3] = {5, 6, 7}; }
template <typename T> __device__ void swap(T &a, T &b) { T old = a; a = b; b = old; }
template <int N> __device__ int times(int x, int more = 1) { return N * x + more; }
__device__ int kind(int) { return 1; }
__device__ int kind(float) { return 2; }
__global__ void dot(Pair *pairs, int *out, const float *missing, bool flag) {
  __shared__ int first[2], second[2];
  int a = 1, b = 2, *from = first, *to = second;
  swap(a, b);
  from[0] = 3;
  for (int k = 0; k < out[0]; k++) { to[0] = from[0] * 2; swap(from, to); }
  auto &last = out[1];
  last = 10 * a + b;
  Pair own = pairs[1];
  pairs[0] = Pair{own.key + 1, sqrt(own.weight)};
  out[2] = times<3>(4) + kind(1) + 10 * kind(1.0f);
  out[3] = static_cast<int>(2.7f) + int(flag) + (missing == nullptr) + mine::table[a] + max(a, 9u) + min(2.5f, b);
  out[4] = from[0];
  float acc[2][2] = {};
  for (int i = 0; i < 2; i++) for (int j = 1; j >= 0; j--) acc[i][j] += i + 2 * j;
  out[5] = acc[1][1] + abs(-1.5f) + __clz(1);
}"""


def test_the_cxx_that_kernels_use(target):
    pairs, out = np.array([(0, 0), (4, 9)], "i4, f4"), np.array([3, 0, 0, 0, 0, 0], "i")
    polymagic.compile(CXX, target=target)[1, 1](pairs, out, None, True)
    assert pairs.tolist() == [(5, 3), (4, 9)] and out.tolist() == [3, 21, 34, 21, 24, 35]


@pytest.mark.parametrize(
    "source", [TILED, WARPS, ATOMICS, VECTORS], ids=["tiled", "warps", "atomics", "vectors"]
)
def test_the_ptx_assembles(source):
    kernel = polymagic.compile(source)[1, 64, 0, 512]
    try:
        usage = ptxas.report(kernel.code("ptx", arch="sm_90"), "sm_90")
    except polymagic.DeviceError as error:
        assert "PATH" in str(error)
        pytest.skip("there is no ptxas")
    assert usage[kernel.name].stack_bytes == 0


@pytest.mark.parametrize("name", ["gemm", "nussinov", "trisolv"])
def test_our_own_cuda_c_reads_back_and_gives_the_same_bits(name):
    (kernel,) = (each for each in KERNELS if each.name == name)
    assert read_back.check(kernel.source, *kernel.arguments("small"))


def test_large_private_arrays_run_or_are_refused(target):
    source = "__global__ void k(int *x) { int a[16000] = {}; a[x[threadIdx.x]] = 7; __syncthreads(); x[threadIdx.x] = a[3]; }"
    try:
        polymagic.compile(source, target=target)[1, 1024](x := np.full(1024, 3, "i4"))
    except polymagic.DeviceError as error:
        assert target == "opencl" and "too little stack" in str(error)
    else:
        assert (x == 7).all()


def test_a_kernel_runs_through_cupy(cupy):
    kernel, (A, B, C) = polymagic.compile(TILED), RANDOM.random((3, 8, 8), "f")
    kernel[1, (8, 8)](8, cupy.asarray(A), B, C)
    assert kernel.last_run.target == "cuda" and (in_order(A, B) == C).all()


def test_a_configured_kernel_pickles_with_its_grid():
    kernel = polymagic.compile(TILED, target="sim")[lambda n, *_: (n // 8, n // 8), (8, 8)]
    A, B, C = RANDOM.random((3, 16, 16), "f")
    pickle.loads(pickle.dumps(kernel))(16, A, B, C)
    assert (in_order(A, B) == C).all()


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("template <int N> __global__ void k(int *x) { x[0] = N; }", "is a template"),
        ("__global__ void k(int *x) { auto f = [](int a) { return a; }; x[0] = f(1); }", "lambda"),
        ("struct S { int a; __device__ int get() { return a; } };\n__global__ void k(int *x) { S s; x[0] = s.get(); }", "member function"),
        ("struct S { int a = 1; };\n__global__ void k(int *x) { S s{}; x[0] = s.a; }", "first values"),
        ("__global__ void k(int *x) { int *p = new int; }", "`new`"),
        ("__global__ void k(int *x) { int a[2] = {}; for (int v : a) x[0] = v; }", "range-based"),
        ("__global__ void k(int *x) { if (x[0] = 1; x[1]) x[2] = 1; }", "initialization statements"),
        ('__global__ void k(int *x) { printf("%d", x[0]); }', "`printf`"),
        ("__global__ void k(int *x) { __threadfence(); }", "`__threadfence`"),
        ("__global__ void k(int n) { __shared__ int a[n]; a[0] = 1; }", "must be a constant"),
        ("__global__ void k(int n, int *x) { int a[n]; x[0] = a[0]; }", "must be a constant"),
        ("__global__ void k(int *x) { int a[2]; atomicAdd(a, 1); }", "thread's own"),
        ("__global__ void k(int *x) { ((char *)x)[threadIdx.x] = 1; }", "a part of an element"),
        ("__global__ void k(int *x) { __shared__ int s[2]; int *p = x[0] ? x : s; *p = 1; }", "moves between global, shared"),
        ("__global__ int k(int *x) { return 1; }", "`void`"),
        ("__global__ void k(int *x) { x[0] = y; }", "undeclared identifier 'y'"),
    ],
)  # fmt: skip
def test_what_is_not_supported_is_named(source, words):
    with pytest.raises(polymagic.SourceError, match=words):
        polymagic.compile(source)


def test_a_launch_is_checked():
    kernel, x = (
        polymagic.compile("__global__ void k(int *x) { extern __shared__ int s[]; s[0] = 1; }"),
        np.zeros(1, "i"),
    )
    for key, error in [((1, 1025), ValueError), ((1, (64, 32)), ValueError), ((0, 1), ValueError), ((1.5, 1), TypeError), (1, TypeError), ((1, 1, 64), ValueError), ((1, 1, 0, 1 << 20), polymagic.DeviceError)]:  # fmt: skip
        with pytest.raises(error):
            kernel[key](x)
    with pytest.raises(TypeError, match=r"k\[grid, block\]"):
        kernel(x)
    with pytest.raises(ValueError, match="written for a GPU"):
        kernel.using(target="cpu")
    with pytest.raises(TypeError, match="no plan"):
        kernel[1, 1].plan()


def test_bits_are_reversed_and_constants_come_from_python():
    kernel = polymagic.compile(
        """__constant__ uint table[2];
        __global__ void k(uint *x, float *y) {
          x[threadIdx.x] = __brev(table[threadIdx.x]);
          y[threadIdx.x] = threadIdx.x ? __frcp_rn(4) + fdividef(1, 2) : -CUDART_INF_F;
        }""",
        target="sim",
    )
    kernel.globals["table"][:] = 6, 0xF0000001
    kernel[1, 2](x := np.zeros(2, "u4"), y := np.zeros(2, "f"))
    assert x.tolist() == [0x60000000, 0x8000000F] and y.tolist() == [-np.inf, 0.75]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("x[0] = __shfl_down(x[0], 1);", "Use `__shfl_down_sync`"),
        ("dim3 b = blockDim;", "`blockDim` as a whole"),
    ],
)
def test_old_shuffles_and_whole_places_are_refused_with_a_cure(line, words):
    with pytest.raises(polymagic.SourceError, match=words):
        polymagic.compile(f"__global__ void k(float *x) {{ {line} }}")

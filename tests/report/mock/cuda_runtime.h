// Enough of CUDA to run an exported file on the CPU. A block's threads are coroutines.
// Device memory is unreadable outside kernels and copies, and a copy's direction is checked.
#pragma once
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <functional>
#include <map>
#include <vector>

#define __global__
#define __device__
#define __shared__ static

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
inline dim3 threadIdx, blockIdx, gridDim;
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
using cudaEvent_t = void *;

namespace mock {
inline std::map<void *, size_t> memory;
inline cudaError_t last;
inline ucontext_t scheduler, threads[1024];
inline unsigned current;
inline bool ended[1024];
inline std::function<void()> kernel;

inline void expose(bool open) {
  for (auto [start, size] : memory) mprotect(start, size, open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

inline void launch(dim3 grid, dim3 block, std::function<void()> body) {
  static char stacks[1024][1 << 16];
  unsigned count = block.x * block.y * block.z;
  if (count > 1024 || grid.y > 65535 || grid.z > 65535) last = cudaErrorInvalidValue;
  kernel = body, gridDim = grid;
  expose(true);
  for (unsigned long b = 0; !last && b < 1ul * grid.x * grid.y * grid.z; b++) {
    blockIdx = dim3(b % grid.x, b / grid.x % grid.y, b / grid.x / grid.y);
    for (unsigned t = 0; t < count; t++) {
      getcontext(&threads[t]);
      threads[t].uc_stack.ss_sp = stacks[t], threads[t].uc_stack.ss_size = sizeof stacks[t];
      threads[t].uc_link = &scheduler, ended[t] = false;
      makecontext(&threads[t], [] { kernel(), ended[current] = true; }, 0);
    }
    for (bool any = true; any;)
      for (current = 0, any = false; current < count; current++) {
        threadIdx = dim3(current % block.x, current / block.x % block.y, current / block.x / block.y);
        if (!ended[current]) any = true, swapcontext(&scheduler, &threads[current]);
      }
  }
  expose(false);
}
}  // namespace mock

inline void __syncthreads() { swapcontext(&mock::threads[mock::current], &mock::scheduler); }
template <class T> T __shfl_xor_sync(unsigned, T value, int mask) {
  static T lanes[1024];
  lanes[mock::current] = value;
  __syncthreads();
  value = lanes[mock::current ^ mask];
  __syncthreads();
  return value;
}
template <class T, class V> void atomicAdd(T *at, V value) { *at += value; }
template <class T, class V> void atomicMin(T *at, V value) { *at = *at < (T)value ? *at : value; }
template <class T, class V> void atomicMax(T *at, V value) { *at = *at > (T)value ? *at : value; }
template <class T, class V> void atomicAnd(T *at, V value) { *at &= value; }
template <class T, class V> void atomicOr(T *at, V value) { *at |= value; }
template <class T, class V> void atomicXor(T *at, V value) { *at ^= value; }
inline long __mul64hi(long a, long b) { return (__int128)a * b >> 64; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }

inline cudaError_t cudaMalloc(void **start, size_t size) {
  *start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memset(*start, 0x55, mock::memory[*start] = size);
  mock::expose(false);
  return cudaSuccess;
}
inline cudaError_t cudaFree(void *start) {
  if (start) munmap(start, mock::memory.at(start)), mock::memory.erase(start);
  return cudaSuccess;
}
inline cudaError_t cudaMemcpy(void *to, const void *from, size_t size, cudaMemcpyKind kind) {
  auto at = mock::memory.find(kind == cudaMemcpyHostToDevice ? to : (void *)from);
  if (at == mock::memory.end() || size > at->second) return cudaErrorInvalidValue;
  mock::expose(true), memcpy(to, from, size), mock::expose(false);
  return cudaSuccess;
}
inline cudaError_t cudaMemset(void *to, int value, size_t size) {
  mock::expose(true), memset(to, value, size), mock::expose(false);
  return cudaSuccess;
}
inline cudaError_t cudaGetLastError() { return mock::last; }
inline const char *cudaGetErrorString(cudaError_t) { return "invalid argument"; }
inline cudaError_t cudaEventCreate(cudaEvent_t *) { return cudaSuccess; }
inline cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventRecord(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventElapsedTime(float *time, cudaEvent_t, cudaEvent_t) { return *time = 0, cudaSuccess; }

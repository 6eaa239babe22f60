/* What nvcc knows without being told. A function with no body here is translated by its name, in kernel.py. */
#pragma clang system_header
#define __CUDACC__ 1
#define __global__ __attribute__((annotate("global")))
#define __shared__ __attribute__((annotate("shared")))
#define __device__
#define __host__
#define __constant__
#define __managed__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define restrict __restrict__

#include <assert.h>
#undef static_assert
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#undef NULL
#define NULL nullptr

typedef unsigned int uint;
typedef unsigned short ushort;
typedef unsigned long ulong;
int printf(const char *, ...), abs(int);
long abs(long), labs(long);
long long abs(long long), llabs(long long);
void *malloc(size_t), *memset(void *, int, size_t), *memcpy(void *, const void *, size_t);

#define __VECTORS(name, T) \
  struct __align__(2 * sizeof(T)) name##2 { T x, y; }; \
  struct name##3 { T x, y, z; }; \
  struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  name##2 make_##name##2(T x, T y) { return {x, y}; } \
  name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
__VECTORS(char, signed char) __VECTORS(uchar, unsigned char) __VECTORS(short, short) __VECTORS(ushort, ushort)
__VECTORS(int, int) __VECTORS(uint, uint) __VECTORS(long, long) __VECTORS(ulong, ulong)
__VECTORS(longlong, long long) __VECTORS(ulonglong, unsigned long long) __VECTORS(float, float)
__VECTORS(double, double)
typedef uint3 dim3;
extern const uint3 threadIdx, blockIdx, blockDim, gridDim;
const int warpSize = 32;

void __syncthreads(), __syncwarp(uint = ~0u), __threadfence(), __threadfence_block();
int __syncthreads_count(int), __syncthreads_and(int), __syncthreads_or(int);
int __all_sync(uint, int), __any_sync(uint, int), __uni_sync(uint, int);
uint __ballot_sync(uint, int), __activemask();
template <class T> T __shfl_sync(uint, T, int, int = 32);
template <class T> T __shfl_up_sync(uint, T, uint, int = 32);
template <class T> T __shfl_down_sync(uint, T, uint, int = 32);
template <class T> T __shfl_xor_sync(uint, T, int, int = 32);
/* These are from before masks, and are declared so that they can be refused by name. */
int __all(...), __any(...), __ballot(...), __shfl(...), __shfl_up(...), __shfl_down(...), __shfl_xor(...);

#define __ATOMIC(name) template <class T> T atomic##name(T *, decltype(T()));
__ATOMIC(Add) __ATOMIC(Sub) __ATOMIC(Exch) __ATOMIC(Min) __ATOMIC(Max) __ATOMIC(And) __ATOMIC(Or) __ATOMIC(Xor)
template <class T> T atomicCAS(T *, decltype(T()), decltype(T()));
uint atomicInc(uint *, uint), atomicDec(uint *, uint);

template <class A, class B> decltype(A() + B()) min(A, B);
template <class A, class B> decltype(A() + B()) max(A, B);
template <class T> T __ldg(const T *at) { return *at; }

#define __OF_ONE(name) float name(float); template <class T> double name(T x) { return name((double)x); }
__OF_ONE(sqrt) __OF_ONE(cbrt) __OF_ONE(fabs) __OF_ONE(floor) __OF_ONE(ceil) __OF_ONE(trunc) __OF_ONE(round)
__OF_ONE(rint) __OF_ONE(exp) __OF_ONE(exp2) __OF_ONE(expm1) __OF_ONE(log) __OF_ONE(log2) __OF_ONE(log10)
__OF_ONE(log1p) __OF_ONE(sin) __OF_ONE(cos) __OF_ONE(tan) __OF_ONE(asin) __OF_ONE(acos) __OF_ONE(atan)
__OF_ONE(sinh) __OF_ONE(cosh) __OF_ONE(tanh) __OF_ONE(erf) __OF_ONE(erfc)
#define __OF_TWO(name) \
  float name(float, float); \
  template <class A, class B> double name(A a, B b) { return name((double)a, (double)b); }
__OF_TWO(pow) __OF_TWO(hypot) __OF_TWO(atan2) __OF_TWO(fmod) __OF_TWO(fmin) __OF_TWO(fmax) __OF_TWO(copysign)
float fma(float, float, float), ldexp(float, int);
float pow(float x, int n) { return powf(x, n); }
float abs(float x) { return fabsf(x); }
double abs(double x) { return fabs(x); }
int ilogb(double x) { return logb(x); }
float rsqrtf(float x) { return 1 / sqrtf(x); }
float rsqrt(float x) { return 1 / sqrtf(x); }
double rsqrt(double x) { return 1 / sqrt(x); }
void sincosf(float x, float *sine, float *cosine) { *sine = sinf(x), *cosine = cosf(x); }
void sincos(double x, double *sine, double *cosine) { *sine = sin(x), *cosine = cos(x); }

/* The fast forms are as accurate as the others here. */
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __powf powf
#define __sincosf sincosf
#define __fmaf_rn fmaf
#define __fsqrt_rn sqrtf
#define __fdividef __fdiv_rn
#define fdividef __fdiv_rn
#define CUDART_INF_F INFINITY
#define __ROUNDED(name, sign) \
  float __f##name##_rn(float a, float b) { return a sign b; } \
  double __d##name##_rn(double a, double b) { return a sign b; }
__ROUNDED(add, +) __ROUNDED(sub, -) __ROUNDED(mul, *) __ROUNDED(div, /)
float __frcp_rn(float x) { return 1 / x; }
float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
int __float2int_rn(float x) { return rintf(x); }

#define __BITS(name, From, To) To name(From x) { return *(To *)&x; }
__BITS(__float_as_int, float, int) __BITS(__int_as_float, int, float) __BITS(__float_as_uint, float, uint)
__BITS(__uint_as_float, uint, float) __BITS(__double_as_longlong, double, long long)
__BITS(__longlong_as_double, long long, double)
int __popc(uint x) { return __builtin_popcount(x); }
int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
int __ffs(int x) { return x ? __popc(x ^ (x - 1u)) : 0; }
int __clz(uint x) { return x |= x >> 1, x |= x >> 2, x |= x >> 4, x |= x >> 8, __popc(~(x | x >> 16)); }
uint __brev(uint x) {
  uint reversed = 0;
  for (int k = 0; k < 32; k++) reversed = reversed << 1 | x >> k & 1;
  return reversed;
}
uint __umulhi(uint a, uint b) { return (ulong)a * b >> 32; }

namespace std {
using ::abs, ::min, ::max, ::sqrt, ::exp, ::log, ::pow, ::fabs, ::sin, ::cos, ::tanh, ::floor, ::ceil;
using ::size_t, ::int32_t, ::uint32_t, ::int64_t, ::uint64_t, ::uint8_t;
}

// nvcc fuses a plain product into a sum, which changes the bits. It never fuses these.
__device__ inline float mul(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double mul(double a, double b) { return __dmul_rn(a, b); }

template <class T> __device__ inline T wrap_add(T a, T b) { return (unsigned long)a + b; }

template <class T> __device__ inline T wrap_sub(T a, T b) { return (unsigned long)a - b; }

template <class T> __device__ inline T wrap_mul(T a, T b) { return (unsigned long)a * b; }

template <class T> __device__ inline T wrap_neg(T a) { return -(unsigned long)a; }

template <class T> __device__ inline T wrap_abs(T a) { return a < 0 ? -(unsigned long)a : a; }

template <class T> __device__ inline T shl(T a, T b) { return (unsigned long)a << (b & (8 * sizeof(T) - 1)); }

template <class T> __device__ inline T shr(T a, T b) { return a >> (b & (8 * sizeof(T) - 1)); }

template <class T> __device__ inline T least(T a, T b) { return a < b || b != b ? a : b; }

template <class T> __device__ inline T most(T a, T b) { return a > b || b != b ? a : b; }

__device__ inline long floordiv(long a, long b) { return a / b - (a % b < 0); }

__device__ inline long floormod(long a, long b) { return a % b + (a % b < 0) * b; }

template <class T> __device__ inline T saturate(double a, T low, T high) {
  return a != a ? 0 : a <= low ? low : a >= high ? high : (T)a;
}

// `failed` points to a zero in device memory, which a bad subscript or a zero divisor sets.
__device__ inline bool check(volatile int *failed, bool holds) {
  if (!holds) *failed = 1;
  return holds;
}

template <class T> __device__ inline T quotient(volatile int *failed, T a, T b) {
  if (b == 0) *failed = 1;
  return b == 0 ? 0 : b < 0 && b == (T)-1 ? (T)-(unsigned long)a : a / b;
}

template <class T> __device__ inline T modulo(volatile int *failed, T a, T b) {
  if (b == 0) *failed = 1;
  return b == 0 || (b < 0 && b == (T)-1) ? 0 : a % b;
}

__device__ inline long checked_add(volatile int *failed, long a, long b) {
  __int128 whole = (__int128)a + b;
  if (whole != (long)whole) *failed = 1;
  return whole;
}

__device__ inline long checked_sub(volatile int *failed, long a, long b) {
  __int128 whole = (__int128)a - b;
  if (whole != (long)whole) *failed = 1;
  return whole;
}

__device__ inline long checked_mul(volatile int *failed, long a, long b) {
  __int128 whole = (__int128)a * b;
  if (whole != (long)whole) *failed = 1;
  return whole;
}

template <class S, class T> __device__ inline T bitcast(S from, T to) {
  memcpy(&to, &from, sizeof to);
  return to;
}

T wrap_add(T a, T b) { return (unsigned long)a + b; }

T wrap_sub(T a, T b) { return (unsigned long)a - b; }

T wrap_mul(T a, T b) { return (unsigned long)a * b; }

T wrap_neg(T a) { return -(unsigned long)a; }

T wrap_abs(T a) { return a < 0 ? -(unsigned long)a : a; }

T wrap_not(T a) { return ~a; }

T shl(T a, T b) { return (unsigned long)a << (b & (8 * sizeof(T) - 1)); }

T shr(T a, T b) { return a >> (b & (8 * sizeof(T) - 1)); }

T least(T a, T b) { return a < b || b != b ? a : b; }

T most(T a, T b) { return a > b || b != b ? a : b; }

T floordiv(T a, T b) { return a / b - (a % b < 0); }

T floormod(T a, T b) { return a % b + (a % b < 0) * b; }

T saturate(S a, T low, T high) { return a != a ? 0 : a <= low ? low : a >= high ? high : (T)a; }

T bitcast(S a) {
  union { S from; T to; } both = {a};
  return both.to;
}

bool check($failure, bool holds) {
  if (!holds) $fail;
  return holds;
}

bool inside($failure, long index, long extent) {
  bool holds = (unsigned long)index < (unsigned long)extent;
  if (!holds) $fail_at_index;
  return holds;
}

T quotient($failure, T a, T b) {
  if (b == 0) $fail;
  return b == 0 ? a : b < 0 && b == (T)-1 ? (T)-(unsigned long)a : a / b;
}

T modulo($failure, T a, T b) {
  if (b == 0) $fail;
  return b == 0 || (b < 0 && b == (T)-1) ? 0 : a % b;
}

long checked_add($failure, long a, long b) {
  long low = (unsigned long)a + b;
  if (((a ^ low) & (b ^ low)) < 0) $fail;
  return low;
}

long checked_sub($failure, long a, long b) {
  long low = (unsigned long)a - b;
  if (((a ^ b) & (a ^ low)) < 0) $fail;
  return low;
}

long checked_mul($failure, long a, long b) {
  long low = (unsigned long)a * b;
  if ($high_product != low >> 63) $fail;
  return low;
}

float from_half(unsigned short a) {
  int exponent = a >> 10 & 31, fraction = a & 1023;
  float size = ldexp((float)(exponent ? fraction + 1024 : fraction), (exponent ? exponent : 1) - 25);
  if (exponent == 31) size = fraction ? NAN : INFINITY;
  return a >> 15 ? -size : size;
}

unsigned short to_half(T a) {
  T size = fabs(a);
  int sign = signbit(a) ? 0x8000 : 0;
  if (!(size < 65520)) return sign | (a != a ? 0x7E00 : 0x7C00);
  int exponent = size * 16384 < 1 ? -14 : ilogb(size);
  return sign | ((exponent + 14) * 1024 + (int)rint(ldexp(size, 10 - exponent)));
}

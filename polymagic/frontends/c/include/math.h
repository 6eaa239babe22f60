#pragma once
#define __ONE(name) double name(double); float name##f(float);
#define __TWO(name) double name(double, double); float name##f(float, float);
__ONE(sqrt) __ONE(cbrt) __ONE(fabs) __ONE(floor) __ONE(ceil) __ONE(trunc) __ONE(round) __ONE(rint)
__ONE(nearbyint) __ONE(exp) __ONE(exp2) __ONE(expm1) __ONE(log) __ONE(log2) __ONE(log10)
__ONE(log1p) __ONE(logb) __ONE(sin) __ONE(cos) __ONE(tan) __ONE(asin) __ONE(acos) __ONE(atan)
__ONE(sinh) __ONE(cosh) __ONE(tanh) __ONE(asinh) __ONE(acosh) __ONE(atanh) __ONE(erf) __ONE(erfc)
__ONE(tgamma) __ONE(lgamma)
__TWO(pow) __TWO(hypot) __TWO(atan2) __TWO(fmod) __TWO(remainder) __TWO(fmin) __TWO(fmax)
__TWO(fdim) __TWO(copysign) __TWO(nextafter)
double fma(double, double, double), ldexp(double, int), scalbn(double, int);
float fmaf(float, float, float), ldexpf(float, int), scalbnf(float, int);
double frexp(double, int *), modf(double, double *);
float frexpf(float, int *), modff(float, float *);
long lround(double), lroundf(float), lrint(double), lrintf(float);
long long llround(double), llroundf(float), llrint(double), llrintf(float);

#define isnan(x) __builtin_isnan(x)
#define isinf(x) __builtin_isinf(x)
#define isfinite(x) __builtin_isfinite(x)
#define signbit(x) __builtin_signbit(x)
#define INFINITY __builtin_inff()
#define HUGE_VALF __builtin_inff()
#define HUGE_VAL __builtin_inf()
#define NAN __builtin_nanf("")

static double __polymagic_frexp(double _x, int *_power) {
  *_power = _x && isfinite(_x) ? (int)__builtin_logb(_x) + 1 : 0;
  return __builtin_ldexp(_x, -*_power);
}
static double __polymagic_modf(double _x, double *_whole) {
  *_whole = __builtin_trunc(_x);
  return __builtin_copysign(isinf(_x) ? 0 : _x - *_whole, _x);
}
static float __polymagic_frexpf(float _x, int *_power) { return __polymagic_frexp(_x, _power); }
static float __polymagic_modff(float _x, float *_whole) {
  *_whole = __builtin_truncf(_x);
  return __builtin_copysignf(isinf(_x) ? 0 : _x - *_whole, _x);
}

#define M_E 2.718281828459045
#define M_LOG2E 1.4426950408889634
#define M_LOG10E 0.4342944819032518
#define M_LN2 0.6931471805599453
#define M_LN10 2.302585092994046
#define M_PI 3.141592653589793
#define M_PI_2 1.5707963267948966
#define M_PI_4 0.7853981633974483
#define M_1_PI 0.3183098861837907
#define M_2_PI 0.6366197723675814
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476

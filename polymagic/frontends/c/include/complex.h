#pragma once
#define complex _Complex
#define _Complex_I 1.0iF
#define I _Complex_I
#define CMPLX(x, y) ((double _Complex){(x), (y)})
#define CMPLXF(x, y) ((float _Complex){(x), (y)})

#define __NAN(x) __builtin_isnan(x)
#define __INF(x) __builtin_isinf(x)
#define __FINITE(x) __builtin_isfinite(x)
#define __SIGNED(f, size, x) __builtin_copysign##f(size, x)

/* The functions on parts of type `T`, whose names end in `f`. A product or a quotient whose parts are both
   NaN is looked at again, since Annex G wants it infinite or zero if an operand makes it so. `cexp` and
   `csqrt` scale what might overflow, or lose digits as a denormal. */
#define __COMPLEX(T, f) \
  T creal##f(T _Complex), cimag##f(T _Complex), cabs##f(T _Complex), carg##f(T _Complex); \
  T _Complex conj##f(T _Complex), cexp##f(T _Complex), clog##f(T _Complex), csqrt##f(T _Complex); \
  T _Complex cpow##f(T _Complex, T _Complex), csin##f(T _Complex), ccos##f(T _Complex); \
  static T __polymagic_creal##f(T _Complex _z) { return __real__ _z; } \
  static T __polymagic_cimag##f(T _Complex _z) { return __imag__ _z; } \
  static T _Complex __polymagic_conj##f(T _Complex _z) { return ~_z; } \
  static T __polymagic_cabs##f(T _Complex _z) { return __builtin_hypot##f(__real__ _z, __imag__ _z); } \
  static T __polymagic_carg##f(T _Complex _z) { return __builtin_atan2##f(__imag__ _z, __real__ _z); } \
  static T _Complex __polymagic_cexp##f(T _Complex _z) { \
    double _x = __real__ _z, _y = __imag__ _z; \
    double _head = _x > 709 ? 709 : 0, _size = __builtin_exp(_x - _head), _more = __builtin_exp(_head); \
    int _lost = __INF(_x) && !__FINITE(_y); \
    return (T _Complex){_lost ? _size : _more * __builtin_cos(_y) * _size, \
                        !_y ? _y : _lost ? __SIGNED(, _size - _size, _y) : _more * __builtin_sin(_y) * _size}; \
  } \
  static T _Complex __polymagic_csqrt##f(T _Complex _z) { \
    T _x = __real__ _z, _y = __imag__ _z; \
    T _root = __builtin_fabs##f(_x) > 1 || __builtin_fabs##f(_y) > 1 ? 0.5f : 0x1p30f; \
    T _p = _x * _root * _root, _q = _y * _root * _root; \
    T _large = __INF(_y) ? __builtin_inff() \
                         : __builtin_sqrt##f((__builtin_hypot##f(_p, _q) + __builtin_fabs##f(_p)) / 2) / _root; \
    T _small = __INF(_y) || !_x ? _large : __builtin_fabs##f(_y) / (2 * _large); \
    return (T _Complex){_x < 0 ? _small : _large, __SIGNED(f, _x < 0 ? _large : _small, _y)}; \
  } \
  static T _Complex __polymagic_cmul##f(T _Complex _z, T _Complex _w) { \
    T _a = __real__ _z, _b = __imag__ _z, _c = __real__ _w, _d = __imag__ _w; \
    T _x = _a * _c - _b * _d, _y = _a * _d + _b * _c; \
    if (__NAN(_x) & __NAN(_y)) { \
      int _left = __INF(_a) || __INF(_b), _right = __INF(_c) || __INF(_d); \
      if (_left || _right || __INF(_a * _c) || __INF(_b * _d) || __INF(_a * _d) || __INF(_b * _c)) { \
        T _p = _left || __NAN(_a) ? __SIGNED(f, !!__INF(_a), _a) : _a; \
        T _q = _left || __NAN(_b) ? __SIGNED(f, !!__INF(_b), _b) : _b; \
        T _r = _right || __NAN(_c) ? __SIGNED(f, !!__INF(_c), _c) : _c; \
        T _s = _right || __NAN(_d) ? __SIGNED(f, !!__INF(_d), _d) : _d; \
        _x = __builtin_inff() * (_p * _r - _q * _s), _y = __builtin_inff() * (_p * _s + _q * _r); \
      } \
    } \
    return (T _Complex){_x, _y}; \
  } \
  static T _Complex __quotient##f(T _x, T _y, T _a, T _b, T _c, T _d) { \
    if (__NAN(_x) & __NAN(_y)) { \
      if (!_c && !_d && !(__NAN(_a) && __NAN(_b))) { \
        _x = __SIGNED(f, __builtin_inff(), _c) * _a, _y = __SIGNED(f, __builtin_inff(), _c) * _b; \
      } else if ((__INF(_a) || __INF(_b)) && __FINITE(_c) && __FINITE(_d)) { \
        T _p = __SIGNED(f, !!__INF(_a), _a), _q = __SIGNED(f, !!__INF(_b), _b); \
        _x = __builtin_inff() * (_p * _c + _q * _d), _y = __builtin_inff() * (_q * _c - _p * _d); \
      } else if ((__INF(_c) || __INF(_d)) && __FINITE(_a) && __FINITE(_b)) { \
        T _r = __SIGNED(f, !!__INF(_c), _c), _s = __SIGNED(f, !!__INF(_d), _d); \
        _x = 0 * (_a * _r + _b * _s), _y = 0 * (_b * _r - _a * _s); \
      } \
    } \
    return (T _Complex){_x, _y}; \
  }
__COMPLEX(double, )
__COMPLEX(float, f)

/* Floats are divided in doubles, where nothing can overflow. */
static float _Complex __polymagic_cdivf(float _Complex _z, float _Complex _w) {
  double _a = __real__ _z, _b = __imag__ _z, _c = __real__ _w, _d = __imag__ _w, _norm = _c * _c + _d * _d;
  return __quotientf((_a * _c + _b * _d) / _norm, (_b * _c - _a * _d) / _norm, _a, _b, _c, _d);
}

/* Smith's method, with the operands scaled away from the ends of the range, as GCC 12 and later do it. */
static double _Complex __polymagic_cdiv(double _Complex _z, double _Complex _w) {
  const double _huge = __DBL_MAX__ / 2, _tiny = __DBL_MIN__, _room = _huge * __DBL_EPSILON__;
  int _steep = __builtin_fabs(__real__ _w) < __builtin_fabs(__imag__ _w);
  double _size = __builtin_fabs(_steep ? __imag__ _w : __real__ _w);
  double _p = __builtin_fabs(__real__ _z), _q = __builtin_fabs(__imag__ _z);
  int _faint = _size < _room && ((_p < _tiny && _q < _room) || (_q < _tiny && _p < _room));
  double _scale = _size >= _huge ? 0.5 : _size < __DBL_EPSILON__ || _faint ? 1 / __DBL_EPSILON__ : 1;
  double _a = __real__ _z * _scale, _b = __imag__ _z * _scale;
  double _c = __real__ _w * _scale, _d = __imag__ _w * _scale;
  double _minor = _steep ? _c : _d, _major = _steep ? _d : _c;
  double _ratio = _minor / _major, _norm = _minor * _ratio + _major;
  double _u = __builtin_fabs(_ratio) > _tiny ? _a * _ratio : _minor * (_a / _major);
  double _v = __builtin_fabs(_ratio) > _tiny ? _b * _ratio : _minor * (_b / _major);
  return __quotient((_steep ? _u + _b : _v + _a) / _norm, (_steep ? _v - _a : _b - _u) / _norm, _a, _b, _c, _d);
}

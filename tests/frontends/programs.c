// Each function `f` must give gcc's bits for each `call:`. With `parallel`, the first call must
// also keep several of the simulator's threads busy, without falling back.

// test: clauses_of_for_may_be_missing
// call: 20, f8(20)
#define FOREVER for (;;)
int f(int n, double *A) {
  int i = 0, turns = 0;
  for (; i < n / 2; i++) A[i] = 1;
  for (i = i + 1; i < n;) A[i++] = 2;
  for (int k = 0;; k++) if (k * k > n) { turns = k; break; }
  FOREVER { if (++turns > 9) break; }
  return turns + i;
}

// test: compound_assignments_convert_both_ways parallel
// call: 90, u1(90, hi=256), i2(90, lo=-999, hi=999), f4(90), i8(90, lo=-2**40, hi=2**40)
void f(int n, unsigned char *a, short *b, float *x, long *w) {
  for (int i = 0; i < n; i++) {
    a[i] <<= 3L; a[i] /= -3; a[i] -= 200;
    b[i] *= 2.7; b[i] %= 7u; b[i]--;
    x[i] += 0.1; x[i] /= w[i]; x[i]++;
    w[i] >>= a[i] & 7; w[i] ^= ~0u; w[i] += x[i] < 1;
  }
}

// test: side_effects_in_conditions
// call: 40, i4(40, hi=4), i4(40)
int f(int n, int *A, int *B) {
  int a = 0, b = 0, c;
  for (int i = 0; i < n; i++) {
    if (A[i] > 1 && a++ % 2 || (b += 2) > 9) B[i] = A[i] ? a-- : ++b;
    c = B[i] = (a, b + 1);
    B[i] += c;
  }
  return a * 1000 + b;
}

// test: helpers_with_early_returns_and_out_parameters parallel
// call: 70, f8(70), f8(70)
static int clamp(int x, int lo, int hi) { if (x < lo) return lo; if (x > hi) return hi; return x; }
static void order(double *a, double *b) { if (*a > *b) { double t = *a; *a = *b; *b = t; } }
void f(int n, const double *A, double *B) {
  for (int i = 0; i < n; i++) {
    double p = A[clamp(i - 2, 0, n - 1)], q = A[clamp(i + 2, 0, n - 1)];
    order(&p, &q);
    B[i] = q - 2 * p;
  }
}

// test: rows_passed_to_helpers parallel
// call: 37, 21, f8(37, 21), f8(21), f8(37)
static double dot(int n, const double a[], const double *b) {
  double sum = 0;
  while (n--) sum += *a++ * *b++;
  return sum;
}
void f(int n, int m, double A[n][m], double x[m], double y[n]) {
  for (int i = 0; i < n; i++) y[i] = dot(m, A[i], x) + dot(m - 1, &A[i][1], x + 1);
}

// test: swapped_buffers parallel
// call: 5, 50, f8(50), f8(50)
// call: 4, 50, f8(50), f8(50)
// call: 3, 50, (a := f8(51))[1:], a[:-1]
static void step(int n, const double *from, double *to) {
  for (int i = 1; i < n - 1; i++) to[i] = (from[i - 1] + from[i + 1]) / 2;
}
double f(int steps, int n, double *old, double *new) {
  for (int t = 0; t < steps; t++) {
    step(n, old, new);
    double *spare = old;
    old = new;
    new = spare;
  }
  return old[n / 2];
}

// test: buffers_chosen_by_parity parallel
// call: 5, 12, 14, f4(12, 14)
void f(int steps, int n, int m, float A[n][m]) {
  float B[n][m];
  for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) B[i][j] = A[i][j];
  for (int t = 0; t < steps; t++) {
    float *from = t % 2 ? &B[0][0] : &A[0][0], *to = t % 2 ? A[0] : B[0];
    for (int i = 1; i < n; i++) {
      float *row = to + i * m;
      for (int j = 1; j < m; j++) row[j] = from[(i - 1) * m + j] - from[i * m + j - 1];
    }
  }
}

// test: casts_to_rows_and_typedefs parallel
// call: 9, 11, f8(99), f8(9, 3), f8(4, 11)
typedef double vec3[3];
void f(int n, int m, double *flat, vec3 v[], double (*rows)[m]) {
  typedef double row[m];
  row *A = (row *)flat;
  double (*B)[m] = (double (*)[m])flat;
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++)
      A[i][j] = B[i][j] * v[i][j % 3] + (*(rows + i % 4))[j] + sizeof(v[0]) + sizeof A[0];
}

// test: initializers parallel
// call: 30, i4(30)
static const int table[2][3] = {{1, 2}, {[2] = 7}};
int flat[][2] = {1, 2, 3, [2][1] = 9};
enum colour { RED, GREEN = 5, BLUE };
const double half = 1.0 / 2;
void f(int n, int *A) {
  const short weights[] = {-1, 'a', BLUE};
  for (int i = 0; i < n; i++) {
    int own[2][2] = {i, 2, {A[i]}}, single = {3};
    enum colour c = i % 2 ? RED : GREEN;
    A[i] = table[i % 2][i % 3] + flat[i % 3][i % 2] * 10 + weights[i % 3] + own[i % 2][i / 2 % 2] * half + c + single;
  }
}

// test: switch_with_fallthrough_and_default_first parallel
// call: 60, i4(60, lo=-2, hi=9), i4(60)
void f(int n, const int *kind, int *A) {
  for (int i = 0; i < n; i++) {
    switch (kind[i]) {
    default: A[i] += 1;
    case -1: case 0: A[i] *= 3; break;
    case 2 ... 4: if (i % 2) continue; A[i] = 7;
    case 6: { int t = A[i]; A[i] = t * t; }
    }
    A[i] -= 5;
  }
}

// test: exact_library_functions parallel
// call: 200, f8(200) * 9, f4(200) * 9, i8(200, lo=-50)
#include <math.h>
#include <stdlib.h>
void f(int n, double *x, float *y, long *k) {
  for (int i = 0; i < n; i++) {
    k[i] = labs(k[i]) + abs(i - 9) + lround(x[i]) + lrintf(y[i]) + isnan(x[i]) + !!signbit(y[i]) + isfinite(1 / floor(x[i]));
    k[i] += __builtin_popcount(i * 77777) + (isinf(-1 / floor(fabs(x[i]))) != 0);
    x[i] = fmod(x[i], 1.25) + round(x[i]) + trunc(x[i]) * ceil(x[i]) + fma(x[i], x[i], 0.1) + ldexp(x[i], i % 5);
    y[i] = fminf(y[i], NAN) + fmaxf(-INFINITY, rintf(y[i])) + copysignf(2, y[i]);
  }
}

// test: hashes_wrap_on_purpose parallel
// call: 300, np.uint64(2**63 + 12345), u4(300, hi=2**32), u8(300), f8(64)
#include <stdint.h>
void f(int n, uint64_t seed, uint32_t *h, uint64_t *w, const double *table) {
  for (int i = 0; i < n; i++) {
    uint64_t z = seed + i * 0x9E3779B97F4A7C15ull;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ull;
    w[i] = z;
    h[i] = h[i] * 1664525u + (table[(i * 2654435761u) % 64] > 0) + (table[z % 64] > 0) + (table[(uint8_t)(i + 200) / 4] > 0);
    if ((unsigned)(i - 5) < 10u) h[i] = 0;
  }
}

// test: narrow_counters_wrap_as_in_c
// call: 200, i4(256)
// call: 10, i4(256)
void f(int n, int *A) {
  for (unsigned char c = 250; c != (unsigned char)n; c++) A[c] += 1;
  for (signed char c = 100; c > 0; c += 9) A[c] += 2;
  for (unsigned i = 5; i < 6; i--) A[i] += 4;
}

// test: counters_that_are_not_integers parallel
// call: f8(1000)
double f(double *A) {
  double total = 0;
  for (int i = 0; i < 1e3; i++) A[i] *= 2;
  for (double x = 0; x < 1; x += 0.1) total += x * A[(int)(x * 10)];
  return total;
}

// test: blocked_by_hand parallel
// call: 23, 5, f8(23, 23), f8(23, 23)
// call: 23, 40, f8(23, 23), f8(23, 23)
#define MIN(a, b) ({ int _a = (a), _b = (b); _a < _b ? _a : _b; })
void f(int n, int size, double A[n][n], double B[n][n]) {
  for (int ii = 0; ii < n; ii += 8)
    for (int jj = 0; jj < n; jj += 8)
      for (int i = ii; i < MIN(ii + 8, n); i++)
        for (int j = jj; j < jj + 8 && j < n; j++) B[j][i] = A[i][j];
  for (int ii = 0; ii < n; ii += size)
    for (int i = ii; i < MIN(ii + size, n); i++) A[i][0] += ii;
}

// test: running_index_and_pointer_loop parallel
// call: 13, 17, f4(221), f4(221)
// call: 13, 0, f4(0), f4(0)
long f(int n, int m, float *A, float *B) {
  int k = 0;
  for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) B[k++] = i - j;
  float *p;
  for (p = A; p != A + k; ++p) *p += B[p - A];
  return p - A;
}

// test: old_style_globals parallel
// call: 20, 30, f8(20, 30)
// call: 20, 0, f8(20, 0)
// call: 0, 30, f8(0, 30)
int i, j;
double t;
double f(int n, int m, double A[n][m]) {
  i = j = t = -1;
  for (i = 0; i < n; i++) for (j = 0; j < m; j++) { t = A[i][j]; A[i][j] = t * t; }
  return i * 100 + j + t;
}

// test: pragmas_change_nothing
// call: 100, f8(100)
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
void f(int n, double *A) {
#pragma scop
#pragma omp parallel for
  for (int i = 1; i < n; i++) A[i] += A[i - 1];
#pragma endscop
#pragma GCC unroll 4
  for (int i = 0; i < n; i++) A[i] *= 2;
}
int main(int argc, char **argv) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  double *A = malloc(8 * sizeof *A);
  f(8, A);
  printf("%f\n", A[0]);
}

// test: pivoting parallel
// call: 19, f8(19, 19)
#include <math.h>
int f(int n, double A[n][n]) {
  for (int k = 0; k < n; k++) {
    int best = k;
    for (int i = k + 1; i < n; i++) if (fabs(A[i][k]) > fabs(A[best][k])) best = i;
    if (A[best][k] == 0) return k;
    for (int j = 0; j < n; j++) { double t = A[k][j]; A[k][j] = A[best][j]; A[best][j] = t; }
    for (int i = k + 1; i < n; i++) {
      double factor = A[i][k] / A[k][k];
      for (int j = k; j < n; j++) A[i][j] -= factor * A[k][j];
    }
  }
  return -1;
}

// test: median_filter_sorts_a_private_window parallel
// call: 14, 15, u1(14, 15), u1(14, 15)
void f(int n, int m, unsigned char in[n][m], unsigned char out[n][m]) {
  unsigned char w[9];
  for (int i = 1; i < n - 1; i++)
    for (int j = 1; j < m - 1; j++) {
      int k = 0;
      for (int a = -1; a <= 1; a++) for (int b = -1; b <= 1; b++) w[k++] = in[i + a][j + b];
      for (int a = 1; a < 9; a++) {
        unsigned char v = w[a];
        int b = a;
        while (b > 0 && w[b - 1] > v) { w[b] = w[b - 1]; b--; }
        w[b] = v;
      }
      out[i][j] = w[4];
    }
}

// test: scratch_argument_keeps_the_last_iteration parallel
// call: 6, 7, 9, f8(6, 7, 9), f8(9, 9), f8(9)
// call: 0, 7, 9, f8(0, 7, 9), f8(9, 9), f8(9)
void f(int n, int m, int p, double A[n][m][p], double C[p][p], double row[p]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) {
      for (int k = 0; k < p; k++) { row[k] = 0; for (int l = 0; l < p; l++) row[k] += A[i][j][l] * C[l][k]; }
      for (int k = 0; k < p; k++) A[i][j][k] = row[k];
    }
}

// test: arrays_whose_size_changes
// call: 12, f8(12)
void f(int n, double *A) {
  for (int i = 0; i < n; i++) {
    double t[i + 1];
    for (int j = 0; j <= i; j++) t[j] = A[j] * j;
    A[i] = t[i / 2] + t[i];
  }
}

// test: strips_and_packed_triangles parallel
// call: 300, 2, f8(300, 300), f8(300 * 301 // 2)
void f(int n, int w, double A[n][n], double *packed) {
  for (int i = 0; i < n; i++)
    for (int j = i > w ? i - w : 0; j <= i + w && j < n; j++) A[i][j] += 1;
  for (int i = 0; i < 20; i++) for (int j = 0; j <= i; j++) packed[i * (i + 1) / 2 + j] = A[i][j];
}

// test: interleaved_channels_and_offsets parallel
// call: 9, 11, 5, u1(9 * 11 * 3), f4(500), f4(64 * 9)
#define PITCH 64
void f(int h, int w, int first, unsigned char *rgb, float *padded, float *fixed) {
  for (int y = 0; y < h; y++)
    for (int x = 0; x < w; x++) {
      for (int c = 0; c < 3; c++) rgb[(y * w + x) * 3 + c] += c;
      padded[first + 40 + (y + 1) * (w + 2) + x + 1] += y;
      fixed[(h - 1 - y) * PITCH + x] += x;
    }
}

// test: booleans parallel
// call: 50, True, f8(50) > 0, f8(50) > 0, f8(50)
#include <stdbool.h>
int f(int n, bool invert, bool *a, bool *b, const double *x) {
  bool any = false;
  for (int i = 0; i < n; i++) { bool big = x[i] * (x[i] > 1); b[i] = (a[i] ^ invert) | big; a[i] += b[i]; }
  for (int i = 0; i < n; i++) any |= a[i] && !b[i];
  return any;
}

// test: a_long_sum_of_terms parallel
// call: 40, f8(400), f8(40)
#define T4(k) A[i + k] + A[i + k + 1] * 2 + A[i + k + 2] - A[i + k + 3]
#define T16(k) T4(k) + T4(k + 4) + T4(k + 8) + T4(k + 12)
void f(int n, const double *A, double *B) {
  for (int i = 0; i < n; i++) B[i] = T16(0) + T16(16) + T16(32) + T16(48) + T16(64) + T16(80);
}

// test: forces_between_all_pairs parallel
// call: 45, f4(45, 3), f4(45, 3)
#include <math.h>
void f(int n, float x[n][3], float a[n][3]) {
  for (int i = 0; i < n; i++) {
    float sum[3] = {0};
    for (int j = 0; j < n; j++) {
      if (j == i) continue;
      float d[3], r2 = 0.01f;
      for (int c = 0; c < 3; c++) { d[c] = x[j][c] - x[i][c]; r2 += d[c] * d[c]; }
      for (int c = 0; c < 3; c++) sum[c] += d[c] / (r2 * sqrtf(r2));
    }
    for (int c = 0; c < 3; c++) a[i][c] = sum[c];
  }
}

// test: nearest_centre parallel
// call: 70, 5, 3, f8(70, 3), f8(5, 3), i4(70)
#include <float.h>
void f(int n, int k, int d, double x[n][d], double c[k][d], int *label) {
  for (int i = 0; i < n; i++) {
    double best = DBL_MAX;
    int where = -1;
    for (int j = 0; j < k; j++) {
      double distance = 0;
      for (int l = 0; l < d; l++) distance += (x[i][l] - c[j][l]) * (x[i][l] - c[j][l]);
      if (distance < best) { best = distance; where = j; }
    }
    label[i] = where;
  }
}

// test: butterflies parallel
// call: 64, f8(64)
void f(int n, double *x) {
  for (int half = 1; half < n; half <<= 1)
    for (int base = 0; base < n; base += 2 * half)
      for (int j = 0; j < half; j++) {
        double a = x[base + j], b = x[base + j + half];
        x[base + j] = a + b;
        x[base + j + half] = a - b;
      }
}

// test: time_levels_by_parity_and_knapsack parallel
// call: 7, 40, f8(2, 40), i4(7, lo=1, hi=9), i4(8, 40)
void f(int steps, int n, double u[2][n], const int *weight, int best[steps + 1][n]) {
  for (int t = 0; t < steps; t++)
    for (int i = 1; i < n - 1; i++) u[(t + 1) & 1][i] = u[t % 2][i - 1] - u[t % 2][i + 1];
  for (int t = 1; t <= steps; t++)
    for (int w = 0; w < n; w++) {
      best[t][w] = best[t - 1][w];
      if (w >= weight[t - 1] && best[t - 1][w - weight[t - 1]] + t > best[t][w]) best[t][w] = best[t - 1][w - weight[t - 1]] + t;
    }
}

// test: scalars_that_outlive_jammed_loops parallel
// call: 32, 5, f8(32, 5), f8(32), f8(32, 32)
// call: 64, 3, f8(64, 3), f8(64), f8(64, 64)
double f(int n, int m, double A[n][m], double *B, double C[n][n]) {
  double s = 0, t = 0, u;
  for (int i = 0; i < n; i++) { s = 0; for (int j = 0; j < m; j++) s += A[i][j]; B[i] = s; }
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) { t = 1; for (int k = 0; k < m; k++) t += A[i][k] * A[j][k]; C[i][j] = t; }
  for (int i = 0; i < n; i++) {
    if (i == 0) u = 7; else u = 9;
    for (int j = 0; j < m; j++) u *= A[i][j];
    B[i] += u;
  }
  return s - 3 * t;
}

// test: scratch_rows_walked_flat
// call: 9, f8(9), f8(2, 32)
void f(int n, double *B, double t[2][32]) {
  double *p = &t[0][0];
  for (int i = 0; i < n; i++) {
    for (int j = 0; j < 4; j++) for (int k = 0; k < 5; k++) p[j * 16 + k] = B[i] + j - k;
    B[i] += p[17];
  }
}

// test: loops_that_test_elsewhere parallel
// call: 50, f8(50)
// call: 1, f8(50)
// call: -4, f8(50)
#define TWICE(x) do { (x) *= 2; } while (0)
int f(int n, double *A) {
  int i = 0, j = 0, k = 40;
  do { if (i % 3 == 0) continue; TWICE(A[i]); } while (++i < n);
  do { A[j] += 1; j += 2; } while (j < n);
  for (;;) { if (k <= n - 30) break; if (k < 1) break; A[k--] -= 1; }
  return i * 10000 + j * 100 + k;
}

// test: invariants_behind_their_own_guards parallel
// call: 10, 0, i4(0), f8(10)
// call: 10, 3, i4(1, hi=5), f8(20)
void f(int n, int d, const int *shift, double *A) {
  for (int i = 0; i < n; i++) {
    if (d != 0 && i < n / d) A[i] = 1;
    if (d) A[i] += A[i] * (i < shift[0]);
  }
}

// test: many_affine_conditions parallel
// call: 100, 3, 5, 7, f8(100)
void f(int n, int a, int b, int c, double *A) {
  for (int i = 0; i < n; i++) {
    if (i % 2 == 0 && i != a) A[i] += 1;
    if (i % 3 == 1 || i == b) A[i] *= 2;
    if (i % 5 == 2 && i != c) A[i] -= 3;
    if (i % 7 == 3 || i == a + b) A[i] /= 4;
    if (i % 11 == 0 && i != b + c) A[i] += 5;
    if (i % 13 == 5 || i == c - a) A[i] *= 6;
  }
}

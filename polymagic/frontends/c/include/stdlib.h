#pragma once
/* A call of `f` with no body in the cell is one of `__polymagic_f`, where a header defines that. */
#include <stddef.h>
#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define RAND_MAX 2147483647
int abs(int);
long labs(long);
long long llabs(long long);
void *malloc(size_t), *calloc(size_t, size_t), *realloc(void *, size_t), *aligned_alloc(size_t, size_t);
int posix_memalign(void **, size_t, size_t);
void free(void *), exit(int), _Exit(int), abort(void), srand(unsigned), srandom(unsigned), srand48(long);
void qsort(void *, size_t, size_t, int (*)(const void *, const void *));
int rand(void), atoi(const char *);
long random(void), lrand48(void), atol(const char *), strtol(const char *, char **, int);
double atof(const char *), strtod(const char *, char **), drand48(void);
char *getenv(const char *);

/* The GNU C library's stream: each word is the sum of those 3 and 31 before it. This is after `srand(1)`. */
static unsigned __rand_state[31] = {
  2568305073u, 379960547u, 1735697613u, 1040273694u, 1313901226u, 1627687941u, 4115662359u, 2221633813u,
  1780058412u, 2305464239u, 3678992694u, 344556628u, 939512070u, 3045851036u, 1507946756u, 3482421833u,
  154635395u, 1388815473u, 2368290473u, 525320961u, 3285938622u, 968117788u, 4171517689u, 1284210865u,
  435012392u, 2277460957u, 3383902437u, 3924708123u, 1132637927u, 1398500161u, 4089365978u};
static int __rand_position;

static int __polymagic_rand(void) {
  int _oldest = __rand_position;
  __rand_position = (_oldest + 1) % 31;
  return (__rand_state[(_oldest + 3) % 31] += __rand_state[_oldest]) >> 1;
}

static void __polymagic_srand(unsigned _seed) {
  int _word = _seed ? _seed : 1;
  for (int _k = 0; _k < 31; _k++) {
    __rand_state[_k] = _word;
    _word = 16807L * (_word % 127773) - 2836L * (_word / 127773);
    _word += _word < 0 ? RAND_MAX : 0;
  }
  __rand_position = 0;
  for (int _k = 0; _k < 310; _k++) __polymagic_rand();
}

static long __polymagic_random(void) { return __polymagic_rand(); }
static void __polymagic_srandom(unsigned _seed) { __polymagic_srand(_seed); }

static unsigned long __rand48_state;
static unsigned long __next48(void) {
  return __rand48_state = (__rand48_state * 0x5DEECE66D + 11) & 0xFFFFFFFFFFFF;
}
static void __polymagic_srand48(long _seed) { __rand48_state = (_seed & 0xFFFFFFFF) << 16 | 0x330E; }
static double __polymagic_drand48(void) { return __next48() * 0x1p-48; }
static long __polymagic_lrand48(void) { return __next48() >> 17; }

static long __polymagic_atol(const char *_text) {
  long _value = 0, _k = 0;
  while (_text[_k] == ' ' || (_text[_k] >= 9 && _text[_k] <= 13)) _k++;
  int _sign = _text[_k] == '-' ? -1 : 1;
  for (_k += _text[_k] == '-' || _text[_k] == '+'; _text[_k] >= '0' && _text[_k] <= '9'; _k++)
    _value = 10 * _value + _sign * (_text[_k] - '0');
  return _value;
}
static int __polymagic_atoi(const char *_text) { return __polymagic_atol(_text); }

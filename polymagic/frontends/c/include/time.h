#pragma once
#include <stddef.h>
typedef long time_t, clock_t;
typedef int clockid_t;
struct timespec { time_t tv_sec; long tv_nsec; };
#define CLOCKS_PER_SEC 1000000
#define CLOCK_REALTIME 0
#define CLOCK_MONOTONIC 1
#define CLOCK_PROCESS_CPUTIME_ID 2
time_t time(time_t *);
clock_t clock(void);
int clock_gettime(clockid_t, struct timespec *);
/* In nanoseconds. */
long __polymagic_nanoseconds(int);

static clock_t __polymagic_clock(void) { return __polymagic_nanoseconds(CLOCK_PROCESS_CPUTIME_ID) / 1000; }

static time_t __polymagic_time(time_t *_copy) {
  time_t _now = __polymagic_nanoseconds(CLOCK_REALTIME) / 1000000000;
  if (_copy) *_copy = _now;
  return _now;
}

static int __polymagic_clock_gettime(clockid_t _which, struct timespec *_time) {
  long _now = __polymagic_nanoseconds(_which);
  *_time = (struct timespec){_now / 1000000000, _now % 1000000000};
  return 0;
}

#pragma once
#include <time.h>
struct timeval { time_t tv_sec; long tv_usec; };
struct timezone { int tz_minuteswest, tz_dsttime; };
int gettimeofday(struct timeval *, void *);

static int __polymagic_gettimeofday(struct timeval *_time, void *_zone) {
  long _now = __polymagic_nanoseconds(CLOCK_REALTIME) / 1000;
  *_time = (struct timeval){_now / 1000000, _now % 1000000};
  return 0;
}

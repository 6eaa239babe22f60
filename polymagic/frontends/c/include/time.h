#pragma once
/* For `main` and other functions that are parsed but never run. */
#include <stddef.h>
typedef long time_t, clock_t;
struct timespec { time_t tv_sec; long tv_nsec; };
#define CLOCKS_PER_SEC 1000000

#pragma once
/* For `main` and other functions that are parsed but never run. */
#include <time.h>
struct timeval { time_t tv_sec; long tv_usec; };

#pragma once
/* The types alone, for files whose numeric functions start no threads. */
#include <time.h>
typedef unsigned long pthread_t;
typedef struct { long opaque[8]; } pthread_attr_t, pthread_mutex_t, pthread_cond_t;

#pragma once
#include <stddef.h>
int abs(int);
long labs(long);
long long llabs(long long);

/* The rest is for `main` and other functions that are parsed but never run. */
#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define RAND_MAX 2147483647
void *malloc(size_t), *calloc(size_t, size_t), *realloc(void *, size_t), *aligned_alloc(size_t, size_t);
void free(void *), exit(int), abort(void), srand(unsigned);
int rand(void), atoi(const char *);
double atof(const char *), drand48(void);

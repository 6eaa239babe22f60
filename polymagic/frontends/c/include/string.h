#pragma once
/* For `main` and other functions that are parsed but never run. */
#include <stddef.h>
void *memset(void *, int, size_t), *memcpy(void *, const void *, size_t), *memmove(void *, const void *, size_t);
int strcmp(const char *, const char *);
size_t strlen(const char *);

#pragma once
/* For `main` and other functions that are parsed but never run. */
#include <stddef.h>
typedef struct __file FILE;
extern FILE *stdin, *stdout, *stderr;
#define EOF (-1)
int printf(const char *, ...), fprintf(FILE *, const char *, ...), puts(const char *), putchar(int);
FILE *fopen(const char *, const char *);

#pragma once
#include <stddef.h>
void *memset(void *, int, size_t), *memcpy(void *, const void *, size_t), *memmove(void *, const void *, size_t);
int strcmp(const char *, const char *), strncmp(const char *, const char *, size_t);
int memcmp(const void *, const void *, size_t);
size_t strlen(const char *);
char *strcpy(char *, const char *);

static size_t __polymagic_strlen(const char *_text) {
  size_t _k = 0;
  while (_text[_k]) _k++;
  return _k;
}

static char *__polymagic_strcpy(char *_to, const char *_from) {
  for (size_t _k = 0; (_to[_k] = _from[_k]); _k++) {}
  return _to;
}

static int __polymagic_strncmp(const char *_a, const char *_b, size_t _most) {
  for (size_t _k = 0; _k < _most; _k++)
    if (_a[_k] != _b[_k] || !_a[_k]) return (unsigned char)_a[_k] - (unsigned char)_b[_k];
  return 0;
}
static int __polymagic_strcmp(const char *_a, const char *_b) { return __polymagic_strncmp(_a, _b, -1); }

static int __polymagic_memcmp(const unsigned char *_a, const unsigned char *_b, size_t _count) {
  for (size_t _k = 0; _k < _count; _k++)
    if (_a[_k] != _b[_k]) return _a[_k] - _b[_k];
  return 0;
}

#pragma once
#include <stddef.h>
typedef struct __polymagic_file FILE;
#define stdin ((FILE *)3)
#define stdout ((FILE *)1)
#define stderr ((FILE *)2)
#define EOF (-1)
int printf(const char *, ...), fprintf(FILE *, const char *, ...), puts(const char *), putchar(int);
int fputs(const char *, FILE *), fputc(int, FILE *), putc(int, FILE *), fflush(FILE *);
int vprintf(const char *, unsigned long *), vfprintf(FILE *, const char *, unsigned long *);
int sprintf(char *, const char *, ...), snprintf(char *, size_t, const char *, ...);
int vsprintf(char *, const char *, unsigned long *), vsnprintf(char *, size_t, const char *, unsigned long *);
/* Declared so that they are refused by name. */
FILE *fopen(const char *, const char *);
int fclose(FILE *), scanf(const char *, ...), fscanf(FILE *, const char *, ...), getchar(void);
size_t fread(void *, size_t, size_t, FILE *), fwrite(const void *, size_t, size_t, FILE *);
char *fgets(char *, int, FILE *);
void perror(const char *);

static int __polymagic_fflush(FILE *_stream) { return 0; }

/* `snprintf` prints to a stream in memory, and this takes the letters from it. */
int __polymagic_letter(void);
static int __polymagic_take_string(char *_to, size_t _room, int _count) {
  for (int _k = 0; _k < _count; _k++) {
    char _letter = __polymagic_letter();
    if (_k + 1 < _room) _to[_k] = _letter;
  }
  if (_room) _to[_count < _room ? _count : _room - 1] = 0;
  return _count;
}

/* `%s` for a string that is not known until the call. A negative width pads on the right. */
static int __polymagic_put_string(FILE *_stream, const char *_text, int _width, int _most) {
  int _length = 0, _count = 0;
  while (_length != _most && _text[_length]) _length++;
  if (_width > 0) _count += fprintf(_stream, "%*.0d", _width > _length ? _width - _length : 0, 0);
  for (int _k = 0; _k < _length; _k++) fputc(_text[_k], _stream);
  if (_width < 0) _count += fprintf(_stream, "%*.0d", -_width > _length ? -_width - _length : 0, 0);
  return _count + _length;
}

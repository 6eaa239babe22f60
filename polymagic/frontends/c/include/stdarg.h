#pragma once
/* The further arguments of a call are an array, with a word for each. */
typedef unsigned long *va_list;
va_list __polymagic_arguments(void);
#define va_start(list, last) ((list) = __polymagic_arguments())
#define va_arg(list, type) (*(type *)(list)++)
#define va_copy(to, from) ((to) = (from))
#define va_end(list) ((void)0)

#pragma once
/* For `main` and other functions that are parsed but never run. */
typedef __builtin_va_list va_list;

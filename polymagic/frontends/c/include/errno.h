#pragma once
/* The library never sets it. */
static int errno;
#define ENOMEM 12
#define EINVAL 22
#define EDOM 33
#define ERANGE 34

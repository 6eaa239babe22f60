#pragma once
/* For files that include it and call nothing of it. */
#include <sys/types.h>

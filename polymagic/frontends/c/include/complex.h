#pragma once
/* Declared so that complex numbers are refused by name. */
#define complex _Complex
#define I 1.0iF

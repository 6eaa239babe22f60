#pragma once
/* Pragmas are ignored, so the source is one thread. */
long __polymagic_nanoseconds(int);
double omp_get_wtime(void);
int omp_get_thread_num(void), omp_get_num_threads(void), omp_get_max_threads(void);
void omp_set_num_threads(int);
static double __polymagic_omp_get_wtime(void) { return __polymagic_nanoseconds(1) * 1e-9; }
static int __polymagic_omp_get_thread_num(void) { return 0; }
static int __polymagic_omp_get_num_threads(void) { return 1; }
static int __polymagic_omp_get_max_threads(void) { return 1; }
static void __polymagic_omp_set_num_threads(int _count) {}

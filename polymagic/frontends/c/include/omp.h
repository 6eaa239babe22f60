#pragma once
/* For `main` and other functions that are parsed but never run. */
double omp_get_wtime(void);
int omp_get_thread_num(void), omp_get_num_threads(void), omp_get_max_threads(void);

// Newton's method, until each root stops moving.
#include <math.h>

void cube_roots(int n, double a[restrict n], double root[restrict n]) {
  for (int i = 0; i < n; i++) {
    double x = 1, step = 1, target = 1 + 50 * fabs(a[i]);
    while (fabs(step) > 1e-12) {
      step = (x * x * x - target) / (3 * x * x);
      x -= step;
    }
    root[i] = x;
  }
}

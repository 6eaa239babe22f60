// A = L L^T for a symmetric positive definite A; L replaces the lower triangle.
#include <math.h>

void cholesky(int n, double A[n][n]) {
  for (int j = 0; j < n; j++) {
    double diagonal = A[j][j];
    for (int k = 0; k < j; k++)
      diagonal -= A[j][k] * A[j][k];
    A[j][j] = sqrt(diagonal);
    for (int i = j + 1; i < n; i++) {
      double sum = A[i][j];
      for (int k = 0; k < j; k++)
        sum -= A[i][k] * A[j][k];
      A[i][j] = sum / A[j][j];
    }
  }
}

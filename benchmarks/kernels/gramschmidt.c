// A = Q R by modified Gram-Schmidt, for n >= m; A is used up.
#include <math.h>

void gramschmidt(int n, int m, double A[n][m], double Q[n][m], double R[m][m]) {
  for (int k = 0; k < m; k++) {
    double squares = 0;
    for (int i = 0; i < n; i++)
      squares += A[i][k] * A[i][k];
    R[k][k] = sqrt(squares);
    for (int i = 0; i < n; i++)
      Q[i][k] = A[i][k] / R[k][k];
    for (int j = k + 1; j < m; j++) {
      double dot = 0;
      for (int i = 0; i < n; i++)
        dot += Q[i][k] * A[i][j];
      R[k][j] = dot;
      for (int i = 0; i < n; i++)
        A[i][j] -= dot * Q[i][k];
    }
  }
}

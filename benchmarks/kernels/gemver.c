// A += u1 v1^T + u2 v2^T, then x = beta A^T y + z, then w = alpha A x.
void gemver(int n, int m, double alpha, double beta, double A[n][m], double u1[n], double v1[m],
            double u2[n], double v2[m], double y[n], double z[m], double x[m], double w[n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++)
      A[i][j] += u1[i] * v1[j] + u2[i] * v2[j];
  for (int j = 0; j < m; j++) {
    x[j] = z[j];
    for (int i = 0; i < n; i++)
      x[j] += beta * A[i][j] * y[i];
  }
  for (int i = 0; i < n; i++) {
    double sum = 0;
    for (int j = 0; j < m; j++)
      sum += A[i][j] * x[j];
    w[i] = alpha * sum;
  }
}

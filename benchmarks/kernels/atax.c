// y = A^T (A x), through t = A x.
void atax(int n, int m, double A[n][m], double x[m], double y[m], double t[n]) {
  for (int i = 0; i < n; i++) {
    double sum = 0;
    for (int j = 0; j < m; j++)
      sum += A[i][j] * x[j];
    t[i] = sum;
  }
  for (int j = 0; j < m; j++)
    y[j] = 0;
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++)
      y[j] += A[i][j] * t[i];
}

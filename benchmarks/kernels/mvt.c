// x += A u and y += A^T v.
void mvt(int n, int m, double A[n][m], double u[m], double v[n], double x[n], double y[m]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++)
      x[i] += A[i][j] * u[j];
  for (int j = 0; j < m; j++)
    for (int i = 0; i < n; i++)
      y[j] += A[i][j] * v[i];
}

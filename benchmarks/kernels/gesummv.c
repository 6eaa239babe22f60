// y = alpha A x + beta B x.
void gesummv(int n, int m, double alpha, double beta, double A[n][m], double B[n][m], double x[m],
             double y[n]) {
  for (int i = 0; i < n; i++) {
    double ax = 0, bx = 0;
    for (int j = 0; j < m; j++) {
      ax += A[i][j] * x[j];
      bx += B[i][j] * x[j];
    }
    y[i] = alpha * ax + beta * bx;
  }
}

// C = alpha A B + beta C.
void gemm(int n, int m, int p, double alpha, double beta, double A[n][p], double B[p][m],
          double C[n][m]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) {
      double sum = 0;
      for (int k = 0; k < p; k++)
        sum += A[i][k] * B[k][j];
      C[i][j] = alpha * sum + beta * C[i][j];
    }
}

// The lower triangle of C = alpha (A B^T + B A^T) + beta C.
void syr2k(int n, int m, double alpha, double beta, double A[n][m], double B[n][m], double C[n][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j <= i; j++) {
      double sum = 0;
      for (int k = 0; k < m; k++)
        sum += A[i][k] * B[j][k] + B[i][k] * A[j][k];
      C[i][j] = alpha * sum + beta * C[i][j];
    }
}

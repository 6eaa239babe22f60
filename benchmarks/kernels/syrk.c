// The lower triangle of C = alpha A A^T + beta C.
void syrk(int n, int m, double alpha, double beta, double A[n][m], double C[n][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j <= i; j++) {
      C[i][j] *= beta;
      for (int k = 0; k < m; k++)
        C[i][j] += alpha * A[i][k] * A[j][k];
    }
}

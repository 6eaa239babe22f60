// C = alpha A B + beta C for a symmetric A, of which only the lower triangle is read.
void symm(int n, int m, double alpha, double beta, double A[n][n], double B[n][m], double C[n][m]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) {
      double sum = 0;
      for (int k = 0; k <= i; k++)
        sum += A[i][k] * B[k][j];
      for (int k = i + 1; k < n; k++)
        sum += A[k][i] * B[k][j];
      C[i][j] = alpha * sum + beta * C[i][j];
    }
}

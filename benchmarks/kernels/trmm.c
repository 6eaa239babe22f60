// B = alpha L^T B in place, for a lower triangular L with a unit diagonal.
void trmm(int n, int m, double alpha, double L[n][n], double B[n][m]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) {
      double sum = B[i][j];
      for (int k = i + 1; k < n; k++)
        sum += L[k][i] * B[k][j];
      B[i][j] = alpha * sum;
    }
}

// Solves L x = b for a lower triangular L, by forward substitution.
void trisolv(int n, double L[n][n], double b[n], double x[n]) {
  for (int i = 0; i < n; i++) {
    double sum = b[i];
    for (int j = 0; j < i; j++)
      sum -= L[i][j] * x[j];
    x[i] = sum / L[i][i];
  }
}

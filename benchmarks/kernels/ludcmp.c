// Solves A x = b: Doolittle's A = L U in place, then L y = b, then U x = y.
void ludcmp(int n, double A[n][n], double b[n], double y[n], double x[n]) {
  for (int k = 0; k < n; k++) {
    for (int j = k; j < n; j++) {
      double sum = A[k][j];
      for (int l = 0; l < k; l++)
        sum -= A[k][l] * A[l][j];
      A[k][j] = sum;
    }
    for (int i = k + 1; i < n; i++) {
      double sum = A[i][k];
      for (int l = 0; l < k; l++)
        sum -= A[i][l] * A[l][k];
      A[i][k] = sum / A[k][k];
    }
  }
  for (int i = 0; i < n; i++) {
    double sum = b[i];
    for (int j = 0; j < i; j++)
      sum -= A[i][j] * y[j];
    y[i] = sum;
  }
  for (int i = n - 1; i >= 0; i--) {
    double sum = y[i];
    for (int j = i + 1; j < n; j++)
      sum -= A[i][j] * x[j];
    x[i] = sum / A[i][i];
  }
}

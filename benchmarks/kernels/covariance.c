// C[a][b] = the sample covariance of columns a and b of X, which is centred in place.
void covariance(int n, int m, double X[n][m], double C[m][m], double mean[m]) {
  for (int a = 0; a < m; a++) {
    mean[a] = 0;
    for (int i = 0; i < n; i++)
      mean[a] += X[i][a];
    mean[a] /= n;
  }
  for (int i = 0; i < n; i++)
    for (int a = 0; a < m; a++)
      X[i][a] -= mean[a];
  for (int a = 0; a < m; a++)
    for (int b = 0; b <= a; b++) {
      C[a][b] = 0;
      for (int i = 0; i < n; i++)
        C[a][b] += X[i][a] * X[i][b];
      C[a][b] /= n - 1;
      C[b][a] = C[a][b];
    }
}

// A[i][j][k] = the sum over l of A[i][j][l] C[l][k]: a tensor times a matrix, in place.
void doitgen(int n, int m, int p, double A[n][m][p], double C[p][p]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) {
      double row[p];
      for (int k = 0; k < p; k++) {
        row[k] = 0;
        for (int l = 0; l < p; l++)
          row[k] += A[i][j][l] * C[l][k];
      }
      for (int k = 0; k < p; k++)
        A[i][j][k] = row[k];
    }
}

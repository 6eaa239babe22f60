// G = (A B) (C D), through AB and CD.
void three_mm(int n, int p, int q, int r, int m, double A[n][p], double B[p][q], double C[q][r],
              double D[r][m], double AB[n][q], double CD[q][m], double G[n][m]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < q; j++) {
      AB[i][j] = 0;
      for (int k = 0; k < p; k++)
        AB[i][j] += A[i][k] * B[k][j];
    }
  for (int i = 0; i < q; i++)
    for (int j = 0; j < m; j++) {
      CD[i][j] = 0;
      for (int k = 0; k < r; k++)
        CD[i][j] += C[i][k] * D[k][j];
    }
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) {
      G[i][j] = 0;
      for (int k = 0; k < q; k++)
        G[i][j] += AB[i][k] * CD[k][j];
    }
}

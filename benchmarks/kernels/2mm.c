// D = alpha A B C + beta D, through T = alpha A B.
void two_mm(int n, int p, int q, int m, double alpha, double beta, double A[n][p], double B[p][q],
            double C[q][m], double D[n][m], double T[n][q]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < q; j++) {
      double sum = 0;
      for (int k = 0; k < p; k++)
        sum += A[i][k] * B[k][j];
      T[i][j] = alpha * sum;
    }
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) {
      double sum = 0;
      for (int k = 0; k < q; k++)
        sum += T[i][k] * C[k][j];
      D[i][j] = sum + beta * D[i][j];
    }
}

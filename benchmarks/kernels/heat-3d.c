// Pairs of explicit steps of u_t = u_xx + u_yy + u_zz, U to V and back; r = dt / h^2.
void heat_3d(int steps, int n, int m, int p, double r, double U[n][m][p], double V[n][m][p]) {
  for (int t = 0; t < steps; t++) {
    for (int i = 1; i < n - 1; i++)
      for (int j = 1; j < m - 1; j++)
        for (int k = 1; k < p - 1; k++)
          V[i][j][k] = U[i][j][k] + r * (U[i - 1][j][k] + U[i + 1][j][k] + U[i][j - 1][k] + U[i][j + 1][k]
                                         + U[i][j][k - 1] + U[i][j][k + 1] - 6 * U[i][j][k]);
    for (int i = 1; i < n - 1; i++)
      for (int j = 1; j < m - 1; j++)
        for (int k = 1; k < p - 1; k++)
          U[i][j][k] = V[i][j][k] + r * (V[i - 1][j][k] + V[i + 1][j][k] + V[i][j - 1][k] + V[i][j + 1][k]
                                         + V[i][j][k - 1] + V[i][j][k + 1] - 6 * V[i][j][k]);
  }
}

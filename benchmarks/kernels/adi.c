// Peaceman-Rachford steps of u_t = u_xx + u_yy with fixed edges; r = dt / (2 h^2).
void adi(int steps, int n, int m, double r, double U[n][m], double V[n][m], double P[n][m],
         double Q[n][m]) {
  for (int t = 0; t < steps; t++) {
    // Implicit along the columns, U to V: the Thomas algorithm, with x[i] = P[i] x[i + 1] + Q[i].
    for (int j = 1; j < m - 1; j++) {
      P[0][j] = 0;
      Q[0][j] = U[0][j];
      for (int i = 1; i < n - 1; i++) {
        double rhs = r * U[i][j - 1] + (1 - 2 * r) * U[i][j] + r * U[i][j + 1];
        double pivot = 1 + 2 * r - r * P[i - 1][j];
        P[i][j] = r / pivot;
        Q[i][j] = (rhs + r * Q[i - 1][j]) / pivot;
      }
      V[n - 1][j] = U[n - 1][j];
      for (int i = n - 2; i >= 0; i--)
        V[i][j] = P[i][j] * V[i + 1][j] + Q[i][j];
    }
    // Implicit along the rows, V to U.
    for (int i = 1; i < n - 1; i++) {
      P[i][0] = 0;
      Q[i][0] = U[i][0];
      for (int j = 1; j < m - 1; j++) {
        double rhs = r * V[i - 1][j] + (1 - 2 * r) * V[i][j] + r * V[i + 1][j];
        double pivot = 1 + 2 * r - r * P[i][j - 1];
        P[i][j] = r / pivot;
        Q[i][j] = (rhs + r * Q[i][j - 1]) / pivot;
      }
      for (int j = m - 2; j >= 1; j--)
        U[i][j] = P[i][j] * U[i][j + 1] + Q[i][j];
    }
  }
}

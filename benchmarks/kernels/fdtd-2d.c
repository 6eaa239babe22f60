// Yee's scheme for Maxwell's equations in the plane, driven along the first row; c is the Courant number.
void fdtd_2d(int steps, int n, int m, double c, double Ex[n][m], double Ey[n][m], double Hz[n][m],
             double source[steps]) {
  for (int t = 0; t < steps; t++) {
    for (int i = 0; i < n; i++)
      for (int j = 1; j < m; j++)
        Ex[i][j] += c * (Hz[i][j] - Hz[i][j - 1]);
    for (int i = 1; i < n; i++)
      for (int j = 0; j < m; j++)
        Ey[i][j] -= c * (Hz[i][j] - Hz[i - 1][j]);
    for (int j = 0; j < m; j++)
      Ey[0][j] = source[t];
    for (int i = 0; i < n - 1; i++)
      for (int j = 0; j < m - 1; j++)
        Hz[i][j] += c * ((Ex[i][j + 1] - Ex[i][j]) - (Ey[i + 1][j] - Ey[i][j]));
  }
}

// One step of two chemicals that react and diffuse on a torus.
void gray_scott(int n, float C[restrict n][n][2], float next[restrict n][n][2]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) {
      float spread[2];
      for (int c = 0; c < 2; c++)
        spread[c] = C[(i + 1) % n][j][c] + C[(i + n - 1) % n][j][c] + C[i][(j + 1) % n][c] + C[i][(j + n - 1) % n][c] - 4 * C[i][j][c];
      float u = C[i][j][0], v = C[i][j][1], reacted = u * v * v;
      next[i][j][0] = u + 0.16f * spread[0] - reacted + 0.035f * (1 - u);
      next[i][j][1] = v + 0.08f * spread[1] + reacted - 0.1f * v;
    }
}

// Moves each vertex by a blend of a few bones' matrices.
void skinning(int n, int k, int bones, float M[restrict bones][3][4], int bone[restrict n][k], float weight[restrict n][k], float rest[restrict n][3], float moved[restrict n][3]) {
  for (int v = 0; v < n; v++) {
    float p[3] = {0, 0, 0};
    for (int b = 0; b < k; b++)
      for (int r = 0; r < 3; r++) {
        float s = M[bone[v][b]][r][3];
        for (int c = 0; c < 3; c++)
          s += M[bone[v][b]][r][c] * rest[v][c];
        p[r] += weight[v][b] * s;
      }
    for (int r = 0; r < 3; r++)
      moved[v][r] = p[r];
  }
}

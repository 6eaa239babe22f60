// D[i][j] becomes the length of the shortest path from i to j.
void floyd_warshall(int n, int D[n][n]) {
  for (int k = 0; k < n; k++)
    for (int i = 0; i < n; i++)
      for (int j = 0; j < n; j++) {
        int through = D[i][k] + D[k][j];
        D[i][j] = through < D[i][j] ? through : D[i][j];
      }
}

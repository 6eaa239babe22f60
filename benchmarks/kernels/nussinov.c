// S[i][j] = the most nested pairs among bases i to j; S starts at zero, and A, C, G, U are 0, 1, 2, 3.
void nussinov(int n, int base[n], int S[n][n]) {
  for (int i = n - 2; i >= 0; i--)
    for (int j = i + 1; j < n; j++) {
      int pairs = j > i + 1 && base[i] + base[j] == 3;
      int best = S[i + 1][j - 1] + pairs;
      for (int k = i; k < j; k++) {
        int split = S[i][k] + S[k + 1][j];
        if (split > best)
          best = split;
      }
      S[i][j] = best;
    }
}

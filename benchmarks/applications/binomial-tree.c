// The prices of American options, each by a walk back through its own tree.
void binomial_tree(int n, int steps, double strike[restrict n], double value[restrict n][steps]) {
  for (int o = 0; o < n; o++)
    for (int t = steps - 1; t > 0; t--)
      for (int k = 0; k < t; k++) {
        double held = 0.499 * (value[o][k] + value[o][k + 1]), used = strike[o] - 0.01 * (2 * k - t);
        value[o][k] = held > used ? held : used;
      }
}

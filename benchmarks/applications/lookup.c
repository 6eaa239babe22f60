// Linear interpolation in a table of equal steps, with the arguments clamped to its range.
void lookup(int n, int m, float x[restrict n], float table[restrict m], float y[restrict n]) {
  for (int i = 0; i < n; i++) {
    float at = (x[i] + 0.9f) / 1.8f * (m - 1);
    at = at < 0 ? 0 : at > m - 2 ? m - 2 : at;
    int k = at;
    y[i] = table[k] + (at - k) * (table[k + 1] - table[k]);
  }
}

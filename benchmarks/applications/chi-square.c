// How far some counts are from those expected.
void chi_square(int n, double seen[restrict n], double expected[restrict n], double total[restrict 1]) {
  double s = 0;
  for (int i = 0; i < n; i++)
    s += (seen[i] - expected[i]) * (seen[i] - expected[i]) / (2 + expected[i]);
  total[0] = s;
}

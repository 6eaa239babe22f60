// The tensor of inertia of many point masses.
void inertia(int n, int d, double mass[restrict n], double x[restrict n][d], double T[restrict d][d]) {
  for (int i = 0; i < n; i++) {
    double square = 0;
    for (int a = 0; a < d; a++)
      square += x[i][a] * x[i][a];
    for (int a = 0; a < d; a++)
      for (int b = 0; b < d; b++)
        T[a][b] += mass[i] * ((a == b ? square : 0) - x[i][a] * x[i][b]);
  }
}

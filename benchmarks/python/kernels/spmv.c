void spmv(int n, int stored, int starts[n + 1], int columns[stored], double values[stored], double x[n],
          double y[n]) {
  for (int i = 0; i < n; i++) {
    double total = 0.0;
    for (int k = starts[i]; k < starts[i + 1]; k++)
      total += values[k] * x[columns[k]];
    y[i] = total;
  }
}

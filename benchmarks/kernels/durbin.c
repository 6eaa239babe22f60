// Solves the Yule-Walker equations T y = -r, where T is Toeplitz with first row 1, r[0], ..., r[n - 2].
void durbin(int n, double r[n], double y[n], double next[n]) {
  double error = 1;
  for (int k = 0; k < n; k++) {
    double sum = r[k];
    for (int i = 0; i < k; i++)
      sum += r[k - 1 - i] * y[i];
    double reflection = -sum / error;
    for (int i = 0; i < k; i++)
      next[i] = y[i] + reflection * y[k - 1 - i];
    for (int i = 0; i < k; i++)
      y[i] = next[i];
    y[k] = reflection;
    error *= 1 - reflection * reflection;
  }
}

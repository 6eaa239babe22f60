// q = A p and s = A^T r: the two products in a step of the biconjugate gradient method.
void bicg(int n, int m, double A[n][m], double p[m], double r[n], double q[n], double s[m]) {
  for (int j = 0; j < m; j++)
    s[j] = 0;
  for (int i = 0; i < n; i++) {
    double sum = 0;
    for (int j = 0; j < m; j++) {
      sum += A[i][j] * p[j];
      s[j] += A[i][j] * r[i];
    }
    q[i] = sum;
  }
}

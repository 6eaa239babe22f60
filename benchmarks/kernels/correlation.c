// R[a][b] = Pearson's correlation of columns a and b of X, which is standardised in place.
#include <math.h>

void correlation(int n, int m, double X[n][m], double R[m][m], double mean[m], double sd[m]) {
  for (int a = 0; a < m; a++) {
    double sum = 0;
    for (int i = 0; i < n; i++)
      sum += X[i][a];
    mean[a] = sum / n;
    double squares = 0;
    for (int i = 0; i < n; i++)
      squares += (X[i][a] - mean[a]) * (X[i][a] - mean[a]);
    sd[a] = squares > 0 ? sqrt(squares / n) : 1;
  }
  for (int i = 0; i < n; i++)
    for (int a = 0; a < m; a++)
      X[i][a] = (X[i][a] - mean[a]) / sd[a];
  for (int a = 0; a < m; a++) {
    R[a][a] = 1;
    for (int b = 0; b < a; b++) {
      double sum = 0;
      for (int i = 0; i < n; i++)
        sum += X[i][a] * X[i][b];
      R[a][b] = sum / n;
      R[b][a] = R[a][b];
    }
  }
}

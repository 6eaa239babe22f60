#include <math.h>

void distances(int n, int features, double X[n][features], double D[n][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) {
      double total = 0.0;
      for (int k = 0; k < features; k++) {
        double difference = X[i][k] - X[j][k];
        total += difference * difference;
      }
      D[i][j] = sqrt(total);
    }
}

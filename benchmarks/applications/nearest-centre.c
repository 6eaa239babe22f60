// The least city-block distance from each sample to any of a few centres.
#include <math.h>

void nearest_centre(int n, int d, int k, double X[restrict n][d], double centre[restrict k][d], double least[restrict n]) {
  for (int i = 0; i < n; i++) {
    least[i] = 1e300;
    for (int c = 0; c < k; c++) {
      double s = 0;
      for (int j = 0; j < d; j++)
        s += fabs(X[i][j] - centre[c][j]);
      if (s < least[i])
        least[i] = s;
    }
  }
}

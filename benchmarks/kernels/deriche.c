// Deriche's recursive smoothing: a causal plus an anticausal filter along the rows, then the columns.
#include <math.h>

void deriche(int h, int w, float alpha, float image[h][w], float rows[h][w], float out[h][w]) {
  float e = expf(-alpha);
  float k = (1 - e) * (1 - e) / (1 + 2 * alpha * e - e * e);
  float a0 = k, a1 = k * e * (alpha - 1), a2 = k * e * (alpha + 1), a3 = -k * e * e;
  float b1 = 2 * e, b2 = -e * e;

  for (int i = 0; i < h; i++) {
    float x1 = 0, y1 = 0, y2 = 0;
    for (int j = 0; j < w; j++) {
      float y = a0 * image[i][j] + a1 * x1 + b1 * y1 + b2 * y2;
      rows[i][j] = y;
      x1 = image[i][j];
      y2 = y1;
      y1 = y;
    }
    float x2 = 0;
    x1 = y1 = y2 = 0;
    for (int j = w - 1; j >= 0; j--) {
      float y = a2 * x1 + a3 * x2 + b1 * y1 + b2 * y2;
      rows[i][j] += y;
      x2 = x1;
      x1 = image[i][j];
      y2 = y1;
      y1 = y;
    }
  }
  for (int j = 0; j < w; j++) {
    float x1 = 0, y1 = 0, y2 = 0;
    for (int i = 0; i < h; i++) {
      float y = a0 * rows[i][j] + a1 * x1 + b1 * y1 + b2 * y2;
      out[i][j] = y;
      x1 = rows[i][j];
      y2 = y1;
      y1 = y;
    }
    float x2 = 0;
    x1 = y1 = y2 = 0;
    for (int i = h - 1; i >= 0; i--) {
      float y = a2 * x1 + a3 * x2 + b1 * y1 + b2 * y2;
      out[i][j] += y;
      x2 = x1;
      x1 = rows[i][j];
      y2 = y1;
      y1 = y;
    }
  }
}

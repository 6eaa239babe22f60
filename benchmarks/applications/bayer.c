// The green of each pixel in a Bayer mosaic, from its neighbours where it has none, with mirrored edges.
#include <stdint.h>

static int mirrored(int i, int n) { return i < 0 ? 1 : i >= n ? n - 2 : i; }

void bayer(int h, int w, uint8_t raw[restrict h][w], uint8_t green[restrict h][w]) {
  for (int y = 0; y < h; y++)
    for (int x = 0; x < w; x++) {
      int around = raw[mirrored(y - 1, h)][x] + raw[mirrored(y + 1, h)][x];
      around += raw[y][mirrored(x - 1, w)] + raw[y][mirrored(x + 1, w)];
      green[y][x] = (x + y) & 1 ? raw[y][x] : (around + 2) / 4;
    }
}

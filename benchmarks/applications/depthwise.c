// A depthwise convolution with padding of zeros, and the channels last.
void depthwise(int h, int w, int channels, int k, float in[restrict h][w][channels], float K[restrict k][k][channels], float out[restrict h][w][channels]) {
  for (int y = 0; y < h; y++)
    for (int x = 0; x < w; x++)
      for (int c = 0; c < channels; c++) {
        float s = 0;
        for (int a = 0; a < k; a++)
          for (int b = 0; b < k; b++) {
            int row = y + a - k / 2, column = x + b - k / 2;
            if (row >= 0 && row < h && column >= 0 && column < w)
              s += K[a][b][c] * in[row][column][c];
          }
        out[y][x][c] = s > 0 ? s : 0;
      }
}

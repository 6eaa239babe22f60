void convolution(int n, int m, int rows, int columns, int height, int width, double image[n][m],
                 double weights[rows][columns], double out[height][width]) {
  for (int i = 0; i < height; i++)
    for (int j = 0; j < width; j++) {
      double total = 0.0;
      for (int p = 0; p < rows; p++)
        for (int q = 0; q < columns; q++)
          total += image[i + p][j + q] * weights[p][q];
      out[i][j] = total;
    }
}

void mandelbrot(int height, int width, long limit, long counts[height][width]) {
  for (int i = 0; i < height; i++)
    for (int j = 0; j < width; j++) {
      double cx = -2.0 + 3.0 * j / width, cy = -1.25 + 2.5 * i / height, x = 0.0, y = 0.0;
      long count = 0;
      while (count < limit && x * x + y * y <= 4.0) {
        double next = x * x - y * y + cx;
        y = 2.0 * x * y + cy;
        x = next;
        count++;
      }
      counts[i][j] = count;
    }
}

// The velocities that point vortices give one another, taking each pair once.
void vortices(int n, double at[restrict n][2], double strength[restrict n], double u[restrict n][2]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < i; j++) {
      double dx = at[i][0] - at[j][0], dy = at[i][1] - at[j][1], k = 1 / (dx * dx + dy * dy + 1e-4);
      u[i][0] -= strength[j] * k * dy;
      u[i][1] += strength[j] * k * dx;
      u[j][0] += strength[i] * k * dy;
      u[j][1] -= strength[i] * k * dx;
    }
}

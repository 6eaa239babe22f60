// A compressor for audio, whose gain follows the level quickly up and slowly down.
#include <math.h>

void envelope(int n, float in[restrict n], float out[restrict n]) {
  float level = 0;
  for (int i = 0; i < n; i++) {
    float now = fabsf(in[i]);
    level += (now > level ? 0.3f : 0.01f) * (now - level);
    out[i] = in[i] / (0.5f + level);
  }
}

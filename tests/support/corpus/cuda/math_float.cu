#include <math.h>

__global__ void math_float(const float* a, const float* b, int n, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float x = a[i], y = b[i], s, c;
  sincosf(y, &s, &c);
  float results[] = {sinf(x), cosf(x), tanf(x), expf(x), logf(y), powf(y, x), erff(x), tanhf(x),
                     atan2f(x, y), fmodf(x, y), cbrtf(x), sqrtf(y), x / y, s, c};
  for (int k = 0; k < 15; ++k) out[k * n + i] = results[k];
}

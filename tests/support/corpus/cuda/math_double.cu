#include <math.h>

__global__ void math_double(const double* a, const double* b, int n, double* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  double x = a[i], y = b[i], s, c;
  sincos(y, &s, &c);
  double results[] = {sin(x), cos(x), tan(x), exp(x), log(y), pow(y, x), erf(x), tanh(x),
                      atan2(x, y), fmod(x, y), cbrt(x), sqrt(y), x / y, s, c};
  for (int k = 0; k < 15; ++k) out[k * n + i] = results[k];
}

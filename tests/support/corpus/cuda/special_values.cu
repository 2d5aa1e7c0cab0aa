#include <math.h>

__global__ void special_values(const float* x, int n, int* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n * n) return;
  float a = x[i / n], b = x[i % n];
  out[i] = (a < b) | !(a >= b) << 1 | (a != b) << 2 | (isnan(a + b) != 0) << 3 | (isinf(a * b) != 0) << 4 |
           (fminf(a, b) == b) << 5;
}

#include <stdint.h>

__global__ void narrow_integers(int8_t* a, uint8_t* b, int16_t* c, uint16_t* d, int n, int64_t* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  a[i] = a[i] * 3 + b[i];
  b[i] -= 200;
  c[i] = c[i] * a[i] >> 3;
  d[i] += c[i] / 5;
  out[i] = (int64_t)a[i] + b[i] + c[i] + d[i];
}

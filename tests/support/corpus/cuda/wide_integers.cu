#include <stdint.h>

__global__ void wide_integers(const int64_t* a, const int64_t* b, int n, int64_t* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  int64_t x = a[i], y = b[i];
  uint64_t u = x, v = y;
  out += 9 * i;
  *out++ = x / y;
  *out++ = x % y;
  *out++ = x / 1000;
  *out++ = u * v;
  *out++ = __mul64hi(x, y);
  *out++ = __umul64hi(u, v);
  *out++ = x >> (i & 63);
  *out++ = u << (i & 63);
  *out = __popcll(u) * 100 + __clzll(y);
}

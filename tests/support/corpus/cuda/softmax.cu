#include <math.h>

template <class Op>
__device__ float across_warp(float v, Op op) {
  for (int m = 16; m; m >>= 1) v = op(v, __shfl_xor_sync(~0u, v, m));
  return v;
}

__global__ void softmax(const float* x, int w, float* out) {
  int base = (blockIdx.x * blockDim.y + threadIdx.y) * w;
  float top = -INFINITY, sum = 0;
  for (int j = threadIdx.x; j < w; j += 32) top = fmaxf(top, x[base + j]);
  top = across_warp(top, [](float a, float b) { return fmaxf(a, b); });
  for (int j = threadIdx.x; j < w; j += 32) sum += out[base + j] = expf(x[base + j] - top);
  sum = across_warp(sum, [](float a, float b) { return a + b; });
  for (int j = threadIdx.x; j < w; j += 32) out[base + j] /= sum;
}

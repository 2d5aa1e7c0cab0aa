#include <cuda_fp16.h>

__global__ void half_pairs(const half2* a, const half2* b, int n, half2* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  out[i] = __hfma2(a[i], b[i], __float2half2_rn(0.5f));
  out[n + i] = __hsub2(__lowhigh2highlow(a[i]), b[i]);
  float2 wide = __half22float2(a[i]);
  out[2 * n + i] = __floats2half2_rn(wide.x + wide.y, wide.x * wide.y);
}

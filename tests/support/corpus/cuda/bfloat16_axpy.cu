#include <cuda_bf16.h>

__global__ void bfloat16_axpy(const __nv_bfloat16* a, const float* b, int n, __nv_bfloat16* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  out[i] = __float2bfloat16(2.0f * __bfloat162float(a[i]) + b[i]);
  out[n + i] = __hmul(a[i], a[i]);
}

#include <cuda_fp16.h>

__global__ void half_scalar(const __half* a, const __half* b, int n, __half* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  __half x = a[i], y = b[i];
  out[i] = x + y;
  out[n + i] = x * y;
  out[2 * n + i] = x > y ? -x : __habs(y);
  out[3 * n + i] = __float2half(__half2float(x) * 1.7f);
}

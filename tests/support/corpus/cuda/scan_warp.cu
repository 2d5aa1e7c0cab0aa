__global__ void scan_warp(const long long* x, int n, long long* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  long long v = i < n ? x[i] : 0;
  for (int d = 1; d < 32; d *= 2) {
    long long below = __shfl_up_sync(~0u, v, d);
    if ((threadIdx.x & 31) >= d) v += below;
  }
  if (i < n) out[i] = v;
}

__global__ void scan_hillis_steele(const int* x, int n, int* out) {
  __shared__ int buffer[2][128];
  int t = threadIdx.x, i = blockIdx.x * 128 + t, side = 0;
  buffer[0][t] = i < n ? x[i] : 0;
  __syncthreads();
  for (int d = 1; d < 128; d <<= 1, side ^= 1) {
    buffer[side ^ 1][t] = buffer[side][t] + (t >= d ? buffer[side][t - d] : 0);
    __syncthreads();
  }
  if (i < n) out[i] = buffer[side][t];
}

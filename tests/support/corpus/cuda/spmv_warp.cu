__global__ void spmv_warp(const int* starts, const int* cols, const float* values, const float* x, int n, float* out) {
  int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
  if (row >= n) return;
  float sum = 0;
  for (int e = starts[row] + lane; e < starts[row + 1]; e += 32) sum += values[e] * x[cols[e]];
  for (int d = 16; d; d /= 2) sum += __shfl_down_sync(~0u, sum, d);
  if (lane == 0) out[row] = sum;
}

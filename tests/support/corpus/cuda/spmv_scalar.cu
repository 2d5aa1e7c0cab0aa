__global__ void spmv_scalar(const int* starts, const int* cols, const float* values, const float* x, int n, float* out) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n) return;
  float sum = 0;
  for (int e = starts[row]; e < starts[row + 1]; ++e) sum += values[e] * __ldg(&x[cols[e]]);
  out[row] = sum;
}

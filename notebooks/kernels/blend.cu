// Each output lies a share of the way from x to y.
__global__ void blend(const float* x, const float* y, float* out, float share, int n) {
  // [thread_extent] blockIdx.x = (n + 127) / 128
  // [thread_extent] threadIdx.x = 128
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i] + share * (y[i] - x[i]);
}

int main() {
  const int n = 1000;
  float* all;
  cudaMallocManaged(&all, 3 * n * sizeof(float));
  blend<<<(n + 127) / 128, 128>>>(all, all + n, all + 2 * n, 0.25f, n);
  return cudaDeviceSynchronize();
}

__global__ void local_array(const uint* x, int n, int* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const short worth[4] = {7, -2, 300, 11};
  int counts[4] = {0};
  for (int shift = 0; shift < 32; shift += 2) ++counts[x[i] >> shift & 3];
  out[i] = counts[i % 4] * worth[x[i] % 4];
}

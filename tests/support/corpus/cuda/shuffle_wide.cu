__global__ void shuffle_wide(const double* x, double* sums, long long* swapped) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  double total = x[i];
  for (int offset = 16; offset > 0; offset /= 2) total += __shfl_xor_sync(0xffffffff, total, offset);
  sums[i] = total;
  swapped[i] = __shfl_xor_sync(0xffffffff, (1ll << 40) * i - i, 1);
}

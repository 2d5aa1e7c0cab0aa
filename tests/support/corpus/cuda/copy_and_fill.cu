__global__ void copy_and_fill(const float* x, unsigned* out) {
  __shared__ unsigned rows[32][6];
  const int t = threadIdx.x, i = blockIdx.x * 32 + t;
  unsigned words[6];
  memset(words, 0xab, sizeof(words));
  memcpy(words, x + i * 4, (i % 5) * sizeof(float));
  memcpy(rows[t], words, sizeof(words));
  __syncthreads();
  memcpy(out + i * 6, rows[31 - t], sizeof(words));
}

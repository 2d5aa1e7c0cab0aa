__global__ void reduce_interleaved(const int* x, int n, int* out) {
  __shared__ int part[128];
  uint t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  part[t] = i < n ? x[i] : 0;
  for (uint gap = 1; gap < blockDim.x; gap *= 2) {
    __syncthreads();
    if (t % (2 * gap) == 0) part[t] += part[t + gap];
  }
  if (t == 0) out[blockIdx.x] = part[0];
}

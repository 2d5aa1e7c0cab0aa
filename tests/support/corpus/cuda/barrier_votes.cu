__global__ void barrier_votes(const int* x, int* out) {
  int v = x[blockIdx.x * blockDim.x + threadIdx.x];
  int odd = __syncthreads_count(v & 1);
  bool every = __syncthreads_and(v != 7), some = __syncthreads_or(v == 9);
  if (threadIdx.x == 0) out[blockIdx.x] = odd * 4 + every * 2 + some;
}

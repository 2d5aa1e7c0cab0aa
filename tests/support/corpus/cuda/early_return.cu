__global__ void early_return(const int* x, int n, int* out) {
  __shared__ int held[96];
  int base = blockIdx.x * 96, live = min(96, n - base), t = threadIdx.x;
  if (t >= live) return;  // a barrier does not wait for threads that have exited
  held[t] = x[base + t];
  __syncthreads();
  out[base + t] = held[live - 1 - t];
}

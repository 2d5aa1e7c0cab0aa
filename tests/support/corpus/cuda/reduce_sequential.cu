__global__ void reduce_sequential(const float* x, int n, float* out) {
  extern __shared__ float part[];
  int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  part[t] = i < n ? x[i] : 0.0f;
  __syncthreads();
  for (int live = blockDim.x / 2; live > 0; live >>= 1) {
    if (t < live) part[t] += part[t + live];
    __syncthreads();
  }
  if (t == 0) out[blockIdx.x] = part[0];
}

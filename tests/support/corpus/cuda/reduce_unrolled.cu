template <typename T, int THREADS>
__global__ void reduce(const T* x, int n, T* out) {
  __shared__ T part[THREADS];
  int t = threadIdx.x, i = blockIdx.x * 2 * THREADS + t;
  T sum = i < n ? x[i] : T(0);
  if (i + THREADS < n) sum += x[i + THREADS];  // the first add happens on load
  part[t] = sum;
  __syncthreads();
#pragma unroll
  for (int live = THREADS / 2; live > 32; live /= 2) {
    if (t < live) part[t] = sum += part[t + live];
    __syncthreads();
  }
  if (t < 32) {
#pragma unroll
    for (int live = 32; live > 0; live /= 2) {
      sum += part[t + live];
      __syncwarp();
      part[t] = sum;
      __syncwarp();
    }
  }
  if (t == 0) out[blockIdx.x] = sum;
}

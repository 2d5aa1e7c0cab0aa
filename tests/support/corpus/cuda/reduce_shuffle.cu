__device__ __forceinline__ int warp_sum(int v) {
  for (int d = warpSize / 2; d; d /= 2) v += __shfl_down_sync(0xffffffff, v, d);
  return v;
}

__global__ void reduce_shuffle(const int* x, int n, int* out) {
  __shared__ int warps[32];
  int v = 0, t = threadIdx.x;
  for (int i = blockIdx.x * blockDim.x + t; i < n; i += gridDim.x * blockDim.x) v += x[i];
  v = warp_sum(v);
  if (t % 32 == 0) warps[t / 32] = v;
  __syncthreads();
  if (t < 32) {
    v = warp_sum(t < blockDim.x / 32 ? warps[t] : 0);
    if (t == 0) atomicAdd(out, v);
  }
}

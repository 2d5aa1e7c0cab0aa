__device__ __noinline__ int triple(int* p) { return *p *= 3; }

__global__ void generic_pointer(int* x, int* out) {
  __shared__ int held[64];
  int t = threadIdx.x, i = blockIdx.x * 64 + t, own = -i;
  held[t] = i;
  __syncthreads();
  int* p = t % 3 == 0 ? x + i : t % 3 == 1 ? held + (63 - t) : &own;
  out[i] = triple(p);
}

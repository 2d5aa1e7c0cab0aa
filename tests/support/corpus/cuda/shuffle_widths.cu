__global__ void shuffle_widths(const int* x, int4* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, v = x[i];
  int4 r;
  r.x = __shfl_sync(~0u, v, i + 3, 8);
  r.y = __shfl_up_sync(~0u, v, 2, 16);
  r.z = __shfl_down_sync(~0u, v, 1, 4);
  r.w = __shfl_xor_sync(~0u, v, 5, 8);
  out[i] = r;
}

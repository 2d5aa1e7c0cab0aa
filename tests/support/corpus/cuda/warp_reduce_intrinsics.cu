__global__ void warp_reduce_intrinsics(const int* x, int n, int* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned members = __ballot_sync(0xffffffff, i < n);
  if (i < n) {
    const int total = __reduce_add_sync(members, x[i]), lowest = __reduce_min_sync(members, x[i]);
    out[i] = total * 1000 + lowest + (__reduce_or_sync(members, 1u << (x[i] & 31)) & 7);
  }
}

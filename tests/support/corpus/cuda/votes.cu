__global__ void votes(const int* x, int n, uint* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  uint mask = __ballot_sync(~0u, i < n);
  if (i < n) {
    out[3 * i] = __any_sync(mask, x[i] == 0) != 0;
    out[3 * i + 1] = __all_sync(mask, x[i] != 1) != 0;
    out[3 * i + 2] = __match_any_sync(mask, x[i]);
  }
}

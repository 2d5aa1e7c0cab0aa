#define AT(i) tree[(i) + ((i) >> 5)]

__global__ void scan_blelloch(const int* x, int n, int* out) {
  __shared__ int tree[128 + 4];
  int t = threadIdx.x, base = blockIdx.x * 128;
  for (int j = t; j < 128; j += 64) AT(j) = base + j < n ? x[base + j] : 0;
  for (int d = 1; d < 128; d *= 2) {
    __syncthreads();
    int right = (t + 1) * 2 * d - 1;
    if (right < 128) AT(right) += AT(right - d);
  }
  if (t == 0) AT(127) = 0;
  for (int d = 64; d > 0; d /= 2) {
    __syncthreads();
    int right = (t + 1) * 2 * d - 1;
    if (right < 128) {
      int left = AT(right - d);
      AT(right - d) = AT(right);
      AT(right) += left;
    }
  }
  __syncthreads();
  for (int j = t; j < 128 && base + j < n; j += 64) out[base + j] = AT(j);
}

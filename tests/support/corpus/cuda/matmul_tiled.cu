__global__ void matmul_tiled(const float* a, const float* b, int m, int n, int k, float* out) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  int x = threadIdx.x, y = threadIdx.y, i = blockIdx.y * TILE + y, j = blockIdx.x * TILE + x;
  float sum = 0;
  for (int base = 0; base < k; base += TILE) {
    left[y][x] = i < m && base + x < k ? a[i * k + base + x] : 0;
    right[y][x] = j < n && base + y < k ? b[(base + y) * n + j] : 0;
    __syncthreads();
    for (int p = 0; p < TILE; ++p) sum += left[y][p] * right[p][x];
    __syncthreads();
  }
  if (i < m && j < n) out[i * n + j] = sum;
}

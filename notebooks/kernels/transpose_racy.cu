// T is the transpose of A. Both are n x n, and n is a multiple of 32. This kernel has a bug.
__global__ void transpose(const float* A, float* T, int n) {
  // [thread_extent] blockIdx.x = n / 32
  // [thread_extent] blockIdx.y = n / 32
  // [thread_extent] threadIdx.x = 32
  // [thread_extent] threadIdx.y = 8
  __shared__ float tile[32][32];
  int x = threadIdx.x, left = blockIdx.x * 32, top = blockIdx.y * 32;
  for (int y = threadIdx.y; y < 32; y += blockDim.y)
    tile[y][x] = A[(top + y) * n + left + x];
  for (int y = threadIdx.y; y < 32; y += blockDim.y)
    T[(left + y) * n + top + x] = tile[x][y];
}

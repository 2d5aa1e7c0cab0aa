__global__ void matmul_naive(const float* a, const float* b, int m, int n, int k, float* out) {
  int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < m && j < n)
    for (int p = 0; p < k; ++p) out[i * n + j] += a[i * k + p] * b[p * n + j];
}

template <int R>
__global__ void matmul(const float* a, const float* b, int m, int n, int k, float* out) {
  int i = (blockIdx.y * blockDim.y + threadIdx.y) * R, j = (blockIdx.x * blockDim.x + threadIdx.x) * R;
  float sum[R][R] = {}, u[R], v[R];
  for (int p = 0; p < k; ++p) {
    for (int r = 0; r < R; ++r) {
      u[r] = i + r < m ? a[(i + r) * k + p] : 0;
      v[r] = j + r < n ? b[p * n + j + r] : 0;
    }
#pragma unroll
    for (int e = 0; e < R * R; ++e) sum[e / R][e % R] += u[e / R] * v[e % R];
  }
  for (int r = 0; r < R && i + r < m; ++r)
    for (int c = 0; c < R && j + c < n; ++c) out[(i + r) * n + j + c] = sum[r][c];
}

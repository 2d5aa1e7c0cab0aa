__global__ void transpose_padded(const float* x, int h, int w, float* out) {
  __shared__ float tile[32][33];
  int left = blockIdx.x * 32, top = blockIdx.y * 32, t = threadIdx.x;
  for (int r = threadIdx.y; r < 32; r += blockDim.y)
    if (top + r < h && left + t < w) tile[r][t] = x[(top + r) * w + left + t];
  __syncthreads();
  for (int r = threadIdx.y; r < 32; r += blockDim.y)
    if (left + r < w && top + t < h) out[(left + r) * h + top + t] = tile[t][r];
}

__constant__ float weights[3][3] = {{1, 2, -1}, {0.5f, 4, 0}, {-3, 0.25f, 2}};

__global__ void convolution_2d(const float* x, int h, int w, float* out) {
  int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= h || col >= w) return;
  float sum = 0;
  for (int a = -1; a <= 1; ++a)
    for (int b = -1; b <= 1; ++b)
      sum += weights[a + 1][b + 1] * x[min(max(row + a, 0), h - 1) * w + min(max(col + b, 0), w - 1)];
  out[row * w + col] = sum;
}

__global__ void stencil_3d(const double* x, int d, int h, int w, double* out) {
  int i = blockIdx.z * blockDim.z + threadIdx.z + 1;
  int j = blockIdx.y * blockDim.y + threadIdx.y + 1;
  int k = blockIdx.x * blockDim.x + threadIdx.x + 1;
  if (i >= d - 1 || j >= h - 1 || k >= w - 1) return;
  size_t at = ((size_t)i * h + j) * w + k;
  const double* p = x + at;
  out[at] = p[-1] + p[1] + p[-w] + p[w] + p[-h * w] + p[h * w] - 6 * *p;
}

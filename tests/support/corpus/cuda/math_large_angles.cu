// Angles this large take the library's slow, table-driven argument reduction.
__global__ void math_large_angles(const float* x, int n, double* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  out[i] = sinf(x[i]);
  out[n + i] = cos((double)x[i]);
}

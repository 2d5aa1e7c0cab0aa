__global__ void histogram_global(const float* x, int n, int* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(&out[(int)(__ldg(x + i) * 16.0f)], 1);
}

__global__ void math_fast(const float* a, int n, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float x = a[i];
  float results[] = {__sinf(x), __cosf(x), __expf(x), __logf(x), __powf(x, 1.5f), __fdividef(3.0f, x),
                     __frcp_rn(x), rsqrtf(x), __saturatef(x - 1.0f)};
  for (int k = 0; k < 9; ++k) out[k * n + i] = results[k];
}

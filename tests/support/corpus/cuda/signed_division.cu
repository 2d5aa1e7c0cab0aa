__global__ void signed_division(const int* a, const int* b, int n, int* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  int x = a[i], y = b[i];
  int results[] = {x / y, x % y, x / 8, x % 8, x / -7, x >> (y & 31), (int)((uint)x >> (y & 31)),
                   (int)((uint)x / (uint)y), (int)((uint)x % 10), (uint)x < (uint)y};
  for (int k = 0; k < 10; ++k) out[k * n + i] = results[k];
}

__device__ __noinline__ void divide(int a, int b, int& quotient, int* remainder) {
  quotient = a / b;
  *remainder = a % b;
}

__global__ void local_pointers(const int* x, int n, int* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, q, r;
  if (i >= n) return;
  divide(x[i], 7, q, &r);
  int* chosen = i % 3 ? &q : &r;
  auto bump = [&](int by) { *chosen += by; };
  bump(i);
  out[i] = q * 1000 + r;
}

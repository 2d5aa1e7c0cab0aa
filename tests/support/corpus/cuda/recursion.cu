__device__ int fibonacci(int k) { return k < 2 ? k : fibonacci(k - 1) + fibonacci(k - 2); }
__device__ int gcd(int a, int b) { return b ? gcd(b, a % b) : a; }

__global__ void recursion(const int* x, int n, int* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = 1000 * fibonacci(x[i] % 7) + gcd(x[i], 360);
}

typedef int (*Operation)(int, int);
__device__ int plus(int a, int b) { return a + b; }
__device__ int times(int a, int b) { return a * b; }
__device__ int larger(int a, int b) { return max(a, b); }
__device__ Operation table[3] = {plus, times, larger};

__global__ void function_pointers(const int* x, int n, int* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  Operation second = x[i] & 1 ? plus : times;
  out[i] = second(table[i % 3](x[i], i), 3);
}

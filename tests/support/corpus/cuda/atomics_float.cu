__device__ void atomic_max(float* address, float v) {
  int seen = *(int*)address, assumed;
  do {
    assumed = seen;
    seen = atomicCAS((int*)address, assumed, __float_as_int(fmaxf(v, __int_as_float(assumed))));
  } while (seen != assumed);
}

__global__ void atomics_float(const float* x, int n, float* top, float* sum, double* squares) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  atomic_max(top + i % 5, x[i]);
  atomicAdd(sum, x[i]);
  atomicAdd(squares, (double)x[i] * x[i]);
}

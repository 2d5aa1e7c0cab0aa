__device__ int primes[5] = {2, 3, 5, 7, 11};
__device__ double scale = -0.25;
__device__ int scratch[192];

__global__ void device_variables(double* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  scratch[i] = primes[i % 5] * i;
  __syncthreads();
  out[i] = scratch[i ^ 33] * scale + "kernel"[i % 6];
}

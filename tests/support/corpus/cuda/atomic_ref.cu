#include <cuda/atomic>

// Each block publishes a value; whichever finishes last adds them up.
__global__ void atomic_ref(const int* x, int* partial, int* state) {
  __shared__ int highest;
  if (threadIdx.x == 0) highest = -1000;
  __syncthreads();
  cuda::atomic_ref<int, cuda::thread_scope_block>(highest).fetch_max(x[blockIdx.x * blockDim.x + threadIdx.x]);
  __syncthreads();
  if (threadIdx.x == 0) {
    partial[blockIdx.x] = highest;
    cuda::atomic_ref<int, cuda::thread_scope_device> done(state[0]), total(state[1]);
    if (done.fetch_add(1, cuda::memory_order_acq_rel) == gridDim.x - 1) {
      int sum = 0;
      for (int b = 0; b < gridDim.x; ++b) sum += partial[b];
      int expected = total.load(cuda::memory_order_relaxed);
      while (!total.compare_exchange_weak(expected, expected + sum)) {}
    }
  }
}

__global__ void spin_lock(const int* x, int* lock, volatile int* out) {
  if (threadIdx.x % 16) return;  // two lanes of each warp still compete
  int v = x[blockIdx.x * blockDim.x + threadIdx.x];
  while (atomicCAS(lock, 0, 1) != 0) {}
  __threadfence();
  *out = *out + v;
  __threadfence();
  atomicExch(lock, 0);
}

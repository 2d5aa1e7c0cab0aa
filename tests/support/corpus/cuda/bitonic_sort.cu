#include <float.h>

template <class T>
__device__ void exchange(T& a, T& b) { T old = a; a = b; b = old; }

__global__ void bitonic_sort(float* x, int n) {
  __shared__ float keys[128];
  int t = threadIdx.x;
  keys[t] = t < n ? x[blockIdx.x * n + t] : FLT_MAX;
  __syncthreads();
  for (int run = 2; run <= 128; run *= 2)
    for (int gap = run / 2; gap; gap /= 2) {
      int other = t ^ gap;
      if (other > t && (keys[t] > keys[other]) == !(t & run)) exchange(keys[t], keys[other]);
      __syncthreads();
    }
  if (t < n) x[blockIdx.x * n + t] = keys[t];
}

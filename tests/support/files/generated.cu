#if (((__CUDACC_VER_MAJOR__ == 11) && (__CUDACC_VER_MINOR__ >= 4)) || \
     (__CUDACC_VER_MAJOR__ > 11))
#define ENABLE_PREFETCH 1
#else
#define ENABLE_PREFETCH 0
#endif
#ifdef _WIN32
  using uint = unsigned int;
  using int64_t = long long;
#else
  #define uint unsigned int
  #define int64_t long long
#endif
extern "C" __global__ void __launch_bounds__(256) twice(float* __restrict__ x, float* __restrict__ y, int n);
extern "C" __global__ void __launch_bounds__(256) twice(float* __restrict__ x, float* __restrict__ y, int n) {
  if (((((int64_t)blockIdx.x) * 256) + ((uint)threadIdx.x)) < n) {
    y[((((int)blockIdx.x) * 256) + ((int)threadIdx.x))] = (x[((((int)blockIdx.x) * 256) + ((int)threadIdx.x))] * 2.000000e+00f);  // STORE
  }
}

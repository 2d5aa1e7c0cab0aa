#include <assert.h>
#include <cooperative_groups.h>
#include <helper_cuda.h>
#include <helper_functions.h>
#include "include/scale.cuh"

namespace cg = cooperative_groups;
using namespace cg;

const char *sSDKname = "twice";
StopWatchInterface *timer = NULL;

template <class T>
struct SharedMemory {
  __device__ inline operator T *() {
    extern __shared__ int words[];
    return (T *)words;
  }
};

#ifdef __cplusplus
extern "C" {
#endif
bool isPow2(unsigned int x);
void computeGold(float *reference, const float *data, const unsigned int len) { reference[0] = data[len]; }
#ifdef __cplusplus
}
#endif

template <class T, unsigned int BLOCK>
__global__ void __launch_bounds__(BLOCK) twice(const T *x, T *y, int n) {
  thread_block cta = this_thread_block();
  __shared__ T tile[BLOCK];
  int i = blockIdx.x * BLOCK + threadIdx.x;
#if __CUDA_ARCH__ >= 800
  if (i < n) {
#else
  if (n > i) {
#endif
    tile[threadIdx.x] = scale(x[i]);
  }
  cg::sync(cta);
  if (i < n) y[i] = tile[threadIdx.x];  // STORE
}

template <class T>
void launch(int threads, T *x, T *y, int n) {
  switch (threads) {
    case 256: twice<T, 256><<<4, 256, 0>>>(x, y, n); break;
  }
  getLastCudaError("failed");
}
template void launch<float>(int, float *, float *, int);

extern "C" int run(int argc, char **argv) {
  checkCudaErrors(cudaDeviceSynchronize());
  return EXIT_SUCCESS;
}

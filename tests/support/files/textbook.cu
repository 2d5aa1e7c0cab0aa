/* Vector addition, as in a first chapter. Größe: 1000 éléments, 向量加法. */
#include <stdio.h>
#include <stdlib.h>
#include <cuda_runtime.h>
#include "../common/book.h"

#define CHECK(call)                                                  \
  do {                                                               \
    cudaError_t status = (call);                                     \
    if (status != cudaSuccess) {                                     \
      fprintf(stderr, "%s\n", cudaGetErrorString(status)); exit(1);  \
    }                                                                \
  } while (0)

const int N = 1'000;
const size_t bytes = N * sizeof(float);
const char* title = "it's a __global__ {";
float *h_x, *d_x;
static int runs = 0;
cudaEvent_t start, stop;

__global__ void twice(const float* x, float* y, int n);
void fill(float*, int);

int main(int argc, char** argv) {
#define FACTOR 2.0f
  CHECK(cudaMalloc((void**)&d_x, bytes));
  dim3 grid((N + 255) / 256), block(256);
  twice<<<grid, block>>>(d_x, d_x, N);
  twice << <grid, block >> > (d_x, d_x, N);
#ifdef VERBOSE
  printf("done } \n");
#endif
  return 0;
}

void fill(float* x, int n) { for (int i = 0; i < n; ++i) x[i] = rand() / (float)RAND_MAX; }

__global__ void twice(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n && i < N) y[i] = FACTOR * x[i];  // STORE
}

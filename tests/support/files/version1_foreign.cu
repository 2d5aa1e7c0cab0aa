#include "offset.h"
__global__ void fill(int* y, int n) {
  // [thread_extent] blockIdx.x = 2
  // [thread_extent] threadIdx.x = 4
  y[blockIdx.x * blockDim.x + threadIdx.x] = n + N + OFFSET;
}
// [kernelviz] {"version": 1, "device": "T4", "launches": [{"name": "fill", "shared_bytes": 64, "grid": [3, 1, 1], "grid_replaces": ["blockIdx.x=2"]}], "scalars": {"n": 12}, "defines": {"N": "30"}, "headers": {"offset.h": "#define OFFSET 500\n"}}

// GLOBALS: x:float32[8, 4], bias:int32[8] -> z:float32[8]
// BACKEND: c-cuda (default)

// ---------------------------------------------------------------------------
// LOCAL: row_sums -- x:float32[8, 4] -> sums:float32[8]

#include <cuda_runtime.h>
#include <cuda_fp16.h>
#include <mma.h>

extern "C" __global__ __launch_bounds__(4) void row_sums(float* __restrict__ in0, float* __restrict__ out0) {
  // [thread_extent] blockIdx.x = 2
  // [thread_extent] threadIdx.x = 4
  int row = blockIdx.x * 4 + threadIdx.x;
  float total = 0;
  for (int k = 0; k < 4; ++k) {
    // [thread_extent] threadIdx.x = 4
    total += in0[row * 4 + k];
  }
  out0[row] = total;
}

// LOCAL: one --  -> unit:float32[1]

extern "C" __global__ __launch_bounds__(1) void one(float* __restrict__ out0) {
  out0[0] = 1.0f;
}

// LOCAL: finish -- bias:int32[8], sums:float32[8], unit:float32[1] -> z:float32[8]

extern "C" __global__ __launch_bounds__(8) void finish(int* in0, float* in1, float* in2, float* out0) {
  // [thread_extent] threadIdx.x = 8
  out0[threadIdx.x] = in0[threadIdx.x] + in1[threadIdx.x] + in2[0];
}

// Saved Perf = -1 sec / run; Step Produced = 0; Planned Steps = 1;
// Antares Tuning Completed in 1 steps.

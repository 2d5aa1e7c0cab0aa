extern "C" __global__ void __launch_bounds__(1) rows_kernel(
    const float* __restrict__ A,
    const int* __restrict__ P,
    float* __restrict__ rows) {
  for (int i = 0; i < 5; ++i) {
    for (int j = 0; j < 4; ++j) {
      rows[i * 4 + j] = A[(long long)P[i] * 4 + j];
    }
  }
}

extern "C" __global__ void __launch_bounds__(5) out_kernel(const float* __restrict__ rows, float* __restrict__ out) {
  // [thread_extent] threadIdx.x = 5
  const int i = threadIdx.x;
  float acc = 0.0f;
  for (int k = 0; k < 4; ++k) {
    acc += rows[i * 4 + k];
  }
  out[i] = acc;
}
// [kernelviz] {"version": 1, "launches": [{"name": "rows_kernel", "arguments": ["A", "P", "rows"]}, {"name": "out_kernel", "arguments": ["rows", "out"]}], "parameters": [{"name": "A", "dtype": "float32", "role": "input", "shape": [6, 4], "random": {"low": -1.0, "high": 1.0, "whole_numbers": false, "skip_zero": false}}, {"name": "P", "dtype": "int32", "role": "input", "shape": [5], "random": {"low": 0.0, "high": 6.0, "whole_numbers": true, "skip_zero": false}}, {"name": "out", "dtype": "float32", "role": "output", "shape": [5]}, {"name": "rows", "dtype": "float32", "role": "intermediate", "shape": [5, 4]}]}
// [kernelviz device] "Example GPU"
// Saved Perf = 1.000000e-03 sec / run; Step Produced = 1; Planned Steps = 1;

"""A kernel that keeps about 90 values in registers, which is too many for a block of 1,024 threads."""

HEAVY = """__global__ void hold(volatile float* x) {
  float held[90];
  #pragma unroll
  for (int i = 0; i < 90; ++i) held[i] = x[i];
  if (held[0] > 0) {
    #pragma unroll
    for (int i = 0; i < 90; ++i) x[i] = held[89 - i];
  }
}"""

__global__ void divergent_loops(int n, int* out) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    int v = i + 1, odd = 0;
    for (int step = 0; step < 30; ++step) {
      if (v == 1) break;
      if (v % 2 == 0) {
        v /= 2;
        continue;
      }
      v = 3 * v + 1;
      ++odd;
    }
    out[i] = v * 100 + odd;
  }
}

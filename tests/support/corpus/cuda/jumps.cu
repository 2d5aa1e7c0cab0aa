__global__ void jumps(const int* x, int n, int* out) {
  __shared__ int next;
  while (true) {  // a persistent block that takes tiles until none is left
    if (threadIdx.x == 0) next = atomicAdd(out + n, 1);
    __syncthreads();
    const int i = next * blockDim.x + threadIdx.x;
    if (next * blockDim.x >= n) break;
    int a, b = 0, v;
    if (i >= n) goto done;
    v = x[i];
    for (a = 2; a < 8; ++a)
      for (b = a; b < 8; ++b)
        if (a * b == v) goto found;
    a = b = 0;
    if (v & 1) goto middle;  // a loop with two ways in
    while (v > 0) {
      v -= 4;
    middle:
      v -= 3;
      ++b;
    }
  found:
    out[i] = a * 100 + b;
  done:
    __syncthreads();
  }
}

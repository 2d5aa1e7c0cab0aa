__global__ void dynamic_carved(const int* x, double* out) {
  extern __shared__ __align__(8) unsigned char pool[];
  int t = threadIdx.x, n = blockDim.x, i = blockIdx.x * n + t;
  double* halves = reinterpret_cast<double*>(pool);
  short* squares = reinterpret_cast<short*>(halves + n);
  signed char* bytes = reinterpret_cast<signed char*>(squares + n);
  halves[t] = x[i] * 0.5;
  squares[t] = x[i] * x[i];
  bytes[t] = x[i];
  __syncthreads();
  out[i] = halves[(t + 1) % n] + squares[(t + 2) % n] + bytes[(t + 3) % n];
}

__constant__ int taps[5] = {1, -4, 6, 3, -2};

__global__ void stencil_halo(const int* x, int n, int* out) {
  __shared__ int window[64 + 4];
  int t = threadIdx.x, i = blockIdx.x * 64 + t;
  window[t + 2] = i < n ? x[i] : 0;
  if (t < 2) {
    window[t] = i >= 2 ? x[i - 2] : 0;
    window[t + 66] = i + 64 < n ? x[i + 64] : 0;
  }
  __syncthreads();
  int sum = 0;
  for (int k = 0; k < 5; ++k) sum += taps[k] * window[t + k];
  if (i < n) out[i] = sum;
}

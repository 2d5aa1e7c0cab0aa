__global__ void compact_ballot(const int* x, int n, int* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % 32;
  bool keep = i < n && x[i] > 0;
  unsigned kept = __ballot_sync(~0u, keep);
  if (keep) out[i - lane + __popc(kept & ((1u << lane) - 1))] = x[i];
}

__global__ void switch_cases(const int* x, int n, int* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  int v = x[i];
  switch (v & 15) {
    case 0: v += 5; break;
    case 1: v *= 3;  // falls through
    case 2: v -= i; break;
    case 3: return;
    case 4: v = abs(v); break;
    case 5:
    case 6: v ^= i; break;
    case 7: v >>= 2; break;
    case 9: v = i; break;
    default: v = ~v;
  }
  out[i] = v;
}

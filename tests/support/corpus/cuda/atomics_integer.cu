__global__ void atomics_integer(const int* x, int n, int* s, uint* u, unsigned long long* wide, int* slots) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  int v = x[i];
  atomicSub(s, v);
  atomicMin(s + 1, v);
  atomicMax(s + 2, v);
  atomicXor(s + 3, v);
  atomicOr(u, 1u << (i % 20));
  atomicAnd(u + 1, ~(1u << (i % 9)));
  atomicInc(u + 2, 16);
  atomicDec(u + 3, 16);
  atomicAdd(wide, (unsigned long long)i << 30);
  atomicAdd(s + 4, atomicExch(slots + i, v));
}

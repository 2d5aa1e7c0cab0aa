__global__ void bit_intrinsics(const uint* a, const uint* b, int n, uint* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  uint x = a[i], y = b[i], *r = out + 9 * i;
  r[0] = __mulhi((int)x, (int)y);
  r[1] = __umulhi(x, y);
  r[2] = __clz(x >> (i & 31));
  r[3] = __ffs(x << (i & 31));
  r[4] = __brev(x);
  r[5] = __byte_perm(x, y, 0x7250);
  r[6] = __funnelshift_l(x, y, i);
  r[7] = __funnelshift_r(x, y, i);
  r[8] = __usad(x, y, 9);
}

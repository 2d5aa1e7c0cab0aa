#include <stdint.h>
#define ROTATE(v, by) ((v) << (by) | (v) >> (64 - (by)))

__global__ void hashes(const uchar4* x, int n, uint64_t seed, uint64_t* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  uchar4 c = x[i];
  uint8_t bytes[4] = {c.x, c.y, c.z, c.w};
  uint64_t h = seed;
  for (uint8_t byte : bytes) {
    h = (h ^ byte) * 0xd1342543de82ef95ull;
    h = ROTATE(h, 23) ^ h >> 41;
  }
  out[i] = h;
}

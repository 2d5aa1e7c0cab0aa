struct Rgb { unsigned char r, g, b; };

__device__ uchar4 blend(Rgb colour, char4 shift) {
  float4 level;  // w is never set, and never used
  level.x = colour.r + shift.x;
  level.y = colour.g + shift.y;
  level.z = colour.b + shift.z;
  const float4 copy = level;
  auto clamp = [](float v) { return (unsigned char)fminf(fmaxf(v, 0.0f), 255.0f); };
  return make_uchar4(clamp(copy.x), clamp(copy.y), clamp(copy.z), shift.w);
}

__global__ void pixels(const unsigned char* rgb, const char4* shifts, int n, uchar4* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = blend(reinterpret_cast<const Rgb*>(rgb)[i], shifts[i]);
}

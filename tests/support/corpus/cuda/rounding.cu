__global__ void rounding(const float* a, const int* b, int n, double* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float x = a[i];
  double* r = out + 12 * i;
  r[0] = (int)x;
  r[1] = __float2int_rn(x);
  r[2] = __float2int_rd(x);
  r[3] = __float2ll_ru(x);
  r[4] = __float2uint_rz(x);  // negative values saturate to zero
  r[5] = roundf(x);
  r[6] = floorf(x);
  r[7] = rint((double)x);
  r[8] = (float)b[i];
  r[9] = __int2float_rd(b[i]);
  r[10] = __double2float_ru((double)b[i]);
  r[11] = copysignf(2.0f, x);
}

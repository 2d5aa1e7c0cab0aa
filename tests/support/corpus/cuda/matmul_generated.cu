extern "C" __global__ void __launch_bounds__(64) main_kernel(float* __restrict__ A, float* __restrict__ B, float* __restrict__ out) {
  __shared__ __align__(16) float B_shared[256];
  __align__(16) float C_local[4];
  *(float4*)(C_local + 0) = make_float4(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f);
  for (int k_0 = 0; k_0 < 3; ++k_0) {
    __syncthreads();
    *(float4*)(B_shared + (((int)threadIdx.x) * 4)) = *(float4*)(B + ((k_0 * 256) + (((int)threadIdx.x) * 4)));
    __syncthreads();
    for (int k_1 = 0; k_1 < 8; ++k_1) {
      float a_ = A[((((((int)blockIdx.x) * 192) + ((((int)threadIdx.x) >> 3) * 24)) + (k_0 * 8)) + k_1)];
      float4 b_ = *(float4*)(B_shared + ((k_1 * 32) + ((((int)threadIdx.x) & 7) * 4)));
      float4 c_ = *(float4*)(C_local + 0);
      *(float4*)(C_local + 0) = make_float4((c_.x + (a_ * b_.x)), (c_.y + (a_ * b_.y)), (c_.z + (a_ * b_.z)), (c_.w + (a_ * b_.w)));
    }
  }
  *(float4*)(out + ((((int64_t)((int)blockIdx.x)) * (int64_t)256) + (((int)threadIdx.x) * 4))) = *(float4*)(C_local + 0);
}

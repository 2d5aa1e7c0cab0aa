__global__ void layer_norm(const float* x, const float* gain, int w, float epsilon, float* out) {
  __shared__ float2 part[64];
  int t = threadIdx.x;
  x += blockIdx.x * w;
  out += blockIdx.x * w;
  float2 m = make_float2(0, 0);
  for (int j = t; j < w; j += 64) m = make_float2(m.x + x[j], fmaf(x[j], x[j], m.y));
  part[t] = m;
  __syncthreads();
  for (int live = 32; live; live /= 2) {
    if (t < live) {
      part[t].x += part[t + live].x;
      part[t].y += part[t + live].y;
    }
    __syncthreads();
  }
  float mean = part[0].x / w, scale = rsqrtf(part[0].y / w - mean * mean + epsilon);
  for (int j = t; j < w; j += 64) out[j] = (x[j] - mean) * scale * gain[j];
}

struct Particle {
  double position;
  float speed;
  short bounces;
  unsigned char kind;

  __device__ void advance(float dt) {
    position += speed * dt;
    if (position < 0) {
      position = -position;
      ++bounces;
    }
  }
};

__device__ __noinline__ Particle advanced(Particle p, float dt) {
  if (p.kind) p.advance(dt);
  return p;
}

__global__ void struct_particles(Particle* particles, int n, float dt) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) particles[i] = advanced(particles[i], dt);
}

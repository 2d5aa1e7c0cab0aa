#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <limits>
#include <vector>
#include <thrust/device_vector.h>
using namespace std;
using namespace thrust::placeholders;
using std::vector;

#define HD __host__ __device__
#define gpuErrchk(ans) { gpuAssert((ans), __FILE__, __LINE__); }
inline void gpuAssert(cudaError_t code, const char* file, int line, bool abort = true) {
  if (code != cudaSuccess) throw runtime_error(string(file) + to_string(line));
}

#ifdef _MSC_VER
typedef __int64 int64_t;
#else
#include <cstdint>
#endif
typedef unsigned int uint;

class Timer {
 public:
  Timer() : begin(chrono::steady_clock::now()) {}
  ~Timer();
 private:
  chrono::steady_clock::time_point begin;
};
Timer::~Timer() { cout << R"(took "{ some
time)" << endl; }

int requested() { return 7; }
const int i = requested();
const vector<int> sizes = {1, 2, 3};
const char* value = "a host string";
auto doubled = [](float v) { return 2 * v; };
constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

struct __align__(8) Pair {
  float a, b;
  Pair() = default;
  HD Pair(float a, float b) : a(a), b(b) {}
  HD float sum() const;
  void print(ostream& out) const;
  string name() const { return to_string(a); }
  friend ostream& operator<<(ostream& out, const Pair& p) { return out << p.a; }
};
HD float Pair::sum() const { return a + b; }
void Pair::print(ostream& out) const { out << *this; }
HD inline Pair operator*(const Pair& p, float s) { return Pair(p.a * s, p.b * s); }
static_assert(sizeof(Pair) == 8, "packed");

__global__ void twice(const float* __restrict__ x, float* __restrict__ y, std::size_t n) {
  const int64_t i = blockIdx.x * (uint)blockDim.x + threadIdx.x;
  if (i >= n) return;
  float value = std::min(x[i], numeric_limits<float>::max()) * std::sqrt(1.0f) * ceil_div(3, 4);
  y[i] = (Pair(value, max(value, -INFINITY)) * 1).sum();  // STORE
}

int main() {
  thrust::device_vector<float> x(1000);
  try { twice<<<4, 256>>>(nullptr, nullptr, 1000); } catch (...) { return 1; }
}

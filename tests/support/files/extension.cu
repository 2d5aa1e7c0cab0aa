#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
using namespace at;
using torch::Tensor;

#define CHECK_INPUT(x) TORCH_CHECK(x.is_cuda(), #x " must be on the GPU")
#define KERNEL_LOOP(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)
inline int GET_BLOCKS(const int n) { return (n + 255) / 256; }

namespace ops {
namespace {
constexpr int kThreads = 256;

template <typename scalar_t>
__device__ __forceinline__ scalar_t plus(scalar_t a, scalar_t b) { return a + b; }

template <typename scalar_t>
__global__ void backward(torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> grad) { grad[0][0] = 2; }

template <typename scalar_t>
__global__ void twice(const scalar_t* __restrict__ x, scalar_t* __restrict__ y, const int64_t n) {
  KERNEL_LOOP(i, n) {
    y[i] = plus(x[i], x[i]);  // STORE
  }
}
}  // namespace

std::vector<torch::Tensor> forward(torch::Tensor x) {
  CHECK_INPUT(x);
  auto y = torch::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "twice", ([&] {
    twice<scalar_t><<<GET_BLOCKS(x.numel()), kThreads, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), x.numel());
  }));
  return {y};
}
}  // namespace ops

TORCH_LIBRARY(ops, m) { m.def("forward", ops::forward); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &ops::forward, "doubles"); }

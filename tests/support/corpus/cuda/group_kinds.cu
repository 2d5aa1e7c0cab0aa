#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;

__global__ void group_kinds(const int* x, int* counter, int* slots, int* sums) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const auto two_warps = cg::tiled_partition<64>(cg::this_thread_block());
  sums[i] = cg::reduce(two_warps, x[i], cg::plus<int>());
  if (x[i] > 0) {
    const auto active = cg::coalesced_threads();
    int first;
    if (active.thread_rank() == 0) first = atomicAdd(counter, active.size());
    slots[active.shfl(first, 0) + active.thread_rank()] += 1;
  }
}

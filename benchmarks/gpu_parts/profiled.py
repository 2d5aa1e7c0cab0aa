"""The kernels that Nsight Compute profiles. As a program, it runs them in order."""

import numpy as np

import kernelviz as kv

from .examples import RAGGED, WHOLE_TILES, build, examples_at, label

LANE = np.arange(32)
PATTERNS = {
    **{f"stride {stride}": LANE * stride for stride in (0, 1, 2, 8, 33)},
    "pairs": LANE // 2,
    "pairs two apart": LANE // 4 * 2 + LANE % 2,
    "pairs in one bank": LANE // 2 * 16,
    "rows of 8": LANE // 8,
    "columns of 8": LANE % 8,
    "columns of 16": LANE % 16,
    "first 8 lanes": np.where(LANE < 8, LANE, -1),
    "last 16 lanes": np.where(LANE >= 16, LANE, -1),
    "even lanes": np.where(LANE % 2, -1, LANE),
    "random": np.random.default_rng(0).integers(0, 256, 32),
}
# Each lane stores to one shared element and loads it back. The barrier keeps the compiler from skipping either.
THROUGH_SHARED = """
__global__ void through_shared(const int* at, T* values) {
  __shared__ T staged[1024];
  const int i = at[threadIdx.x];
  if (i >= 0) staged[i] = values[i];
  __syncthreads();
  if (i >= 0) values[1024 + threadIdx.x] = staged[i];
}"""


def through_shared(type_name, pattern):
    kernel = kv.from_cuda(THROUGH_SHARED, grid=1, block=32, defines={"T": type_name})
    return kernel.with_args(pattern.astype(np.int32), np.zeros((1024 + 32, 4), np.float32))


def kernels():
    """Return the kernels to profile, by group and then by name."""
    return {
        "access patterns": {
            f"{type_name}, {name}": through_shared(type_name, pattern)
            for type_name in ("float", "float2", "float4")
            for name, pattern in PATTERNS.items()
        },
        "examples": {label(*example): build(*example) for example in examples_at(WHOLE_TILES)},
        "examples at ragged sizes": {label(*example): build(*example) for example in examples_at(RAGGED)},
    }


if __name__ == "__main__":
    for group in kernels().values():
        for kernel in group.values():
            kernel.run()

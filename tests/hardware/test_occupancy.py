"""Check `occupancy` against NVIDIA's own calculator, and test `Kernel.resources`."""

import shutil
import subprocess

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.cuda.compile import nvrtc

# Capability: threads per SM, and shared KiB per SM and per block. Kept apart from the table that it tests.
LIMITS = {
    50: (2048, 64, 48),
    52: (2048, 96, 48),
    53: (2048, 64, 48),
    60: (2048, 64, 48),
    61: (2048, 96, 48),
    62: (2048, 64, 48),
    70: (2048, 96, 96),
    72: (2048, 96, 96),
    75: (1024, 64, 64),
    80: (2048, 164, 163),
    86: (1536, 100, 99),
    87: (1536, 164, 163),
    88: (1536, 100, 99),
    89: (1536, 100, 99),
    90: (2048, 228, 227),
    100: (2048, 228, 227),
    101: (1536, 228, 227),
    103: (2048, 228, 227),
    107: (1024, 228, 227),
    110: (1536, 228, 227),
    120: (1536, 100, 99),
    121: (1536, 100, 99),
}
DRIVER = r"""
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
  int capability, per_sm, sm_kib, block_kib, threads, registers, shared;
  while (scanf("%d %d %d %d %d %d %d", &capability, &per_sm, &sm_kib, &block_kib, &threads, &registers, &shared) == 7) {
    cudaOccDeviceProp gpu;
    gpu.computeMajor = capability / 10, gpu.computeMinor = capability % 10;
    gpu.maxThreadsPerBlock = 1024, gpu.maxThreadsPerMultiprocessor = per_sm;
    gpu.regsPerBlock = capability == 53 || capability == 62 ? 32768 : 65536;
    gpu.regsPerMultiprocessor = 65536, gpu.warpSize = 32, gpu.numSms = 1;
    gpu.sharedMemPerBlock = 48 * 1024, gpu.sharedMemPerMultiprocessor = sm_kib * 1024;
    gpu.sharedMemPerBlockOptin = block_kib * 1024, gpu.reservedSharedMemPerBlock = capability >= 80 ? 1024 : 0;
    cudaOccFuncAttributes function;
    function.maxThreadsPerBlock = 1024, function.numRegs = registers;
    function.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, function.maxDynamicSharedSizeBytes = block_kib * 1024;
    cudaOccDeviceState state;
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &function, &state, threads, shared)) return 1;
    printf("%d %u\n", result.activeBlocksPerMultiprocessor, result.limitingFactors);
  }
}
"""
LIMITER_BITS = {"warps": 1, "registers": 2, "shared memory": 4, "blocks": 8}


@pytest.mark.nvrtc
@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_against_nvidias_header(tmp_path):
    (tmp_path / "driver.cpp").write_text(DRIVER)
    includes = [f"-I{folder}" for folder in nvrtc.include_directories()]
    subprocess.run(["g++", *includes, "driver.cpp", "-o", "driver"], cwd=tmp_path, check=True)
    random = np.random.default_rng(0)
    cases = []
    for capability, limits in LIMITS.items():
        for _ in range(2000):
            highs = random.choice([64, 1024]), random.choice([40, 255]), random.choice([1, 9000, limits[2] * 1024])
            threads, registers, shared = (int(random.integers(1, high + 1)) for high in highs)
            cases.append((capability, *limits, threads, registers, shared - 1))
        cases += [(capability, *limits, 32, 32, limits[2] * 1024 + more) for more in (0, 1)]
    lines = "\n".join(" ".join(map(str, case)) for case in cases)
    answers = subprocess.check_output([tmp_path / "driver"], input=lines, text=True).splitlines()
    for case, answer in zip(cases, answers, strict=True):
        blocks, factors = map(int, answer.split())
        ours = kv.occupancy(f"sm_{case[0]}", *case[4:])
        assert ours.blocks_per_sm == blocks and LIMITER_BITS[ours.limiter] & factors, case
        assert ours.fraction == blocks * -(-case[4] // 32) / (case[1] // 32)


@pytest.mark.parametrize(
    ("arguments", "blocks", "limiter"),
    [
        (("H100", 256, 32, 0), 8, "warps"),
        (("H100", 256, 33, 0), 6, "registers"),
        (("H100", 64, 48, 0), 20, "registers"),
        (("H100", 1024, 65, 0), 0, "registers"),
        (("sm_86", 128, 32, 20480), 4, "shared memory"),
        (("T4", 1025, 32, 0), 0, "warps"),
        (("T4", 32, 256, 0), 0, "registers"),
    ],
)
def test_known_cases(arguments, blocks, limiter):
    found = kv.occupancy(*arguments)
    assert (found.blocks_per_sm, found.limiter) == (blocks, limiter)


@pytest.mark.nvrtc
def test_resources():
    source = """
    template <int BLOCKS> __global__ void __launch_bounds__(1024, BLOCKS) k(volatile float* x) {
      __shared__ volatile float tile[1000];
      float held[44];
      for (int i = 0; i < 44; ++i) held[i] = x[i];
      tile[threadIdx.x] = 1;
      for (int i = 0; i < 44; ++i) x[i] = held[i] + tile[0];
    }"""
    free, squeezed = (
        kv.from_cuda(source, name=f"k<{blocks}>", grid=1, block=1024, shared_bytes=96).resources("H100")
        for blocks in (1, 2)
    )
    assert (44 <= free.registers <= 64, free.spill_bytes, free.occupancy.blocks_per_sm) == (True, 0, 1)
    assert (squeezed.registers, squeezed.spill_bytes > 0, squeezed.occupancy.fraction) == (32, True, 1)
    assert free.shared_bytes == 4096

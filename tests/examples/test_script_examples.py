import numpy as np
import pytest
from script_helpers import assert_gives

import kernelviz as kv
from kernelviz.cuda.compile.nvrtc import compile_cuda

examples = kv.examples
RANDOM = np.random.default_rng(0)
SMALL = [examples.warp_scan(), examples.histogram(1000), examples.merge_sort(300)]


@pytest.mark.parametrize("width", [1, 8, 32])
def test_warp_scan(width):
    x = RANDOM.integers(-99, 99, (3, 32), np.int32)
    assert_gives(examples.warp_scan(3, width), x.reshape(-1, width).cumsum(1).reshape(3, 32), x)


@pytest.mark.parametrize("in_shared", [True, False])
def test_histogram(in_shared):
    x = RANDOM.integers(0, 256, 1001, np.uint8)
    kernel = examples.histogram(kv.size("n"), 96, 3, in_shared)
    assert_gives(kernel, np.bincount(x, minlength=256), x, name="counts")


@pytest.mark.parametrize(("n", "axes"), [(1, "xz"), (129, "zx"), (300, "xz")])
def test_merge_sort(n, axes):
    x = RANDOM.integers(0, 50, n).astype(np.float32)  # with many ties
    assert_gives(examples.merge_sort(n, axes), np.sort(x), x)


def test_a_merge_that_takes_several_blocks():
    kernel = examples.merge_sort(4200, " ZX")
    assert kernel.launches[-1].grid == (1, 1, 2) and kernel.check("all").status == "ok"


@pytest.mark.parametrize(("axes", "limit", "loop"), [("xz", 8_388_480, "block"), ("zx", 2**27, "part")])
def test_the_sort_stops_at_65535_blocks_on_z(axes, limit, loop):
    built, planned = examples.merge_sort(limit, axes).launches, examples.merge_sort_launches(limit, axes)
    assert [(x.grid, x.block) for x in built] == [(x.grid, x.block) for x in planned]
    assert kv.max_size(lambda n: examples.merge_sort_launches(n, axes)).value == limit
    with pytest.raises(kv.LaunchError, match=rf"blockIdx.z \(loop '{loop}'\) has extent 65536"):
        examples.merge_sort(limit + 1, axes)


@pytest.mark.nvrtc
@pytest.mark.parametrize("arch", ["sm_75", "sm_120"])
def test_they_compile_to_machine_code(arch):
    assert all(compile_cuda(kernel.source, arch).cubin for kernel in SMALL)


def test_a_sweep_checks_and_counts_a_script():
    table = kv.sweep(lambda in_shared: examples.histogram(4096, in_shared=in_shared), {"in_shared": [True, False]})
    assert list(table.status) == ["ok", "ok"] and table.sectors[0] < table.sectors[1] / 2


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", SMALL, ids=["scan", "histogram", "sort"])
def test_on_a_gpu(kernel):
    assert kernel.check().device

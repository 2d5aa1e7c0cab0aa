"""NVRTC compiles the slow headers as rarely as possible. These tests count its runs, and time nothing."""

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.cuda.compile import nvrtc

pytestmark = pytest.mark.nvrtc
GROUPS = "#include <cooperative_groups.h>\n#include <cooperative_groups/reduce.h>\nnamespace cg = cooperative_groups;\n"


@pytest.fixture
def runs(monkeypatch):
    """Return a list that records whether each run of NVRTC included libcu++, or None for a run that failed."""
    found = []
    library = nvrtc._library()
    compile_program = library.nvrtcCompileProgram

    def recording(program, count, flags):
        result = compile_program(program, count, flags)
        found.append(b"/cuda/std/__" in nvrtc._fetch(program, "PTX") if not result[0] else None)
        return result

    nvrtc._compile.cache_clear()
    monkeypatch.setattr(library, "nvrtcCompileProgram", recording)
    return found


def value_of(source, name):
    return kv.from_cuda(source, name=name, grid=1, block=32).simulate(np.zeros(32, np.int32)).arrays["y"][0]


def kernel(name, value):
    return f"__global__ void {name}(int* y) {{ y[threadIdx.x] = {value}; }}\n"


def test_one_run_serves_every_kernel_of_a_file_with_slow_headers(runs):
    source = "".join(kernel(name, f"std::min({n}, 9)") for n, name in enumerate(["first", "second", "max"]))
    assert [value_of(source, name) for name in ("first", "second", "max")] == [0, 1, 2]
    assert runs == [True]


def test_a_kernel_that_does_not_compile_does_not_stop_the_others(runs):
    source = kernel("good", "std::min(7, 9)") + kernel("bad", "at::missing")
    assert [value_of(source, "good"), value_of(source, "good")] == [7, 7]
    assert runs == [None, True]


@pytest.mark.parametrize(
    ("head", "value"),
    [
        (GROUPS, "cg::reduce(cg::tiled_partition<8>(cg::this_thread_block()), 1, cg::plus<int>()) - 1"),
        ("#include <cuda_fp16.h>\n#define CHECK(x) if (x) std::cerr << std::endl;\n", "__half2float(7)"),
        ("#include <cstdint>\n", "std::uint8_t(263) + std::size_t(0)"),
    ],
    ids=["cooperative groups", "a host macro", "integer types"],
)
def test_libcuxx_is_left_out_where_device_code_does_without(runs, head, value):
    assert value_of(head + kernel("k", value), "k") == 7
    assert runs == [False]


def test_what_cooperative_groups_includes_can_still_be_used():
    assert value_of(GROUPS + kernel("k", "7 * cuda::std::is_integral<int>::value"), "k") == 7


def test_an_instance_of_a_template_takes_one_run(runs):
    assert value_of("template <int N> " + kernel("k", "N"), "k<7>") == 7
    assert runs == [False]

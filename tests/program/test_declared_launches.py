"""What CUDA source says about its launch and its GPU."""

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.cuda.compile import nvrtc
from kernelviz.cuda.read.source_needs import features_mentioned


def source(attributes="", body="", blocks=8, before=""):
    return f"""{before}
    __global__ void {attributes} k(int* out, int n) {{
      // [thread_extent] blockIdx.x = {blocks}
      // [thread_extent] threadIdx.x = 32
      {body}
    }}"""


def architecture(kernel):
    return kernel.call.program.code.arch


def test_attributes_are_read_with_no_compiler(monkeypatch):
    monkeypatch.setattr(nvrtc, "_library", lambda: None)
    text = source("__cluster_dims__ ( PAIR * 2 ) __launch_bounds__(64, PAIR)", before="#define PAIR 2")
    for launch in (*kv.read_extents(text), *kv.from_cuda(text).launches):
        assert (launch.cluster, launch.bounds, launch.cooperative) == ((4, 1, 1), (64, 2, None), False)
    with pytest.raises(kv.LaunchError, match="cluster, which needs"):
        kv.from_cuda(text, device="A100")


@pytest.mark.parametrize(
    ("before", "body", "expected"),
    [
        ("", "cooperative_groups::this_grid().sync();", True),
        ("", "auto g = cg::this_grid(); g . sync();", True),
        ("", "cg::grid_group all{cg::this_grid()}; cg::sync(all);", True),
        ("", "cg::sync(cg::this_grid());", True),
        ("__device__ void meet(const cg::grid_group& g) { g.sync(); }", "meet(cg::this_grid());", True),
        ("__device__ void a() { cg::this_grid().sync(); } __device__ void b() { a(); }", "b();", True),
        ("__device__ void unused() { cg::this_grid().sync(); }", "", False),
        ("", "auto g = cg::this_grid(); auto big = cg::this_thread_block(); big.sync(); n = g.size();", False),
        ("", "// cg::this_grid().sync();", False),
    ],
)
def test_a_grid_barrier_is_found_in_the_text(before, body, expected):
    assert kv.read_extents(source(body=body, before=before))[0].cooperative is expected


@pytest.mark.parametrize("read", [kv.read_extents, kv.from_cuda])
@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ("__cluster_dims__(3)", "extent 8, which is no multiple of the 3"),
        ("__cluster_dims__(8, 2)", "portable size of 8"),
        ("__cluster_dims__(2) __launch_bounds__(32, 1, 2)", "cannot have both"),
    ],
)
def test_a_broken_rule_is_refused(read, attributes, words):
    with pytest.raises(kv.LaunchError, match=words):
        read(source(attributes))


@pytest.mark.nvrtc
def test_a_cluster_size_that_only_the_compiler_can_compute():
    kernel = kv.from_cuda(source("__cluster_dims__(sizeof(short))", blocks="n"))
    assert kernel.launches[0].cluster == (2, 1, 1)
    with pytest.raises(kv.LaunchError, match="extent 5, which is no multiple of the 2"):
        kernel.simulate(np.zeros(1, np.int32), 5)


@pytest.mark.nvrtc
def test_an_impossible_bound_only_warns_as_the_compiler_does():
    with pytest.warns(UserWarning, match="Lower min_blocks to 1"):
        assert kv.from_cuda(source("__launch_bounds__(1024, 2)"), device="T4").launches[0].bounds.min_blocks == 2


SUM = "out[threadIdx.x] = __reduce_add_sync(~0u, n);"
BARRIER = 'asm volatile("barrier.cluster.arrive; barrier.cluster.wait;");'


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    ("text", "arch", "name"),
    [
        (source(body=SUM), "compute_80", "warp reduction"),
        (source(body=BARRIER), "compute_90", "cluster"),
        (source(body='asm volatile("cp.async.commit_group;");'), "compute_80", "cp.async"),
        (source("BOUNDS", before="#define BOUNDS __launch_bounds__(32, (1 + 1), 4)"), "compute_90", "third argument"),
    ],
)
def test_source_is_compiled_for_the_oldest_gpu_that_has_what_it_uses(text, arch, name):
    kernel = kv.from_cuda(text)
    assert architecture(kernel) == arch
    assert not kernel.simulate(np.zeros(32, np.int32), 1, blocks=[0]).findings
    for refused in (lambda: kv.from_cuda(text, device="T4"), lambda: kernel.resources("T4")):
        with pytest.raises(kv.LaunchError, match=f"{name}.*, but T4 has 7.5"):
            refused()


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    ("otherwise", "with_no_device", "on_t4"), [("#else\nout[threadIdx.x] = -1;", -1, -1), ("", 96, 0)]
)
def test_guarded_code_is_not_refused(otherwise, with_no_device, on_t4):
    text = source(body=f"\n#if __CUDA_ARCH__ >= 800\n{SUM}\n{otherwise}\n#endif\n", blocks=1)
    for device, expected in ((None, with_no_device), ("T4", on_t4), ("A100", 96)):
        assert kv.from_cuda(text, device=device).simulate(np.zeros(32, np.int32), 3).arrays["out"][0] == expected


@pytest.mark.nvrtc
def test_another_kernel_or_a_typo_is_not_blamed_on_the_gpu():
    other = "__global__ void __cluster_dims__(2) other() {}"
    assert kv.from_cuda(source(before=other), name="k", device="T4").resources().registers
    with pytest.raises(kv.SourceError, match="misspelt"):
        kv.from_cuda(source(body=f"{SUM} misspelt();"), device="T4")


@pytest.mark.parametrize(
    ("text", "capability"),
    [
        ("__pipeline_memcpy_async(a, b, 16);", 80),
        ("cg::memcpy_async(block, a, b, 16);", 80),
        ("cuda::barrier<scope> done; cuda::memcpy_async(a, b, 16, done);", 0),
        ('asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")', 80),
        ('asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32")', 80),
        ('asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32")', 0),
        ('asm("ldmatrix.sync.aligned.m8n8.x4.shared.b16")', 75),
        ("wmma::fragment<wmma::matrix_a, 16, 16, 16, __nv_bfloat16, wmma::row_major> a;", 80),
        ("wmma::fragment<wmma::matrix_a, 16, 16, 8, wmma::precision::tf32, wmma::row_major> a;", 80),
        ("wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a; double d;", 0),
        ("// __cluster_dims__(2)\nint cluster_size = n %cluster_count;", 0),
        ("#if __CUDA_ARCH__ >= 900\ncg::this_cluster();\n#else\n#error too old\n#endif", 90),
        ("#ifdef __CUDA_ARCH__\ncg::this_cluster();\n#else\nhost();\n#endif", 90),
    ],
)
def test_the_capability_that_a_text_suggests(text, capability):
    assert max((feature.capability for feature in features_mentioned(text)), default=0) == capability

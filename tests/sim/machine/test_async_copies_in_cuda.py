"""`cp.async` in CUDA source: each form of the instruction, the headers that wrap it, and each mistake."""

import numpy as np
import pytest

import kernelviz as kv

pytestmark = pytest.mark.nvrtc

SOURCE = """\
#define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
#define TO(pointer) "r"((unsigned)__cvta_generic_to_shared(pointer))
#define COPY(to, from) PTX("cp.async.ca.shared.global [%%0], [%%1], 4;", TO(to), "l"(from))
#define COMMIT() PTX("cp.async.commit_group;")
#define WAIT(n) PTX("cp.async.wait_group " #n ";")
#define WAIT_ALL() PTX("cp.async.wait_all;")
%s
__global__ void kernel(int* a, int* out) {
  __shared__ __align__(16) int tile[256];
  const int t = threadIdx.x;
%s
}
"""
FIRST = 11  # the line that the body starts on


def run(*body, header="", size=256, optimize=False, grid=1):
    kernel = kv.from_cuda(SOURCE % (header, "\n".join(body)), grid=grid, block=64, device="A100")
    a = np.arange(1, size + 1, dtype=np.int32)
    out = np.full(256, -1, np.int32)
    return out, kernel.simulate(a, out, strict=False, optimize=optimize)


WRITE_OUT = "WAIT_ALL(); __syncthreads(); for (int i = t; i < 256; i += 64) out[i] = tile[i];"
WIDE = 'TO(tile + 4 * t), "l"(a + 4 * t)'
VALUES = np.arange(1, 257)
THREAD = np.arange(256) // 4


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("copy", "size", "expected"),
    [
        (f'PTX("cp.async.cg.shared::cta.global.L2::128B [%0], [%1], 16;", {WIDE});', 256, VALUES),
        (
            f'PTX("cp.async.ca.shared.global [%0], [%1], 8; cp.async.ca.shared.global [%0+8], [%1+8], 8, 4;", {WIDE});',
            256,
            VALUES * (VALUES % 4 != 0),
        ),
        (
            f'PTX("cp.async.cg.shared.global [%0], [%1], 16, %2;", {WIDE}, "r"(max(0, min(16, 4 * (101 - 4 * t)))));',
            101,
            VALUES * (VALUES <= 101),
        ),
        (
            'PTX("{ .reg .pred p; setp.ne.b32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }", '
            f'{WIDE}, "r"(t % 2));',
            256,
            VALUES * (THREAD % 2 == 0),
        ),
        (
            "if (t % 2) ((int4*)tile)[t] = make_int4(0, 0, 0, 0);"
            'PTX("{ .reg .pred p; setp.eq.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }", '
            f'{WIDE}, "r"(t % 2));',
            256,
            VALUES * (THREAD % 2 == 0),
        ),
        (
            'long long policy; asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));'
            f'PTX("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, 12, %2;", {WIDE}, "l"(policy));',
            256,
            VALUES * (VALUES % 4 != 0),
        ),
    ],
    ids=["prefetch hint", "8 bytes", "src-size at the edge", "ignore-src", "predicated", "cache policy"],
)
def test_forms_of_the_instruction(copy, size, expected, optimize):
    out, trace = run(copy, WRITE_OUT, size=size, optimize=optimize)
    assert trace.findings == []
    np.testing.assert_array_equal(out, expected)


def test_a_partly_read_source_is_one_request():
    _, trace = run(f'PTX("cp.async.cg.shared.global [%0], [%1], 16, 6;", {WIDE});', WRITE_OUT)
    rows = trace.counters.query(f"line == {FIRST}")
    assert rows[["buffer", "op", "requests", "sectors"]].to_numpy().tolist() == [
        ["a", "load", 2, 32],
        ["tile", "store", 2, 0],
    ]


@pytest.mark.parametrize(
    ("header", "copy", "wait"),
    [
        (
            "#include <cuda_pipeline_primitives.h>",
            "__pipeline_memcpy_async(tile + 4 * t, a + 4 * t, 16); __pipeline_commit();",
            "__pipeline_wait_prior(0); __syncthreads();",
        ),
        (
            "#include <cooperative_groups/memcpy_async.h>",
            "using namespace cooperative_groups; memcpy_async(this_thread_block(), tile, a, 1024);",
            "wait(this_thread_block());",
        ),
    ],
    ids=["primitives", "cooperative groups"],
)
def test_the_headers_that_wrap_it(header, copy, wait):
    # One source serves both runs, since the headers are slow to compile.
    body = copy, f"if (gridDim.x == 1) {{ {wait} }} else __syncthreads();", "out[t] = tile[255 - t];"
    out, trace = run(*body, header=header)
    assert trace.findings == []
    np.testing.assert_array_equal(out[:64], VALUES[::-1][:64])
    _, trace = run(*body, header=header, grid=2)
    assert [(f.kind, f.line, f.other_line) for f in trace.findings] == [("unfinished-copy", FIRST + 2, FIRST)]


OWN = "out[t] = tile[t];"
OTHERS = "out[t] = tile[63 - t];"
START = "COPY(tile + t, a + t);"


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ((START + "WAIT(0);", OWN), "unfinished-copy", "in no group yet"),
        (
            (START + "COMMIT(); COMMIT(); COMMIT(); WAIT(3); COMMIT();", OWN),
            "unfinished-copy",
            "lower that wait's count to 2",
        ),
        ((START + "COMMIT(); __syncthreads();", OTHERS), "unfinished-copy", "at most 0 pending. Put __sync"),
        ((START + "COMMIT(); if (t < 32) WAIT(0); __syncthreads();", OTHERS), "unfinished-copy", "thread 63 started"),
        ((START + "if (t) COMMIT(); COMMIT(); WAIT(1);", OWN), "unfinished-copy", "Thread 0 of block 0 reads tile[0]"),
        ((START + "if (!blockIdx.x) WAIT_ALL();", "if (blockIdx.x)" + OWN), "unfinished-copy", "of block 1 reads"),
        ((START, "tile[t] = 0; WAIT_ALL();"), "unfinished-copy", "writes tile[0] before the wait"),
        ((START, "COPY(tile + t, a + 64 + t); WAIT_ALL();"), "unfinished-copy", "starts a copy to tile[0] before"),
        (("if (blockIdx.x) return;" + START, "a[t] = 0; WAIT_ALL();"), "unfinished-copy", "a[0] was overwritten"),
        ((START + "__syncthreads(); WAIT_ALL();", OTHERS), "race", "put __syncthreads() after the wait"),
        (("tile[t] = 0; __syncthreads();" + OTHERS, START), "race", "The copy may land at once"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes(body, kind, words):
    (finding,) = run(*body, grid=2 if "blockIdx" in body[0] else 1)[1].findings
    assert (finding.kind, finding.line, finding.other_line) == (kind, FIRST + 1, FIRST)
    assert words in finding.message and f"line {FIRST}" in finding.message


@pytest.mark.parametrize(
    ("copy", "kind", "words"),
    [
        ("COPY(tile + t, a + 200 + t);", "out-of-bounds", "reads a[256]"),
        ("COPY(tile + 200 + t, a + t);", "out-of-bounds", "writes tile[256]"),
        ("COPY(tile + t, tile + 64 + t);", "out-of-bounds", "source is not in global memory"),
        ("COPY(tile, a + t);", "race", "Let one thread write it"),
        (f'PTX("cp.async.cg.shared.global [%0], [%1], 16, %2;", {WIDE}, "r"(t));', "out-of-bounds", "size of 17"),
        ('PTX("cp.async.ca.shared.global [%0], [%1], 8;", TO(tile + 2 * t), "l"(a + t));', "misaligned", "at a[1]"),
        ('PTX("cp.async.ca.shared.global [%0], [%1], 8;", TO(tile + 2 * t + 1), "l"(a));', "misaligned", "at tile[1]"),
    ],
    ids=lambda value: value if len(value) < 24 else "",
)
def test_bad_addresses(copy, kind, words):
    (finding,) = run(copy, "WAIT_ALL();")[1].findings
    assert (finding.kind, finding.line) == (kind, FIRST) and words in finding.message


def test_a_thread_needs_no_barrier_for_its_own_copy_and_data_lands_only_at_the_wait():
    body = ("tile[t] = 7;", START, "COMMIT(); out[64 + t] = ((volatile int*)tile)[t]; WAIT(0);", OWN)
    out, trace = run(*body)
    assert [finding.line for finding in trace.findings] == [FIRST + 2]
    assert out[:128].tolist() == [*range(1, 65), *[7] * 64]


def test_completion_through_an_mbarrier_is_declined():
    with pytest.raises(kv.SourceError, match=r"does not have the PTX instruction cp\.async\.mbarrier"):
        run(START, 'PTX("cp.async.mbarrier.arrive.shared.b64 [%0];", TO(tile + 128));')


@pytest.mark.parametrize("wait", ["WAIT_ALL();", ""])
def test_reading_a_copy_in_another_block_of_a_cluster(wait):
    sync = "__cluster_barrier_arrive(); __cluster_barrier_wait();"
    read = "out[64 * blockIdx.x + t] = ((int*)__cluster_map_shared_rank(tile, 1 - blockIdx.x))[t];"
    source = SOURCE % ("", f"COPY(tile + t, a + 64 * blockIdx.x + t); {wait} {sync} {read} {sync}")
    kernel = kv.from_cuda(source.replace("void kernel", "void __cluster_dims__(2) kernel"), grid=2, block=64)
    out = np.zeros(128, np.int32)
    findings = kernel.simulate(np.arange(128, dtype=np.int32), out, strict=False).findings
    if wait:
        assert findings == [] and out.tolist() == np.roll(np.arange(128), 64).tolist()
    else:
        assert [(finding.kind, finding.threads) for finding in findings] == [("unfinished-copy", ((0, 0), (1, 0)))]
        assert "thread 0 of block 1 started" in findings[0].message and "a cluster barrier" in findings[0].message


def test_optimised_loads_are_not_merged_across_a_wait():
    copies = "COPY(tile + 2 * t, a + t); COMMIT(); COPY(tile + 2 * t + 1, a + 64 + t); COMMIT();"
    out, _ = run(copies, "WAIT(1); out[t] = tile[2 * t]; WAIT(0); out[64 + t] = tile[2 * t + 1];", optimize=True)
    np.testing.assert_array_equal(out[:128], VALUES[:128])

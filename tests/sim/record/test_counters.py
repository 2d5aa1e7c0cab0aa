"""The counts of requests, sectors and wavefronts, for access patterns whose costs are known."""

import math

import numpy as np
import pytest
from pasted import arguments, line_with, pasted

import kernelviz as kv

pytestmark = pytest.mark.nvrtc
both_levels = pytest.mark.parametrize("optimize", [False, True])


def counts(trace, buffer, op, *columns):
    rows = trace.counters.query("buffer == @buffer and op == @op")
    return tuple(int(rows[column].sum()) for column in columns)


def gather(ctype, index, optimize, threads=32):
    """Each thread reads one element from global memory and one from shared, at an index unknown to the compiler."""
    source = f"""__global__ void gather(const {ctype}* x, const int* index, {ctype}* a, {ctype}* b) {{
      __shared__ {ctype} s[1100];
      for (int k = threadIdx.x; k < 1100; k += blockDim.x) s[k] = {ctype}{{}};
      __syncthreads();
      s[index[threadIdx.x]] = {ctype}{{1}};
      __syncthreads();
      const {ctype} u = x[index[threadIdx.x]], v = s[index[threadIdx.x]];
      a[threadIdx.x] = u, b[threadIdx.x] = v;
    }}"""
    dtype = {"char": "i1", "float": "f4", "double": "f8", "float4": "f4"}[ctype]
    x, a, b = np.zeros((3, 4400), dtype)
    return kv.from_cuda(source, grid=1, block=threads).simulate(x, index.astype("i4"), a, b, optimize=optimize)


LANE = np.arange(32)


@both_levels
@pytest.mark.parametrize(
    ("ctype", "index", "sectors"),
    [
        ("float", LANE * 0, 1),
        ("char", LANE, 1),
        ("float", LANE, 4),
        ("float", LANE * 7 % 32, 4),
        ("double", LANE, 8),
        ("float4", LANE, 16),
        ("float", LANE + 1, 5),
        ("float", LANE * 2, 8),
        ("float", LANE * 8, 32),
        ("float", LANE * 33, 32),
    ],
)
def test_sectors(ctype, index, sectors, optimize):
    assert counts(gather(ctype, index, optimize), "x", "load", "requests", "sectors") == (1, sectors)


@both_levels
@pytest.mark.parametrize(
    ("ctype", "index", "wavefronts", "conflicts"),
    [
        *(("float", LANE * s, math.gcd(s, 32), math.gcd(s, 32) - 1) for s in (1, 2, 3, 12, 32, 33)),
        ("float", LANE * 0, 1, 0),
        ("float", LANE // 16 * 32, 2, 1),
        ("char", LANE, 1, 0),
        ("double", LANE, 2, 0),
        ("double", LANE * 2, 4, 2),
        ("double", LANE // 2, 1, 0),
        ("float4", LANE, 4, 0),
        ("float4", LANE * 2, 8, 4),
        ("float4", LANE // 2, 2, 0),
        ("float4", LANE // 4 * 2 + LANE % 2, 2, 0),
    ],
)
def test_wavefronts(ctype, index, wavefronts, conflicts, optimize):
    trace = gather(ctype, index, optimize)
    assert counts(trace, "s", "load", "requests", "wavefronts", "conflicts") == (1, wavefronts, conflicts)


def test_wide_stores_are_not_paired_as_loads_are():
    assert gather("float4", LANE // 2, False).counters.query("line == 5 and buffer == 's'").wavefronts.item() == 4


@both_levels
def test_a_partial_warp_is_one_request(optimize):
    assert counts(gather("float", np.arange(41), optimize, 41), "x", "load", "requests", "sectors") == (2, 6)


@both_levels
def test_only_warps_with_an_active_lane_count(optimize):
    trace = pasted("if (i < n) atomicAdd(out + i, 1);", 4, 64).simulate(args=arguments(256, 70), optimize=optimize)
    assert trace.counter_level == ("compiled" if optimize else "source")
    assert trace.counters.to_dict("records") == [
        {"line": 4, "buffer": "out", "space": "global", "op": "atomic"}
        | {"requests": 3, "sectors": 9, "wavefronts": 0, "conflicts": 0}
    ]


@both_levels
@pytest.mark.parametrize(("row", "wavefronts"), [(32, 32), (33, 1)])
def test_a_tile_read_by_column(row, wavefronts, optimize):
    body = f"""__shared__ int tile[32][{row}];
        tile[threadIdx.y][t] = in[threadIdx.y * 32 + t];
        __syncthreads();
        out[blockIdx.x * 1024 + threadIdx.y * 32 + t] = tile[t][threadIdx.y]; // here"""
    kernel = pasted(body, 6, (32, 32))
    trace = kernel.simulate(args=arguments(6 * 1024), optimize=optimize)
    (read,) = trace.counters.query("space == 'shared' and op == 'load'").itertuples()
    assert (read.line, read.requests, read.wavefronts) == (line_with("// here", kernel.source), 192, 192 * wavefronts)
    assert counts(trace, "tile", "store", "wavefronts", "conflicts") == (192, 0)


def test_the_compiler_removes_a_repeated_load():
    kernel = pasted("out[t] = in[t] * in[t];")
    traces = [kernel.simulate(args=arguments(), optimize=optimize) for optimize in (False, True)]
    assert [counts(trace, "in", "load", "requests") for trace in traces] == [(4,), (2,)]


@pytest.mark.parametrize(
    ("stride", "written", "compiled"),
    [(4, (4, 16, 12), (1, 4, 0)), (6, (4, 8, 4), (2, 4, 0)), (5, (4, 4, 0), (4, 4, 0))],
)
def test_adjacent_aligned_shared_accesses_are_merged_as_compiled(stride, written, compiled):
    body = f"""__shared__ int s[256];
        for (int k = 0; k < 8; ++k) s[k * 32 + t] = in[k * 32 + t];
        __syncthreads();
        out[t] = s[t * {stride}] + s[t * {stride} + 1] * s[t * {stride} + 2] - s[t * {stride} + 3];"""
    for optimize, expected in ((False, written), (True, compiled)):
        trace = pasted(body, block=32).simulate(args=arguments(256), optimize=optimize)
        assert counts(trace, "s", "load", "requests", "wavefronts", "conflicts") == expected
        a, b, c, d = (LANE * stride + k for k in range(1, 5))
        np.testing.assert_array_equal(trace.arrays["out"][:32], a + b * c - d)

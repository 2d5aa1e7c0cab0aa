"""The table of shuffles, printf, and what the engine says about an instruction that it lacks."""

import numpy as np
import pandas as pd
import pytest
from pasted import arguments, pasted

import kernelviz as kv

pytestmark = pytest.mark.nvrtc


@pytest.mark.parametrize("width", [32, 8])
@pytest.mark.parametrize("operand", [0, 3, 9, 32, -1])
@pytest.mark.parametrize("mode", ["", "_up", "_down", "_xor"])
def test_source_lanes(mode, operand, width):
    def source(lane):
        base = lane - lane % width
        b = operand & 31
        j = {"": base + b % width, "_up": lane - b, "_down": lane + b, "_xor": lane ^ b}[mode]
        return lane if j >= base + width or (j < base and mode == "_up") else j

    kernel = pasted(f"out[i] = __shfl{mode}_sync(0xffffffff, in[i], n, {width});", grid=2)
    trace = kernel.simulate(args=arguments(128, operand))
    expected = [
        (4, 0, warp, lane, source(lane), 0xFFFFFFFF, width, warp * 32 + source(lane) + 1)
        for warp in range(2)
        for lane in range(32)
    ]
    table = trace.shuffles[["line", "step", "warp", "lane", "source_lane", "mask", "width", "value"]]
    assert list(table.itertuples(index=False, name=None)) == expected
    np.testing.assert_array_equal(trace.arrays["out"][:64], table.value)


@pytest.mark.parametrize("dtype", ["float32", "int32", "float64", "int64"])
def test_both_engines_log_the_same_shuffles(dtype):
    A = kv.placeholder((4, 8), dtype, name="A")
    k = kv.reduce_axis(8)
    out = kv.compute(4, lambda i: kv.sum(A[i, k], axis=k), name="out")
    kernel = kv.Schedule(out).bind("i", "threadIdx.y").bind("k", "threadIdx.x").build()
    data = (np.arange(32).reshape(4, 8) - 9).astype(dtype)
    ir, ptx = (kernel.simulate(data, engine=engine).shuffles for engine in ("ir", "ptx"))
    np.testing.assert_array_equal(ir.query("step == 0").sent, data.ravel())
    pd.testing.assert_frame_equal(ir, ptx, check_dtype=False)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("ctype", ["float", "double", "long long"])
@pytest.mark.parametrize("device", [None, "sm_120"])
def test_a_pasted_shuffle_shows_its_values_in_their_own_type(ctype, device, optimize):
    source = f"""__global__ void pairs({ctype}* x) {{
      {ctype} v = x[threadIdx.x];
      for (int d = 1; d < 4; d *= 2) v += __shfl_xor_sync(~0u, v, d);
      x[threadIdx.x] = v;
    }}"""
    x = np.arange(1, 33, dtype={"float": "f4", "double": "f8", "long long": "i8"}[ctype])
    table = kv.from_cuda(source, grid=1, block=32, device=device).simulate(x, optimize=optimize).shuffles
    assert table.query("lane == 0").value.tolist() == [2, 7]


def test_an_absent_lane_shows_as_nan():
    table = pasted("__shfl_down_sync(~0u, t, 2);", block=3).simulate(args=arguments()).shuffles
    np.testing.assert_array_equal(table.value, [2, np.nan, np.nan])


@pytest.mark.parametrize("optimize", [False, True])
def test_printf(optimize, capsys):
    body = r"""if (t < 2) printf("%d:%-3u|%5.2f|%s|%c|%llx|%e%%\n",
        -t, in[t], t / 4.f, t ? "b" : "a", 65 + t, 1ll << 40, .5);"""
    trace = pasted(body).simulate(args=arguments(), optimize=optimize)
    expected = "0:1  | 0.00|a|A|10000000000|5.000000e-01%\n-1:2  | 0.25|b|B|10000000000|5.000000e-01%\n"
    assert trace.printed == capsys.readouterr().out == expected


def test_printf_is_cut_short():
    trace = pasted(r'printf("x\n");', 11, 1024).simulate(args=arguments())
    assert trace.printed == "x\n" * 10_000 + "[printf calls after the first 10,000 are left out]\n"


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ('asm volatile("pmevent 1;");', "pmevent"),
        ('asm volatile("bar.sync 1, 32;");', "bar.sync"),
        ('asm volatile("mov.u32 %0, %%pm0;" : "=r"(out[t]));', "%pm0"),
        ("out[t] = tex1Dfetch<int>(n, t);", "tex"),
        ("*(void**)out = malloc(n);", "malloc"),
    ],
)
def test_what_is_lacking_is_an_error_only_when_reached(statement, named, optimize):
    kernel = pasted(f"if (n) {statement}")
    assert kernel.simulate(args=arguments(n=0), optimize=optimize).findings == []
    with pytest.raises(kv.SourceError, match=f"does not have .*{named}") as raised:
        kernel.simulate(args=arguments(), optimize=optimize)
    assert f"4 | if (n) {statement}" in str(raised.value)

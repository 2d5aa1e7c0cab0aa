"""What a time measures, and when there is none. A test that takes `cupy` runs on the stand-in and on a real GPU."""

import dataclasses
import itertools
import json

import cupy_stand_in
import numpy as np
import pytest
from small_kernels import DATA, gpu_name, scaled, two_stages

import kernelviz as kv
from kernelviz.errors import ArgumentError, WrongResultError
from kernelviz.gpu.timing import TimingOptions
from kernelviz.program.scheduled import ScheduledProgram
from kernelviz.run.on_gpu import time_function
from kernelviz.run.work import work_of

BRIEF = {"warmup": 0, "repeat": 2}
DOUBLE = "__global__ void f(const float* x, float* y, int n) { y[threadIdx.x] = 2 * x[threadIdx.x]; }"


def foreign():
    return kv.from_cuda(DOUBLE, grid=1, block=60)


@pytest.mark.parametrize(
    "bad", [{"repeat": 0}, {"warmup": -1}, {"repeat": 2.5}, {"l2": "hot"}, {"l2": None}, {"graph": 1}, {"graph": "no"}]
)
def test_bad_options_are_named_even_with_no_gpu(bad):
    with pytest.raises(ArgumentError, match=f"^{next(iter(bad))} "):
        scaled().time(**bad)


def test_options_become_plain_json():
    options = TimingOptions(np.int64(1), np.int32(2), " Cold", np.True_)
    assert json.dumps(dataclasses.asdict(options)) == '{"warmup": 1, "repeat": 2, "l2": "cold", "graph": true}'


def test_median_and_spread_leave_out_the_warm_up(stand_in):
    stand_in.durations_ms = iter([50, 50, 50, 50, 4, 1, 100, 2, 3])
    timing = scaled().time(warmup=2, repeat=5)
    assert (timing.times_ms, timing.median_ms, timing.spread_ms) == ((4, 1, 100, 2, 3), 3, 2)
    assert repr(timing).startswith(f"3 ms on {cupy_stand_in.NAME} (median of 5, spread 2 ms): ")


def test_rates():
    timing = kv.Timing("Some GPU", (2.0,), "cold", bytes_moved=4 * 10**9, flops=10**7)
    assert (timing.gb_per_s, timing.gflop_per_s) == (2000, 5)
    assert repr(timing) == "2 ms on Some GPU (median of 1, spread 0 ms, cold L2): 2,000 GB/s, 5 GFLOP/s"
    bare = kv.Timing("Some GPU", (2.0,))
    assert (bare.gb_per_s, bare.gflop_per_s, repr(bare)) == (None, None, "2 ms on Some GPU (median of 1, spread 0 ms)")


def test_a_time_covers_every_stage(stand_in):
    stand_in.durations_ms = itertools.cycle([1, 2])
    assert two_stages().time(**BRIEF).times_ms == (3, 3)


def test_slow_kernels_are_repeated_less(stand_in):
    stand_in.durations_ms = itertools.repeat(1000)
    assert scaled().time().times_ms == (1000,) * 5
    assert len(stand_in.launched) == 7


def test_a_graph_spreads_the_cost_of_launching_a_short_kernel(stand_in):
    stand_in.durations_ms, stand_in.overhead_ms = itertools.repeat(1 / 16), 1 / 16
    plain, in_graph = scaled().time(**BRIEF, graph=False), scaled().time(**BRIEF)
    assert (plain.launches_per_graph, plain.median_ms) == (None, 1 / 8)
    assert (in_graph.launches_per_graph, in_graph.median_ms) == (8, 1 / 16 + 1 / 128)


def test_a_slow_first_launch_does_not_make_a_kernel_long(stand_in):
    stand_in.durations_ms = itertools.chain([1, 1], itertools.repeat(1 / 16))  # the check, then the first timed run
    assert scaled().time(**BRIEF).launches_per_graph == 16


def test_a_long_kernel_gets_a_graph_only_on_request(stand_in):
    stand_in.durations_ms = itertools.repeat(3)
    assert [scaled().time(**BRIEF, graph=graph).launches_per_graph for graph in ("auto", True)] == [None, 1]


@pytest.mark.parametrize(("graph", "launches"), [("auto", None), (True, 1)])
def test_a_cold_cache_is_evicted_before_each_run_and_off_the_clock(stand_in, graph, launches):
    stand_in.durations_ms = itertools.repeat(1 / 16)
    timing = scaled().time(warmup=1, repeat=3, l2="cold", graph=graph)
    assert (timing.times_ms, timing.l2, timing.launches_per_graph) == ((1 / 16,) * 3, "cold", launches)
    assert len(stand_in.summed_bytes) == len(stand_in.launched) - 1  # all but the check
    assert min(stand_in.summed_bytes) >= 2 * cupy_stand_in.L2_BYTES


@pytest.mark.parametrize("l2", ["warm", "cold"])
@pytest.mark.parametrize("graph", ["auto", True, False])
def test_every_way_of_timing_works(cupy, l2, graph):
    timing = two_stages().time(**BRIEF, l2=l2, graph=graph)
    assert (timing.device, timing.l2, timing.checked, len(timing.times_ms)) == (gpu_name(cupy), l2, True, 2)
    assert (timing.bytes_moved, timing.flops) == (4 * 65, 120) and min(timing.times_ms) > 0


def test_a_wrong_kernel_gets_no_time(cupy, monkeypatch):
    other, cubin = scaled(by=3).call.program, ScheduledProgram.cubin
    monkeypatch.setattr(ScheduledProgram, "cubin", lambda _, arch: cubin(other, arch))
    kernel = scaled()
    assert kernel.check([0]).device is None  # the simulator's word does not count for the GPU
    for arguments in ((), (DATA,), ()):
        with pytest.raises(WrongResultError, match="B differs from NumPy"):
            kernel.time(*arguments)


def test_cuda_source_is_checked_if_it_has_a_reference(cupy):
    kernel = foreign().with_args(DATA, np.zeros_like(DATA), 60)
    timing = kernel.time(**BRIEF)
    assert timing.checked is False and "unchecked" in repr(timing) and timing.gflop_per_s is None
    right = kernel.with_args(reference=lambda x: 2 * DATA)
    assert right.time(**BRIEF).checked is True
    with pytest.raises(WrongResultError):
        right.time(x=DATA + 1)
    with pytest.raises(WrongResultError):
        right.with_args(reference=lambda x: x).time()


def test_a_check_just_passed_is_not_repeated(cupy):
    calls = []
    kernel = scaled().with_args(reference=lambda A: calls.append(A) or 2 * A)
    kernel.check()
    assert kernel.time(**BRIEF).checked and len(calls) == 1


def test_a_baseline_gets_the_arguments_that_it_names(cupy):
    seen = {}
    kernel = foreign().with_args(DATA, np.zeros_like(DATA), 7)
    timing = time_function(kernel.call, lambda n, x: (seen.update(n=n, x=x), x.sum()), TimingOptions(**BRIEF))
    assert seen["n"] == 7 and np.array_equal(seen["x"].get(), DATA)
    assert (timing.device, timing.bytes_moved, len(timing.times_ms)) == (gpu_name(cupy), 2 * DATA.nbytes, 2)


def test_a_baseline_is_timed_alike(stand_in):
    stand_in.sum_ms = 1 / 8
    timing = time_function(scaled().call, lambda anything: anything.sum(), TimingOptions(**BRIEF))
    assert (timing.times_ms, timing.launches_per_graph) == ((1 / 8, 1 / 8), 8)


def test_a_baseline_that_no_graph_can_hold(cupy):
    def waits(A):
        A.sum().get()

    cupy.sum_ms = 1 / 8
    assert time_function(scaled().call, waits, TimingOptions(**BRIEF)).launches_per_graph is None
    with pytest.raises(ArgumentError, match="A CUDA graph cannot hold the baseline.*graph=False"):
        time_function(scaled().call, waits, TimingOptions(graph=True))
    assert scaled().time(**BRIEF, graph=True).launches_per_graph


def test_bad_baselines(cupy):
    with pytest.raises(ArgumentError, match="A baseline is a function"):
        time_function(scaled().call, "cupy", TimingOptions())
    with pytest.raises(ArgumentError, match="The baseline takes 3 arguments.*A, B"):
        time_function(scaled().call, lambda x, y, z: x, TimingOptions())


def test_the_ladders_copies_move_the_bytes_that_their_kernels_must(cupy):
    a, b = cupy.asarray(DATA), cupy.zeros(DATA.shape[::-1], np.float32)
    kv.examples.BASELINES["transpose"]["device copy"](a, b)
    assert np.array_equal(b.get().ravel(), DATA.ravel())
    kv.examples.BASELINES["reduction"]["device copy"](a)
    assert np.array_equal(a.get().ravel(), np.tile(DATA.ravel()[30:], 2))


@pytest.mark.gpu
def test_cublas_as_a_baseline():
    kernel = kv.examples.matmul("shared", 64, 64, 64).build()
    timing = time_function(kernel.call, kv.examples.BASELINES["matmul"]["cuBLAS"], TimingOptions(**BRIEF))
    assert timing.flops == 2 * 64**3 and timing.median_ms > 0


@pytest.mark.parametrize(
    ("schedule", "work"),
    [
        (kv.examples.vector_add(1000), (12_000, 1000)),
        (kv.examples.transpose("padded", 10, 20), (1600, 0)),
        (kv.examples.reduction("vectorised", 10**6), (4 * 10**6 + 4, 10**6)),  # not the partial sums
        (kv.examples.matmul("warp tile", 10, 20, 30), (4 * (300 + 600 + 200), 2 * 6000)),
        (kv.examples.convolution(10, 10, 1), (4 * 209, 100 * 9 * 2)),
        (kv.examples.softmax(2, 10), (160, 20 * (1 + 3 + 3))),
    ],
)
def test_work_needs_no_gpu(schedule, work):
    assert work_of(schedule.build().call) == work


def test_work_waits_for_a_symbolic_size():
    kernel = kv.examples.vector_add(kv.size("n")).build()
    assert (work_of(kernel.call), work_of(kernel.with_args(n=10).call)) == ((None, None), (120, 10))


def test_integer_arithmetic_is_no_flop():
    assert work_of(scaled(dtype="int8").call) == (120, 0)


@pytest.mark.nvrtc
def test_work_of_cuda_source():
    assert (work_of(foreign().call), work_of(foreign().with_args(DATA, DATA + 1, 1).call)) == (
        (None, None),
        (480, None),
    )

"""With `cp.async` pipelines, NumPy, the IR engine and the PTX engine, optimised and not, give the same values."""

import contextlib

import numpy as np
import pipelines
import pytest
from hypothesis import assume, given, reject, settings

import kernelviz as kv
from kernelviz.sim.ir.steps import count_steps

pytestmark = pytest.mark.nvrtc

WAYS = [{"engine": "ir"}, {"engine": "ptx"}, {"optimize": True}]


def check_three_ways(kernel, arrays, expected):
    traces = [kernel.simulate(*arrays, **way) for way in WAYS]
    for trace in traces:
        np.testing.assert_array_equal(trace.arrays["out"], expected, err_msg=kernel.source)
    on_ir, on_ptx = (trace.counters.to_dict("records") for trace in traces[:2])
    assert on_ir == on_ptx, kernel.source


def small_numbers(*shapes, dtype="float32"):
    random = np.random.default_rng(0)
    return [random.integers(-1, 3, shape).astype(dtype) for shape in shapes]


@settings(max_examples=10)
@given(pipelines.matmuls())
def test_random_matmuls(schedule):
    kernel = schedule.build()
    A, B = schedule.plan.algorithm.inputs
    a, b = small_numbers(A.shape, B.shape, dtype=A.dtype.numpy)
    check_three_ways(kernel, (a, b), a @ b)


@settings(max_examples=10)
@given(pipelines.any_schedules())
def test_random_schedules(drawn):
    case, schedule = drawn
    assume(schedule)
    with contextlib.suppress(kv.ScheduleError, kv.LaunchError):
        kernel = schedule.build()
        assume("CP_ASYNC" in kernel.source)
        assume(sum(count_steps(function.body) for function in kernel.call.program.module.functions) < 20_000)
        return check_three_ways(kernel, case.arrays(), case.reference(*case.arrays()))
    return reject()


def test_a_symbolic_loop_may_be_shorter_than_its_pipeline():
    kernel = pipelines.pipelined(pipelines.tiled_matmul(9, 8, kv.size("p")), 4, 4, vector=4).build()
    for k in (1, 16, 43):
        a, b = small_numbers((9, k), (k, 8))
        check_three_ways(kernel, (a, b), a @ b)


def test_padding_becomes_zero_fill():
    A, k = kv.placeholder((6, 40), name="A"), kv.reduce_axis(48, name="k")
    padded = kv.pad(A, [(1, 1), (4, 4)])
    out = kv.compute(8, lambda i: kv.sum(padded[i, k] * (k + 1), axis=k), name="out")
    schedule = kv.Schedule(out).bind("i", "threadIdx.x").split("k", 8)
    schedule = schedule.cache_read(padded, "shared", "k_0", vector=4, stages=3)
    kernel = schedule.inline(padded).build()
    assert len(kernel.launches) == 1 and "CP_ASYNC_OR_ZERO(cg, 16" in kernel.source
    (a,) = small_numbers((6, 40))
    check_three_ways(kernel, [a], np.pad(a, [(1, 1), (4, 4)]) @ np.arange(1, 49))


def test_stages_past_48_kib_are_dynamic_shared_memory():
    kernel = pipelines.pipelined(pipelines.tiled_matmul(8, 8, 52, "float64", depth=8), 6, 6, vector=2, pad=64)
    kernel = kernel.build("A100")
    assert kernel.launches[0].shared_bytes == 2 * 6 * 8 * 72 * 8
    a, b = small_numbers((8, 52), (52, 8), dtype="float64")
    for way in WAYS:
        np.testing.assert_array_equal(kernel.simulate(a, b, **way).arrays["out"], a @ b)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "vector"), [("float32", 1), ("float32", 4), ("float16", 8), ("float64", 1)])
@pytest.mark.parametrize("stages", [(2, 2), (4, 4), (3, 2), (3, 1)], ids=str)
def test_on_a_gpu(dtype, vector, stages):
    schedule = pipelines.tiled_matmul(100, 72, 200, dtype, 16, 16, rows_are_blocks=False)
    kernel = pipelines.pipelined(schedule, *stages, vector=vector).build()
    a, b = small_numbers((100, 200), (200, 72), dtype=dtype)
    if int(__import__("cupy").cuda.Device().compute_capability) < 80:
        with pytest.raises(kv.LaunchError, match=r"cp\.async"):
            kernel.run(a, b)
    else:
        np.testing.assert_array_equal(kernel.run(a, b), a @ b)

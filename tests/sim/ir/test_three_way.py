"""NumPy, the IR engine and the PTX engine, optimised and not, give the same values."""

import contextlib

import numpy as np
import pytest
import strategies
from hypothesis import given, reject, settings

import kernelviz as kv

pytestmark = pytest.mark.nvrtc

WAYS = [{"engine": "ir"}, {"engine": "ptx"}, {"optimize": True}]


def built(case):
    with contextlib.suppress(kv.ScheduleError, kv.LaunchError):
        return case.schedule().build()
    return reject()


@settings(max_examples=40)
@given(strategies.schedules())
def test_random_schedules(case):
    kernel, arrays = built(case), case.arrays()
    traces = [kernel.simulate(*arrays, **way) for way in WAYS]
    for trace in traces:
        np.testing.assert_array_equal(trace.arrays["out"], case.reference(*arrays), err_msg=kernel.source)
    assert traces[0].counters.to_dict("records") == traces[1].counters.to_dict("records"), kernel.source


@settings(max_examples=60)
@given(strategies.expressions())
def test_random_expressions(tensor):
    kernel = kv.Schedule(tensor).bind("i", "blockIdx.x").bind("j", "threadIdx.x").build()
    kernel.check()  # the IR engine against NumPy
    first, *others = (kernel.simulate(**way).arrays["out"] for way in WAYS)
    for other in others:
        if first.dtype.kind in "biu":
            np.testing.assert_array_equal(other, first, err_msg=kernel.source)
        else:
            # CUDA's math library is not correctly rounded, and the optimiser fuses multiply-adds.
            close = {2: 2e-2, 4: 1e-5, 8: 1e-5}[first.itemsize]
            np.testing.assert_allclose(other.astype("f8"), first.astype("f8"), close, 1e-6, err_msg=kernel.source)


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("divide", [lambda a, b: a // b, lambda a, b: a % b], ids=["//", "%"])
def test_float_floor_division_at_the_edges(divide, dtype, way):
    values = np.array([1, -1, 0.1, -7.5, 3, 0, np.inf, -np.inf, np.nan], dtype)
    A = kv.placeholder(9, dtype, name="A")
    out = kv.compute((9, 9), lambda i, j: divide(A[i], A[j]), name="out")
    kernel = kv.Schedule(out).bind("i", "threadIdx.y").bind("j", "threadIdx.x").build()
    with np.errstate(all="ignore"):
        expected = divide(values[:, None], values)
    np.testing.assert_array_equal(kernel.simulate(values, **way).arrays["out"], expected)

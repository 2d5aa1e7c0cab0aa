"""On tensor cores too, NumPy, the IR engine and the PTX engine, optimised and not, give the same values."""

import contextlib
import re

import numpy as np
import pytest
from hypothesis import given, reject, settings
from tensor_schedules import products

import kernelviz as kv


def built(case):
    with contextlib.suppress(kv.ScheduleError, kv.LaunchError):
        return case.schedule().build()
    return reject()


@pytest.mark.nvrtc
@settings(max_examples=6)
@given(products())
def test_random_products(case):
    kernel, arrays = built(case), case.arrays()
    traces = [kernel.simulate(**arrays, **way) for way in ({"engine": "ir"}, {"engine": "ptx"}, {"optimize": True})]
    for trace in traces:
        np.testing.assert_array_equal(trace.arrays["C"], case.reference(arrays), err_msg=kernel.source)
    # Only the tile calls: a debug build moves a vector of narrow values one element at a time.
    calls = [n for n, line in enumerate(kernel.source.split("\n"), 1) if re.search("ldmatrix|_matrix_sync", line)]
    ir, ptx = (trace.counters[trace.counters.line.isin(calls)].to_dict("records") for trace in traces[:2])
    assert ir == ptx, kernel.source


@pytest.mark.gpu
@settings(max_examples=60)
@given(products())
def test_random_products_on_a_gpu(case):
    kernel, arrays = built(case), case.arrays()
    result = np.zeros(case.shapes()[2], case.total)
    try:
        kernel.run(**arrays, C=result)
    except kv.LaunchError as error:
        pytest.skip(str(error))
    np.testing.assert_array_equal(result, case.reference(arrays), err_msg=kernel.source)

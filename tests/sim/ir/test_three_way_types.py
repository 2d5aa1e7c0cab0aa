"""NumPy, the IR engine and the PTX engine agree on every number type, in scalars and in vectors."""

import pytest
import strategies
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelviz as kv
from kernelviz.check.comparison import Evidence, Output, compare
from kernelviz.check.expectation import ByAlgorithm
from kernelviz.check.stages import input_sources
from kernelviz.check.widened_runs import CheckedRun

WAYS = [{"engine": "ir"}, {"engine": "ptx"}, {"optimize": True}]
DTYPES = [*strategies.STORAGE_DTYPES, *strategies.DTYPES]
CASES = given(strategies.expressions(DTYPES, depth=2, columns=16), st.sampled_from([8, 1, 4]))


def built(tensor, lanes):
    schedule = kv.Schedule(tensor).split("j", lanes).bind("i", "blockIdx.x").bind("j_0", "threadIdx.x")
    return schedule.vectorize("j_1") if lanes > 1 else schedule


@pytest.mark.nvrtc
@settings(max_examples=6)
@CASES
def test_random_expressions(tensor, lanes):
    schedule, rebuilt = built(tensor, lanes), {}
    kernel = schedule.build()
    exec(schedule.to_python(), rebuilt)
    assert rebuilt["schedule"].build().source == kernel.source

    call = kernel.call.completed()
    (output,) = call.program.algorithm.outputs
    run = CheckedRun(call, {0: range(kernel.launches[0].blocks)})
    expectation = ByAlgorithm(run, {"out": output}, input_sources(call))
    for way in WAYS:
        actual = kernel.simulate(**way).result.buffers["out"].to_array().ravel()
        compare(
            [Evidence(run, "ok", "", [Output("out", output.shape, range(output.size), actual)], expectation)], None, 1
        )


@pytest.mark.gpu
@settings(max_examples=100)
@CASES
def test_random_expressions_on_a_gpu(tensor, lanes):
    assert built(tensor, lanes).build().check().device

"""NumPy, the IR engine and the PTX engine agree on every number type, in scalars and in vectors."""

import numpy as np
import pytest
import strategies
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelviz as kv
from kernelviz.api.comparison import compare
from kernelviz.api.stages import input_sources
from kernelviz.sim.reference import Reference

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

    program, arguments = kernel._call((), {})
    (output,) = program.algorithm.outputs
    positions = np.arange(output.size)
    expected = Reference(input_sources(arguments)).at(output, positions)
    for way in WAYS:
        actual = kernel.simulate(**way)._buffers["out"].to_array().ravel()
        compare(f"{way}: out", output.shape, positions, actual, expected)


@pytest.mark.gpu
@settings(max_examples=100)
@CASES
def test_random_expressions_on_a_gpu(tensor, lanes):
    assert built(tensor, lanes).build().check().device

"""For a long run: KERNELVIZ_SCHEDULES=3000 pytest tests/lower/test_no_accepted_schedule_is_wrong.py"""

import os
from collections import Counter

import numpy as np
import pytest
from full_schedules import full_schedules
from hypothesis import given, reject, settings
from kernels_under_test import assert_gives

import kernelviz as kv
from kernelviz.schedule.steps import PRIMITIVES

COUNT = int(os.environ.get("KERNELVIZ_SCHEDULES", "110"))


@pytest.mark.nvrtc
def test_a_schedule_is_refused_or_agrees_with_numpy_on_every_engine():
    outcomes, used = Counter(), set()

    @settings(max_examples=COUNT)
    @given(full_schedules())
    def run(case):
        try:
            kernel = case.schedule().build(shuffle=("warp", "width")[len(case.steps) % 2])
        except kv.KernelvizError:
            outcomes["refused"] += 1
            return
        outcomes["accepted"] += 1
        used.update(step[2] if step[0] == "cache_read" else step[0] for step in case.steps)
        assert_gives(kernel, case.reference(*case.arrays()), *case.arrays(), output="out")

    run()
    print(outcomes)
    assert outcomes["accepted"] > 2 * outcomes["refused"]
    # tensorize needs a matrix product, so it has its own strategy, in tensor_schedules.py.
    assert used == PRIMITIVES.keys() - {"cache_read", "require_threads", "tensorize"} | {"shared", "local", "warp"}


@pytest.mark.gpu
@settings(max_examples=COUNT)
@given(full_schedules())
def test_a_gpu_agrees_with_numpy_too(case):
    try:
        kernel = case.schedule().build(shuffle=("warp", "width")[len(case.steps) % 2])
    except kv.KernelvizError:
        reject()
    np.testing.assert_array_equal(kernel.run(*case.arrays()), case.reference(*case.arrays()))

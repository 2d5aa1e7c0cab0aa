"""A block's footprint comes from its indices alone, so the simulator can check it."""

from hypothesis import given, settings
from strategies import row_max, schedules

import kernelviz as kv
from kernelviz.analysis.footprint import block_footprint


def last_footprint(kernel):
    launch = kernel.launches[-1]
    return block_footprint(kernel.call.program.module.functions[-1], launch, launch.blocks - 1)


def test_a_footprint_is_what_the_last_block_writes():
    compared = []

    @settings(max_examples=40)
    @given(schedules())
    def law(case):
        try:
            kernel = case.schedule().build()
        except (kv.ScheduleError, kv.LaunchError):
            return
        footprint = last_footprint(kernel)
        written, _ = kernel.simulate(blocks=[kernel.launches[-1].blocks - 1]).result.buffers["out"].written()
        assert footprint.is_complete
        assert sorted(footprint.elements) == sorted(written)
        compared.append(case)

    law()
    assert len(compared) > 25


def test_threads_that_only_add_a_term_are_busy():
    footprint = last_footprint(row_max(1, 5, 1).schedule().split("k", 8).bind("k_1", "threadIdx.x").build())
    assert list(footprint.threads) == [0]
    assert list(footprint.busy) == [True] * 5 + [False] * 3

"""The `stages` control, and the picture of a pipeline."""

import numpy as np
import pytest
from pipelines import pipelined, tiled_matmul
from view_helpers import click, messages, panels, settled, shown_code, words

import kernelviz as kv
from kernelviz.analysis.inspection import study_block
from kernelviz.scenes.pipeline import pipeline_panel


def bars(kernel, stage):
    boxes = pipeline_panel(study_block(kernel.call, 0, 0).copies, "0").boxes
    return [(box.tip.partition(": ")[2], round(box.width / 66)) for box in boxes if box.tip.startswith(stage)]


def test_a_stage_is_in_flight_for_two_iterations_of_three():
    kernel = pipelined(tiled_matmul(k=40)).build()
    assert bars(kernel, "A_shared[64:128]") == [
        ("group 1 in flight", 2),
        ("group 1 read", 1),
        ("group 4 in flight", 2),
        ("group 4 read", 1),
    ]


@pytest.mark.nvrtc
def test_a_wait_for_too_few_groups_shows_as_an_early_read():
    source = pipelined(tiled_matmul(k=24)).build().source.replace("CP_ASYNC_WAIT(1)", "CP_ASYNC_WAIT(2)")
    kernel = kv.from_cuda(source).with_args(*(np.ones(shape, "f4") for shape in [(16, 24), (24, 8), (16, 8)]))
    assert bars(kernel, "B_shared[0:64]")[:2] == [("group 0 in flight", 1), ("group 0 read too early", 1)]
    assert "read too early" in words(kv.plot_pipeline(kernel))


@pytest.mark.parametrize(("k", "heading"), [(40, "iteration 4"), (400, "iter. 11")])
def test_columns_are_headed_by_iteration_and_narrow_ones_abbreviate_it(k, heading):
    assert heading in words(kv.plot_pipeline(pipelined(tiled_matmul(k=k))))


def test_a_kernel_with_no_copies_says_how_to_get_some():
    assert "stages=3" in words(kv.plot_pipeline(tiled_matmul()))


def test_stages_is_a_control(explore):
    explorer = explore(tiled_matmul().cache_read("A", "shared", "k_0").cache_read("B", "shared", "k_0", prefetch=True))
    assert "stages B_shared" not in explorer.controls and "CP_ASYNC" not in shown_code(explorer)
    explorer.controls["stages A_shared"].value = 3
    assert "CP_ASYNC_WAIT(1);" in shown_code(settled(explorer)) and not messages(explorer)
    click(explorer, "tab copies")
    assert len({box.tip.partition("]")[0] for box in panels(explorer)["Asynchronous copies"]["boxes"] if box.tip}) == 3
    explorer.controls["stages A_shared"].value = 1
    assert "stages" not in explorer.schedule.to_python()

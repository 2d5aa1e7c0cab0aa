import pytest
from view_helpers import panels

import kernelviz as kv
from kernelviz.sim.record.shuffle_log import ShuffleRecorder


def test_factors_on_one_thread_axis_move_together(explore):
    explorer = explore(kv.examples.softmax(8, 300))
    explorer.controls["top.k_1"].value = 64
    assert [explorer.controls[name].value for name in ("j_1", "total.k_1")] == [64, 64]
    assert (explorer.error, explorer.kernel.block) == (None, (64, 1, 1))


def test_a_thread_axis_moves_in_every_stage_of_its_launch(explore):
    explorer = explore(kv.examples.softmax(8, 300))
    explorer.controls["bind j_1"].value = "threadIdx.y"
    assert (explorer.error, explorer.kernel.block) == (None, (1, 128, 1))


def test_separate_launches_keep_their_own_factors(explore):
    schedule = kv.examples.reduction("many blocks", 100_000)
    explorer = explore(schedule)
    assert explorer.kernel.source == schedule.build().source
    explorer.controls["k_0_1"].value = 32
    assert [launch.block[0] for launch in explorer.kernel.launches] == [256, 32]


def test_a_cooperative_fetch_has_no_controls(explore):
    explorer = explore(kv.examples.matmul("shared", 100, 100, 64))
    assert not any("fetch" in name for name in explorer.controls)
    explorer.controls["k_1"].value = 8
    assert "A_shared[128]" in explorer.kernel.source


def test_symbolic_sizes_are_drawn_and_checked_at_an_example(explore):
    explorer = explore(kv.examples.vector_add(kv.size("n")))
    assert explorer.kernel.grid[0] == "(n + 255) / 256"
    assert panels(explorer)["Grid"]["caption"] == "4 blocks"
    explorer.run()
    explorer.wait()
    assert "1,001 elements" in explorer.status


@pytest.mark.parametrize("name", sorted(set(kv.examples.__all__) - {"BASELINES", "LADDERS", "merge_sort_launches"}))
def test_each_example_opens_with_its_knobs(explore, name):
    explorer = explore(getattr(kv.examples, name))
    for step in kv.examples.LADDERS.get(name, [None]):
        if step:
            assert explorer.controls["step"].options == kv.examples.LADDERS[name]
            explorer.controls["step"].value = step
        assert explorer.error is None and "Grid" in panels(explorer)


def test_a_store_after_a_barrier_is_not_shown_as_a_shuffles_outcome():
    trace = kv.examples.softmax(1, 300, threads=64).build().simulate()
    steps = trace.result.recorded(ShuffleRecorder).steps
    stored = [(thread, target) for step in steps for thread, (target, _) in step.stores.items()]
    assert stored == [(32 * warp, f"{stage}_partials[{warp}]") for stage in ("top", "total") for warp in (0, 1)]

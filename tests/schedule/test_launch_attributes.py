"""`launch_bounds` and `cluster` on schedules."""

import numpy as np
import pytest

import kernelviz as kv


def doubled(n=1024, threads=128):
    A = kv.placeholder((n,), "float32", name="A")
    B = kv.compute((n,), lambda i: A[i] * 2, name="B")
    return kv.Schedule(B).split("i", threads).bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x")


def two_stages():
    A = kv.placeholder((256,), "float32", name="A")
    B = kv.compute((256,), lambda i: A[i] * 2, name="B")
    C = kv.compute((256,), lambda i: B[255 - i] + 1, name="C")
    return kv.Schedule(C).split("B.i", 32).bind("B.i_0", "blockIdx.x").bind("B.i_1", "threadIdx.x")


def tiles(rows, columns):
    A = kv.placeholder((rows * 8, columns * 8), "float32", name="A")
    B = kv.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
    schedule = kv.Schedule(B).split("i", 8).split("j", 8).bind("i_0", "blockIdx.y").bind("j_0", "blockIdx.x")
    return schedule.bind("i_1", "threadIdx.y").bind("j_1", "threadIdx.x")


@pytest.mark.parametrize(
    ("schedule", "text"),
    [
        (doubled().launch_bounds(), "void __launch_bounds__(128) B_kernel"),
        (doubled().launch_bounds(np.int64(256)), "void __launch_bounds__(256) B_kernel"),
        (doubled().launch_bounds(min_blocks=4), "void __launch_bounds__(128, 4) B_kernel"),
        (doubled().launch_bounds(256, 2, 4), "void __launch_bounds__(256, 2, 4) B_kernel"),
        (doubled().cluster(4).launch_bounds(min_blocks=2), "__launch_bounds__(128, 2) __cluster_dims__(4, 1, 1) B_k"),
        (tiles(4, 6).cluster(np.array([3, 2])), "__cluster_dims__(3, 2, 1) B_kernel"),
        (two_stages().cluster(2, stage="B"), "__cluster_dims__(2, 1, 1) B_kernel"),
    ],
)
def test_attributes_are_printed_and_read_back(schedule, text):
    kernel, rebuilt = schedule.build(), {}
    assert text in kernel.source
    exec(schedule.to_python(), rebuilt)
    assert rebuilt["schedule"].build().source == kernel.source
    read = kv.read_extents(kernel.source)
    assert [(x.cluster, x.bounds) for x in read] == [(x.cluster, x.bounds) for x in kernel.launches]
    assert kernel.check().status == "ok"


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: doubled().launch_bounds(64).build(), r"128 threads .* __launch_bounds__\(64\)"),
        (lambda: doubled().launch_bounds(2048), "above the 1024"),
        (lambda: doubled().launch_bounds(128, 0), "min_blocks must be at least 1"),
        (lambda: doubled().launch_bounds(128.0), "threads must be an integer"),
        (lambda: doubled().launch_bounds(256, 8).build("T4"), "T4 holds at most 1,024 threads.* min_blocks to 4"),
        (lambda: doubled().launch_bounds(1024, 3).build(), "any GPU holds at most 2,048 threads.* min_blocks to 2"),
        (lambda: doubled(threads=32).launch_bounds(32, 33).build("H100"), "32 blocks.* min_blocks to 32"),
        (lambda: doubled().launch_bounds(128, max_cluster=2), "needs the second"),
        (lambda: doubled().launch_bounds(128, 1, 2).build("A100"), "third argument.* 9.0, but A100 has 8.0"),
        (lambda: doubled().cluster(2).build("L4"), "cluster, which needs compute capability 9.0, but L4 has 8.9"),
        (lambda: doubled().cluster(2).build().resources("T4"), "cluster, which needs"),
        (lambda: doubled().cluster(2).launch_bounds(128, 1, 2), "cannot have both"),
        (lambda: doubled().launch_bounds(128, 1, 2).cluster(2), "cannot have both"),
        (lambda: doubled().cluster(3).build(), r"blockIdx.x \(loop 'i_0'\) has extent 8, .* make the extent 6 or 9"),
        (lambda: doubled().cluster(1, 2).build(), "blockIdx.y has extent 1, .* make the extent 2,"),
        (lambda: doubled().cluster(4, 2, 2), "16 blocks, above the portable size of 8"),
        (lambda: doubled().cluster(0), "must be at least 1"),
    ],
)
def test_a_broken_rule_is_refused(make, words):
    with pytest.raises(kv.LaunchError, match=words):
        make()


def test_a_stage_with_no_launch_has_no_attributes():
    with pytest.raises(kv.ScheduleError, match="A has no launch of its own"):
        doubled().cluster(2, stage="A")
    A = kv.placeholder((8,), "float32", name="A")
    B = kv.compute((8,), lambda i: A[i] * 2, name="B")
    schedule = kv.Schedule(kv.compute((8,), lambda i: B[i] + 1, name="C")).launch_bounds(32, stage=B)
    with pytest.raises(kv.ScheduleError, match=r"B has no launch of its own.* are: C"):
        schedule.inline(B).build()


def test_a_symbolic_grid_is_checked_at_the_call():
    kernel = doubled(kv.size("n")).cluster(2).build()
    np.testing.assert_array_equal(kernel.simulate(np.ones(200, np.float32)).arrays["B"], 2)
    with pytest.raises(kv.LaunchError, match=r"With n = 300, blockIdx\.x .* has extent 3"):
        kernel.simulate(np.ones(300, np.float32))


def test_check_finds_a_size_that_makes_whole_clusters():
    assert doubled(kv.size("n")).cluster(3).build().check().status == "ok"


def test_the_largest_size_has_whole_clusters():
    kernel = doubled(kv.size("n")).cluster(4).build()
    assert kernel.max_size("n").value == (2**31 - 4) * 128


def test_a_sample_is_of_whole_clusters():
    kernel = tiles(600, 600).cluster(3, 2).build()
    result = kernel.check()
    assert result.blocks < result.total_blocks and result.blocks % 6 == 0
    assert kernel.check(blocks=[(4, 1)]).blocks == 6


@pytest.mark.nvrtc
def test_a_sweep_counts_the_same_with_clusters():
    table = kv.sweep(lambda x: tiles(240, 240).cluster(x, min(x, 2)), {"x": [1, 3, 5]})
    assert table.sectors[0] == table.sectors[1] == 240 * 240 * 16
    assert any("portable size" in str(cell) for cell in table.iloc[2])


@pytest.mark.nvrtc
def test_min_blocks_takes_registers_away():
    A, B = (kv.placeholder((256, 256), "float32", name=name) for name in "AB")
    k = kv.reduce_axis(256, name="k")
    C = kv.compute((256, 256), lambda i, j: kv.sum(A[i, k] * B[k, j], axis=k), name="C")
    schedule = kv.Schedule(C).split("i", [None, 16, 8]).split("j", [None, 16, 8])
    schedule = schedule.reorder("i_0", "j_0", "i_1", "j_1", "k", "i_2", "j_2").cache_write("C", "local", at="j_1")
    for loop, axis in {"i_0": "blockIdx.y", "j_0": "blockIdx.x", "i_1": "threadIdx.y", "j_1": "threadIdx.x"}.items():
        schedule = schedule.bind(loop, axis)
    free, bound = (s.build().resources("A100") for s in (schedule, schedule.launch_bounds(min_blocks=4)))
    assert free.registers > 64 >= bound.registers
    assert free.occupancy.blocks_per_sm < 4 == bound.occupancy.blocks_per_sm
    assert free.spill_bytes == 0 < bound.spill_bytes


@pytest.mark.nvrtc
@pytest.mark.parametrize("schedule", [doubled().cluster(2), doubled().launch_bounds(128, 2, 4)])
def test_a_saved_kernel_acts_as_the_original(schedule, tmp_path):
    kernel = schedule.build()
    kernel.save(path := tmp_path / "kernel.cu")
    loaded = kv.load(path)
    assert loaded.launches == kernel.launches
    assert loaded.resources("H100") == kernel.resources("H100")
    np.testing.assert_array_equal(loaded.simulate().arrays["B"], kernel.simulate().arrays["B"])
    with pytest.raises(kv.LaunchError) as original:
        schedule.build("A100")
    with pytest.raises(kv.LaunchError) as refusal:
        kv.load(path, device="A100")
    assert str(refusal.value) == str(original.value)


@pytest.mark.nvrtc
def test_a_feature_that_is_edited_out_of_a_saved_file_is_not_asked_for(tmp_path):
    doubled().cluster(2).build().save(path := tmp_path / "kernel.cu")
    path.write_text(path.read_text().replace("__cluster_dims__(2, 1, 1)", ""))
    assert kv.load(path, device="T4").launches[0].cluster == (1, 1, 1)

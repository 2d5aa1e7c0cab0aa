"""Counters that are scaled up from a sample agree with a whole simulation, and estimates are marked as such."""

import numpy as np
import pandas as pd
import pytest
from full_schedules import full_schedules
from hypothesis import given, settings

import kernelviz as kv
from kernelviz.run import sampling
from kernelviz.scenes.timings import sweep_panels
from kernelviz.sweeps import counting


def tiled_transpose(tile, m=1000, n=1000, *, is_fused=False):
    A = kv.placeholder((n, m), name="A")
    schedule = kv.Schedule(kv.compute((m, n), lambda i, j: A[j, i], name="B")).split("i", tile).split("j", tile)
    schedule = schedule.reorder("i_0", "j_0", "i_1", "j_1").bind("i_1", "threadIdx.y").bind("j_1", "threadIdx.x")
    if is_fused:
        return schedule.fuse("i_0", "j_0").bind("i_0_j_0", "blockIdx.x").cache_read(A, "shared", at="i_0_j_0")
    return schedule.bind("i_0", "blockIdx.y").bind("j_0", "blockIdx.x").cache_read(A, "shared", at="j_0")


def lower_triangle(n, threads=32):
    A = kv.placeholder((n, n), name="A")
    schedule = kv.Schedule(kv.compute((n, n), lambda i, j: kv.where(j <= i, A[i, j], 0.0), name="L"))
    return schedule.bind("i", "blockIdx.y").split("j", threads).bind("j_0", "blockIdx.x").bind("j_1", "threadIdx.x")


SCHEDULES = {
    "coalesced": lambda: kv.examples.matmul("coalesced", 70, 130, 131),
    "shared": lambda: kv.examples.matmul("shared", 100, 130, 150),
    "prefetched": lambda: kv.examples.matmul("prefetched", 130, 130, 76),
    "pipelined mma": lambda: kv.examples.matmul("pipelined mma", 130, 128, 328),
    "conflicts": lambda: kv.examples.transpose("shared", 301, 203),
    "unaligned tiles": lambda: tiled_transpose(5, 203, 301),
    "fused grid": lambda: tiled_transpose(16, 300, 100, is_fused=True),
    "padding": lambda: kv.examples.convolution(150, 301),
    "two launches": lambda: kv.examples.reduction("many blocks", 2**18 + 77),
}


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(sampling, "QUICK_BUDGET", 1000)


def whole_counts(kernel):
    return kernel.simulate().counters[list(counting.COUNTERS)].sum().to_dict()


def count(kernel, budget=sampling.BUDGET):
    return counting.count_accesses(kernel.call, budget)


def words(figure):
    return " ".join(text.get_text() for ax in figure.axes for text in ax.texts).replace("\n", " ")


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_few_blocks_and_iterations_give_a_regular_kernels_exact_counts(small_budget, name):
    kernel = SCHEDULES[name]().build()
    counts = count(kernel)
    assert counts.basis.startswith("exact") and counts.totals == whole_counts(kernel)


@settings(max_examples=60)
@given(full_schedules())
def test_a_count_that_is_called_exact_matches_a_whole_simulation(case):
    try:
        kernel = case.schedule().build().with_args(*case.arrays())
    except kv.KernelvizError:
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "QUICK_BUDGET", 100)
        counts = count(kernel)
    assert counts.uncertainty or counts.totals == whole_counts(kernel)


@pytest.mark.parametrize("n", [1000, 30_008])
def test_tiles_that_move_the_same_sectors_count_the_same(n):
    table = kv.sweep(tiled_transpose, {"tile": [8, 16, 32], "m": n, "n": n}, progress=False)
    assert set(table.sectors) == {2 * n * n * 4 // 32} and not table.count_uncertainty.any()


def test_blocks_that_all_differ_are_estimated(monkeypatch, small_budget):
    monkeypatch.setattr(sampling, "BUDGET", 20_000)
    kernel = lower_triangle(512).build()
    counts = count(kernel, 20_000)
    true = whole_counts(kernel)["sectors"]
    assert counts.basis.startswith("sampled") and "approximate" in counts.basis and 0 < counts.uncertainty < 0.2
    assert counts.totals["sectors"] == pytest.approx(true, rel=counts.uncertainty)


@pytest.mark.nvrtc
@pytest.mark.parametrize(("name", "budget"), [("conflicts", 20_000), ("two launches", 10**6), ("conflicts", 10**6)])
def test_cuda_source_is_counted_alike(tmp_path, name, budget):
    SCHEDULES[name]().build().save(tmp_path / "kernel.cu")
    kernel = kv.load(tmp_path / "kernel.cu")
    counts = count(kernel, budget)
    assert bool(counts.uncertainty) == (budget < 10**6)
    assert counts.totals == pytest.approx(whole_counts(kernel), rel=counts.uncertainty)


@pytest.mark.nvrtc
def test_slow_cuda_source_is_left_uncounted_and_does_not_fail(monkeypatch, tmp_path):
    monkeypatch.setattr(sampling, "BUDGET", 1000)
    kv.examples.matmul("coalesced", 32, 64, 128).build().save(tmp_path / "kernel.cu")
    table = kv.sweep(lambda: kv.load(tmp_path / "kernel.cu"), {})
    assert table.status[0] == "unchecked" and table.sectors.isna().all() and "simulate=True" in table.counted[0]
    assert kv.sweep(lambda: kv.load(tmp_path / "kernel.cu"), {}, simulate=True).sectors[0] > 0


@pytest.mark.nvrtc
def test_sampled_cuda_source_keeps_a_real_difference(monkeypatch):
    monkeypatch.setattr(sampling, "BUDGET", 20_000)
    source = "__global__ void f(float* y, int stride) { y[(blockIdx.x * 256 + threadIdx.x) * stride] = 1; }"

    def strided(stride):
        return kv.from_cuda(source, grid=2000, block=256).with_args(np.zeros(3 * 512_000, "float32"), stride)

    table = kv.sweep(strided, {"stride": [2, 3]}, progress=False)
    assert table.sectors.tolist() == [128_000, 192_000] and table.counted.str.startswith("sampled").all()


def test_only_counts_that_can_be_ranked_stay_apart():
    counts = [(248, 0.05), (250, 0), (251, 0), (243, 0.05), (400, 0.05), (410, 0.1), (0, 0.05)]
    assert counting.levelled(counts) == [250, 250, 251, 250, 400, 400, 0]


@pytest.mark.nvrtc
def test_estimates_of_equal_kernels_are_marked_and_not_ranked():
    table = kv.sweep(lower_triangle, {"n": 2**14, "threads": [32, 64, 128]}, progress=False)
    assert table.sectors.nunique() == 1 and table.count_uncertainty.all()
    estimates = [count(lower_triangle(2**14, threads).build()) for threads in (32, 64, 128)]
    assert len({estimate.totals["sectors"] for estimate in estimates}) > 1

    figure = kv.plot_timings(table, value="sectors", kind="bars")
    assert len({bar.get_width() for bar in figure.axes[0].patches}) == 1 and words(figure).count("≈") == 4

    rows = dict(enumerate(table.astype(object).where(pd.notna(table), None).to_dict("records")))
    rows = {n: {**rows[n], **estimate.totals} for n, estimate in enumerate(estimates)}
    (panel,) = sweep_panels("threads", ["32", "64", "128"], rows, None)
    assert len({text.text for text in panel.texts if text.text.startswith("≈")}) == 1

    said = words(kv.plot_comparison(lower_triangle(2**14, 32), lower_triangle(2**14, 128)))
    assert said.count("≈ 50,000,000") == 2 and "as many sectors" not in said

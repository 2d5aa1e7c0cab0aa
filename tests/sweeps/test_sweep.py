"""The table that a sweep makes, with no GPU and on the stand-in."""

import dataclasses
import itertools
import subprocess
import sys

import cupy_stand_in
import numpy as np
import pandas as pd
import pytest
from swept import H100, QUICK, SCALE, doubled, name_the_gpu, scale

import kernelviz as kv
from kernelviz.sweeps.running import Sweep

TIME_COLUMNS = ["time_ms", "spread_ms", "device", "timed", "gb_per_s", "gflop_per_s"]


@pytest.mark.nvrtc
def test_with_no_gpu_rows_have_estimates_and_no_time():
    table = kv.sweep(doubled, {"threads": [4, 64], "n": [256, 1024]})
    assert table[["threads", "n"]].values.tolist() == [[4, 256], [4, 1024], [64, 256], [64, 1024]]
    assert set(table.status) == {"ok"} and table[[*TIME_COLUMNS, "reason"]].isna().all(axis=None)
    assert table.requests.tolist() == [128, 512, 16, 64] and table.sectors.tolist() == [128, 512, 64, 256]
    assert set(table.counted) == {"all blocks"} and table.checked[3] == "simulator, 16 of 16 blocks"
    assert set(table.estimated_for) == {"T4"} and table.occupancy.tolist() == [0.5, 0.5, 1, 1]
    assert table.registers[0] == doubled(4).build().resources("T4").registers
    assert table.lower_bound_ms[1] == pytest.approx(2 * 1024 * 4 / 320e9 * 1e3)


def test_device_chooses_the_gpu_for_estimates_and_for_building():
    matmul = kv.sweep(kv.examples.matmul, {"step": "shared", "depth": [16, 512]}, device="h100", simulate=False)
    assert set(matmul.estimated_for) == {"H100"} and matmul.flops.tolist() == [2 * 1024**3] * 2
    assert matmul.lower_bound_ms[0] == pytest.approx(2 * 1024**3 / 67e12 * 1e3)
    assert kv.sweep(kv.examples.matmul, {"step": "shared", "depth": 512}).status[0] == "cannot launch"
    assert kv.sweep(doubled, {"threads": 32}, device="sm_90").lower_bound_ms.isna().all()  # no card, so no peaks


def test_schedules_need_no_nvrtc(remove_nvrtc):
    remove_nvrtc()
    (row,) = kv.sweep(doubled, {"threads": 32}).itertuples()
    assert (row.status, row.sectors) == ("ok", 64) and row.lower_bound_ms > 0
    assert np.isnan([row.registers, row.occupancy]).all()


def test_a_failure_is_a_row_with_its_reason():
    makers = {
        "too wide": lambda: doubled(2048, 4096),
        "no loop": lambda: doubled(8).split("z", 2),
        "own error": lambda: 1 // 0,
        "nothing": lambda: None,
        "fine": lambda: doubled(32),
    }
    table = kv.sweep(lambda case: makers[case](), {"case": makers.keys()})
    assert table.status.tolist() == ["cannot launch", "cannot build", "cannot build", "cannot build", "ok"]
    for reason, words in zip(table.reason, ["1,?024", "'z'", "ZeroDivisionError", "NoneType"], strict=False):
        assert pd.Series([reason]).str.contains(words).all(), reason


@pytest.mark.nvrtc
@pytest.mark.parametrize("has_gpu", [False, True])
def test_verdicts_on_cuda_source(request, has_gpu):
    if has_gpu:
        request.getfixturevalue("gpu")
    makers = {
        "ok": lambda: scale(32),
        "unchecked": lambda: scale(32, reference=None),
        "wrong": lambda: scale(32, defines={"FACTOR": 3}),
        "fault": lambda: scale(32, n=129),
        "cannot build": lambda: scale(32, source=SCALE.replace("x[i]", "z[i]")),
        "failed": lambda: scale(32, reference=lambda x: x.nonsense),
    }
    table = kv.sweep(lambda case: makers[case](), {"case": list(makers)}, **QUICK)
    assert table.status.tolist() == list(makers)
    assert table.time_ms.notna().tolist() == [has_gpu, has_gpu, False, False, False, False]
    assert "reference=" in table.reason[1] and "differs" in table.reason[2] and "out-of-bounds" in table.reason[3]


def test_times_and_rates(gpu):
    name_the_gpu(H100)
    untimed = [9] * 7  # the check, and six trial runs
    gpu.durations_ms = itertools.chain(untimed, [1, 2, 5], itertools.repeat(4))
    first, second = kv.sweep(doubled, {"threads": [32, 64]}, **QUICK).itertuples()
    assert (first.time_ms, first.spread_ms, second.time_ms) == (2, 2, 4)
    assert (first.device, first.timed, first.checked, first.estimated_for) == (H100, "measured", H100, "H100")
    assert (first.gb_per_s, first.gflop_per_s) == pytest.approx((2048 / 2e6, 256 / 2e6))


def test_a_rows_timing_says_whether_its_kernel_uses_tensor_cores(gpu, results):
    knobs = {"step": ["coalesced", "wmma"], "m": 32, "n": 32, "k": 32}
    for how in ("measured", "recorded"):
        table = kv.sweep(kv.examples.matmul, knobs, results, simulate=False, **QUICK)
        assert set(table.timed) == {how} and [timing.tensor_cores for timing in table.timing] == [False, True]


def test_a_refused_launch_and_a_wrong_result_get_no_time(gpu):
    gpu.max_threads = 64
    gpu.tamper = lambda launch: dataclasses.replace(launch, grid=(1, 1, 1)) if launch.threads == 32 else launch
    table = kv.sweep(doubled, {"threads": [128, 32, 64]}, **QUICK)
    assert table.status.tolist() == ["cannot launch", "wrong", "ok"]
    assert table.time_ms.notna().tolist() == [False, False, True]


def test_a_baseline_gets_a_row_for_each_shape(gpu):
    baselines = {"sum": lambda A: A.sum(), "broken": lambda A: A.nonsense()}
    table = kv.sweep(doubled, {"n": [64, 128], "threads": [32, 64], "by": 3}, baselines=baselines, **QUICK)
    rows = table[table.baseline == "sum"]
    assert rows.n.tolist() == [64, 128] and rows.by.tolist() == [3, 3] and rows.threads.isna().all()
    assert rows.time_ms.tolist() == [gpu.sum_ms] * 2 and set(rows.device) == {cupy_stand_in.NAME}
    assert set(gpu.summed_bytes) == {256, 512} and table.threads.dropna().tolist() == [32, 64, 32, 64]
    assert table[table.baseline == "broken"].reason.str.contains("AttributeError").tolist() == [True, True]


def test_a_kernel_too_slow_to_simulate_says_so(monkeypatch):
    monkeypatch.setattr("kernelviz.run.sampling.LONG_BUDGET", 1)
    (row,) = kv.sweep(doubled, {"threads": 32}).itertuples()
    assert row.status == "unchecked" and "simulate=True" in row.reason and row.sectors == 64
    assert kv.sweep(doubled, {"threads": 32}, simulate=True).status[0] == "ok"


def test_a_4096_matmul_is_counted_from_one_block():
    sizes = dict.fromkeys("mnk", 4096)
    (row,) = kv.sweep(kv.examples.matmul, {"step": "warp tile", **sizes}).itertuples()
    assert row.counted == "exact: 1 of 1,024 blocks, with some iterations of long loops; the rest repeat them"
    assert (row.status, row.checked) == ("ok", "simulator, 2 of 1,024 blocks")
    tile_loads = 1024 * 2 * 128 * 4096 * 4
    stores = 4096 * 4096 * 4
    assert row.sectors == (tile_loads + stores) // 32


@pytest.mark.parametrize(
    "values",
    [
        range(32, 65, 32),
        np.array([32, 64]),
        (np.int32(32), np.array(64)),
        {64, 32},
        iter([32, 64]),
        pd.Series([32, 64]),
    ],
)
def test_values_as_people_type_them(values):
    seen = []
    table = kv.sweep(lambda threads: seen.append(threads) or doubled(threads), {"threads": values}, simulate=False)
    assert seen == [32, 64] and {type(value) for value in seen} == {int} and table.threads.dtype == np.int64


def test_values_that_are_not_numbers_stay_as_given():
    knobs = {"shape": [(8, 4)], "kind": [np.float32], "mixed": [1, True, None], "text": "abc"}
    table = kv.sweep(lambda **_: doubled(32), knobs, simulate=False)
    assert table.iloc[0, :4].tolist() == [(8, 4), np.float32, 1, "abc"]
    assert list(map(repr, table.mixed)) == ["1", "True", "None"]


@pytest.mark.parametrize(
    ("knobs", "options", "message"),
    [
        ({"status": [1]}, {}, "'status' has the name of a column"),
        ({"thread": [1]}, {}, r"\(thread\) do not fit .*\(threads, n, by\)"),
        ({"threads": []}, {}, "no values"),
        ([32], {}, "a dict"),
        ({"threads": itertools.count(1)}, {}, "100,000 combinations"),
        ({"threads": range(1000), "n": range(1000)}, {}, "100,000 combinations"),
        ({"threads": 32}, {"device": "H1000"}, "Did you mean 'H100'"),
        ({"threads": 32}, {"executor": 4}, "concurrent.futures.Executor"),
        ({"threads": 32}, {"results": True}, "path of a file"),
        ({"threads": 32}, {"baselines": [len]}, "dict of functions"),
        ({"threads": 32}, {"simulate": "yes"}, "simulate"),
        ({"threads": 32}, {"measure": "no"}, "measure"),
        ({"threads": 32}, {"repeat": 0}, "repeat"),
    ],
)
def test_bad_arguments(knobs, options, message):
    with pytest.raises(kv.ArgumentError, match=message):
        kv.sweep(doubled, knobs, **options)


def test_an_interrupt_keeps_the_rows_so_far(gpu):
    def make(threads):
        if threads == 128:
            raise KeyboardInterrupt
        return doubled(threads)

    with pytest.raises(KeyboardInterrupt) as caught:
        kv.sweep(make, {"threads": [32, 64, 128, 256]}, **QUICK)
    assert caught.value.__notes__ == ["kv.last_sweep() has the 2 rows that finished."]
    assert kv.last_sweep().time_ms.tolist() == [0.25, 0.25]


def test_rows_are_reported_as_they_finish_and_can_be_cancelled(gpu, capsys):
    seen = []
    run = Sweep(doubled, {"threads": [32, 64, 128]}, timing=kv.gpu.timing.TimingOptions(**QUICK))
    table = run.run(lambda row, timing: seen.append((row["sweep_position"], timing.median_ms)), lambda: len(seen) == 2)
    assert seen == [(1, 0.25), (2, 0.25)] and len(table) == 2 and capsys.readouterr() == ("", "")


def test_the_progress_bar_counts_rows(monkeypatch, capsys):
    import tqdm

    bar = tqdm.tqdm
    monkeypatch.setattr(tqdm, "tqdm", lambda **options: bar(**{**options, "mininterval": 0}))
    kv.sweep(doubled, {"threads": [32, 64]}, progress=False)
    assert not capsys.readouterr().err
    kv.sweep(doubled, {"threads": [32, 64]})
    assert "2/2" in capsys.readouterr().err


def test_importing_loads_no_heavy_package():
    heavy = "pandas", "matplotlib", "tqdm", "cupy", "cuda.bindings", "filelock", "cloudpickle", "distributed"
    code = f"import sys, kernelviz; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"

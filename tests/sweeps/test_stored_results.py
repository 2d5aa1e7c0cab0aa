"""The results file: resuming, replaying, and never giving a stored time to the wrong kernel."""

import dataclasses
import functools
import itertools
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from swept import H100, QUICK, SCALE, T4, doubled, lines_of, name_the_gpu, scale

import kernelviz as kv
from kernelviz.gpu.timing import TimingOptions
from kernelviz.sweeps.function_hash import function_hash
from kernelviz.sweeps.single import recorded_timing
from kernelviz.sweeps.store import ResultsFile

sweep = functools.partial(kv.sweep, **QUICK)
THREADS = {"threads": [32, 64]}
VERSION_1 = Path(__file__).with_name("version1.jsonl")


def test_a_laptop_replays_kernels_and_baselines(gpu, results, remove_gpu, remove_nvrtc):
    name_the_gpu(H100)
    gpu.durations_ms = itertools.count(1)
    measured = sweep(doubled, THREADS, results, baselines={"sum": lambda A: A.sum()})
    written = results.read_bytes()
    remove_gpu()
    remove_nvrtc()
    replayed = sweep(doubled, THREADS, results, baselines={"sum": lambda A: A.sum()})
    assert measured.timed.tolist() == ["measured"] * 3 and replayed.timed.tolist() == ["recorded"] * 3
    pd.testing.assert_frame_equal(*(table.drop(columns=["timed", "timing"]) for table in (measured, replayed)))
    assert repr(replayed.timing[0]) == f"recorded: {measured.timing[0]}"
    assert set(replayed.device) == {H100} and results.read_bytes() == written


def test_each_row_is_stored_before_the_next_starts_and_is_not_measured_again(gpu, results):
    stored = []
    sweep(
        lambda threads: stored.append(results.exists() and len(lines_of(results))) or doubled(threads), THREADS, results
    )
    gpu.launched.clear()
    table = sweep(doubled, {"threads": [32, 64, 128]}, results)
    assert stored == [0, 1] and table.timed.tolist() == ["recorded", "recorded", "measured"]
    assert {launch.threads for launch in gpu.launched} == {128} and len(lines_of(results)) == 3


@pytest.mark.nvrtc
def test_format_version_1_still_replays():
    baselines = {"double": lambda x: 2 * x}
    table = kv.sweep(scale, {"threads": [32, 64, 128]}, VERSION_1, baselines=baselines)
    assert table.time_ms.fillna(0).tolist() == [2, 5, 0, 0.5] and table.status.tolist() == ["ok", "ok", "fault", "ok"]
    assert set(table.device.dropna()) == {"Made-up GPU"} and table.registers[0] == 99


def test_what_is_written_is_format_version_1(gpu, results):
    kv.sweep(scale, {"threads": 32}, results, repeat=2)
    written, pinned = lines_of(results)[0], lines_of(VERSION_1)[0]
    assert list(written) == list(pinned) and written["options"] == {**pinned["options"], "repeat": 2}
    assert all(written[field] == pinned[field] for field in ("version", "knobs", "subject", "data", "checked"))


def test_a_stored_time_is_not_used_after_any_change(gpu, results, tmp_path, remove_gpu):
    def with_header(factor):
        (tmp_path / "factor.h").write_text(f"#define FACTOR {factor}\n")
        return scale(32, source=f'#include "factor.h"\n{SCALE}', include_dirs=[tmp_path])

    originals = [doubled(32).build(), scale(32), with_header("2")]
    for kernel in originals:
        sweep(lambda kernel=kernel: kernel, {}, results)
    remove_gpu()
    changed = {
        "algorithm": doubled(32, by=3).build(),
        "source": scale(32, source=SCALE.replace("FACTOR * x[i]", "x[i] + x[i]")),
        "define": scale(32, defines={"FACTOR": "2.0f"}),
        "header": with_header("2.0f"),
        "scalar": scale(32, n=127),
        "shape": scale(32, x=np.arange(128, dtype=np.float32).reshape(2, 64)),
        "block": scale(64),
        "shared bytes": scale(32, shared_bytes=128),
    }
    for name, kernel in changed.items():
        assert recorded_timing(kernel, results, TimingOptions(**QUICK), knobs={}) is None, name
    assert all(recorded_timing(kernel, results, TimingOptions(**QUICK)).median_ms == 0.25 for kernel in originals)
    (row,) = sweep(lambda: originals[0], {}, results, l2="cold").itertuples()
    assert np.isnan(row.time_ms) and "has no time for this" in row.reason


def test_a_time_is_replayed_only_for_the_same_values(gpu, results, remove_gpu):
    def timed(seed):
        x = np.random.default_rng(seed).random(128, np.float32)
        table = sweep(
            lambda threads: scale(threads, x=x), {"threads": 32}, results, baselines={"sum": lambda x: x.sum()}
        )
        return table.timed.fillna("").tolist()

    assert [timed(0), timed(0), timed(1)] == [["measured"] * 2, ["recorded"] * 2, ["measured"] * 2]
    remove_gpu()
    assert [timed(0), timed(2)] == [["recorded"] * 2, [""] * 2]


def test_a_kernel_with_a_stored_time_is_still_checked(gpu, results):
    sweep(functools.partial(scale, reference=None), {"threads": 32}, results)
    (row,) = sweep(scale, {"threads": 32}, results).itertuples()
    assert (row.timed, row.status) == ("measured", "ok")
    (row,) = sweep(functools.partial(scale, reference=lambda x: 3 * x), {"threads": 32}, results).itertuples()
    assert row.status == "wrong" and np.isnan(row.time_ms)


def times(factor):
    return lambda A: A * factor


def test_a_baseline_is_identified_by_what_it_computes():
    functions = [
        *(lambda A, B: A @ B, lambda A, B: B @ A, lambda A, B: A + B, lambda B, A: A @ B, lambda A, B: -A @ B),
        *(lambda A: A[1:], lambda A: A[:1], lambda A: A.sum(axis=0), lambda A: A.sum(axis=1), lambda A: A.max(axis=1)),
        *(times(2), times(3), lambda A, k=1: A * k, lambda A, k=2: A * k, np.add, np.matmul),
        *(functools.partial(np.sum, axis=0), functools.partial(np.sum, axis=1)),
    ]
    assert len(set(map(function_hash, functions))) == len(functions)

    def product(A, B):
        """Neither a function's name, nor its line, nor its docstring changes its hash."""
        return A @ B

    assert function_hash(product) == function_hash(functions[0]) and function_hash(times(2)) == function_hash(times(2))


def test_a_file_with_several_gpus(gpu, results, remove_gpu):
    name_the_gpu(H100)
    sweep(doubled, {"threads": [8, 16, 32]}, results)
    name_the_gpu(T4)
    gpu.durations_ms = itertools.repeat(7)
    assert sweep(doubled, {"threads": 32}, results, measure=False).device[0] == H100
    assert sweep(doubled, THREADS, results).timed.tolist() == ["measured"] * 2
    remove_gpu()
    assert sweep(doubled, THREADS, results)[["device", "time_ms"]].values.tolist() == [[T4, 7]] * 2
    table = sweep(doubled, THREADS, results, device="H100")
    assert table.device.fillna("").tolist() == [H100, ""] and set(table.estimated_for) == {"H100"}
    table = sweep(doubled, THREADS, results, device="L4")
    assert set(table.device) == {T4} and set(table.estimated_for) == {"L4"}


@pytest.mark.parametrize("kept", [1, 13, 200, -2, -1])
def test_a_half_written_last_line_is_dropped(gpu, results, kept):
    sweep(doubled, THREADS, results)
    first, second = results.read_bytes().splitlines(keepends=True)
    results.write_bytes(first + second[:kept])
    table = sweep(doubled, {"threads": [32, 64, 128]}, results)
    assert table.timed.tolist() == ["recorded", "recorded" if kept == -1 else "measured", "measured"]
    assert [line["knobs"]["threads"] for line in lines_of(results)] == [32, 64, 128]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: b"\n  \n" + text.replace(b"\n", b" \n\n"),
        lambda text: text + b"\0" * 100,
        lambda text: text.replace(b'"date"', b'"note": "mine", "date"'),
    ],
)
def test_a_file_that_an_editor_saved(gpu, results, change):
    sweep(doubled, THREADS, results)
    results.write_bytes(change(results.read_bytes()))
    assert sweep(doubled, {"threads": [32, 64, 128]}, results).timed.tolist() == ["recorded", "recorded", "measured"]
    assert set(sweep(doubled, {"threads": [32, 64, 128]}, results).timed) == {"recorded"}


@pytest.mark.parametrize("damage", [{"times_ms": []}, {"times_ms": [-1]}, {"times_ms": [np.nan]}, {"device": ""}])
def test_a_damaged_line_is_named_and_gives_no_time(gpu, results, remove_gpu, damage):
    sweep(doubled, THREADS, results)
    first, second = lines_of(results)
    results.write_text(f"{json.dumps(first | damage)}\n{json.dumps(second)}\n<<<<<<< HEAD\n")
    remove_gpu()
    with pytest.warns(UserWarning, match="skipped: 1, 3"):
        assert sweep(doubled, THREADS, results).time_ms.notna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('\n{"version": 2}\n', "Line 2 .* format version 2, .* up to version 1. Upgrade"),
        ("tile,time_ms\n8,1.5", "not a results file: line 1"),
        ('{\n "cells": []\n}', "not a results file"),
    ],
)
def test_other_files_are_refused_and_left_alone(gpu, results, content, message):
    results.write_text(content)
    with pytest.raises(kv.ResultsFileError, match=message):
        sweep(doubled, THREADS, results)
    assert results.read_text() == content and not gpu.launched


def test_a_path_may_use_a_tilde_or_a_new_folder_but_may_not_be_a_folder(gpu, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    sweep(doubled, THREADS, "~/new folder/times.jsonl")
    assert set(sweep(doubled, THREADS, tmp_path / "new folder" / "times.jsonl").timed) == {"recorded"}
    with pytest.raises(kv.ResultsFileError, match="Cannot read"):
        sweep(doubled, THREADS, tmp_path)


def test_replaying_writes_nothing_and_a_failed_write_loses_no_row(gpu, results):
    sweep(doubled, THREADS, results)
    lock = Path(f"{results}.lock")
    lock.unlink(missing_ok=True)
    assert set(sweep(doubled, THREADS, results).timed) == {"recorded"} and list(results.parent.iterdir()) == [results]
    lock.mkdir()  # unlike permissions, this stops root too
    with pytest.warns(UserWarning, match="Cannot write") as warned:
        table = sweep(doubled, {"threads": [32, 128, 256]}, results)
    assert table.time_ms.notna().all() and [warning.filename for warning in warned] == [__file__]


def with_floats(path):
    lines = [json.loads(line, parse_int=float) for line in path.read_text().splitlines()]
    return "".join(json.dumps(line) + "\n" for line in lines)


REWRITES = {
    "as written": Path.read_text,
    "64.0 for 64": with_floats,
    "2 for 2.0": lambda path: path.read_text().replace(".0,", ",").replace(".0]", "]"),
    "by pandas": lambda path: pd.read_json(path, lines=True).to_json(orient="records", lines=True, date_format="epoch"),
}


@pytest.mark.nvrtc
@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_file_that_another_tool_rewrote_reads_and_replays(results, rewrite):
    results.write_text(REWRITES[rewrite](VERSION_1))
    table = kv.read_results(results)
    pd.testing.assert_frame_equal(table.drop(columns="timing"), kv.read_results(VERSION_1).drop(columns="timing"))
    swept = kv.sweep(scale, {"threads": [32, 64, 128]}, results, baselines={"double": lambda x: 2 * x})
    assert swept.time_ms.fillna(0).tolist() == [2, 5, 0, 0.5] and swept.status[2] == "fault"


def test_read_results_needs_no_kernel():
    table = kv.read_results(str(VERSION_1))
    assert table.threads.dtype == "Int64" and table.threads.dropna().tolist() == [32, 64, 128]
    assert table.time_ms.fillna(0).tolist() == [2, 5, 0, 0.5] and table.status.tolist() == ["ok", "ok", "fault", "ok"]
    assert table.baseline[3] == "double" and table.registers[0] == 99 and set(table.device) == {"Made-up GPU"}
    stored = lines_of(VERSION_1)
    assert table.reason[2] == stored[2]["fault"] and list(table.timing[1].times_ms) == stored[1]["times_ms"]
    assert (table.date[0], table.source[0]) == (stored[0]["date"], stored[0]["subject"]["source"])
    assert table.launches[1][0]["block"] == [64, 1, 1] and table["repeat"][0] == stored[0]["options"]["repeat"]
    assert "threads" in kv.plot_timings(table).axes[0].get_xlabel()


def test_read_results_of_odd_files(results):
    with pytest.raises(kv.ResultsFileError, match="no results file"):
        kv.read_results(results)
    results.write_text("")
    assert kv.read_results(results).time_ms.empty
    first = lines_of(VERSION_1)[0]
    results.write_text(f"{json.dumps(first | {'knobs': {'date': 1, 'tile': [4, 8]}})}\n" * 2)
    table = kv.read_results(results)
    assert (table.date.tolist(), table.tile[1], table.stored_date[0]) == ([1, 1], [4, 8], first["date"])
    results.write_text(json.dumps(first | {"resources": {"registers": 99, "occupancy": None}}))
    assert kv.read_results(results)[["time_ms", "registers"]].values.tolist() == [[2, 99]]


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="only root can act as two users")
@pytest.mark.parametrize("folder_mode", [0o777, 0o1777, 0o755], ids=["open", "sticky", "closed"])
@pytest.mark.parametrize("has_private_lock", [False, True])
def test_a_second_user_appends_to_a_shared_file(folder_mode, has_private_lock):
    first, second, *_ = ResultsFile(VERSION_1).records
    folder = Path(tempfile.mkdtemp())  # only its owner can reach tmp_path
    try:
        folder.chmod(folder_mode)
        path = folder / "shared.jsonl"
        ResultsFile(path).append(first)
        path.chmod(0o666)
        if has_private_lock:
            Path(f"{path}.lock").touch()
            Path(f"{path}.lock").chmod(0o644)
        os.seteuid(65534)
        try:
            ResultsFile(path).append(second)
        finally:
            os.seteuid(0)
        ResultsFile(path).append(first)
        assert kv.read_results(path).threads.tolist() == [32, 64, 32]
    finally:
        shutil.rmtree(folder)


def test_a_lost_context_stops_the_sweep_which_resumes_after_a_restart(gpu, results, monkeypatch):
    import cupy_stand_in

    def make(threads):
        return scale(threads, source=SCALE.replace("if (i < n)", ""))

    gpu.tamper = lambda launch: dataclasses.replace(launch, grid=(9, 1, 1)) if launch.threads == 64 else launch
    with pytest.raises(kv.KernelFault, match=r"(?s)illegal memory access.*restart Python.*results.jsonl"):
        sweep(make, {"threads": [32, 64, 128]}, results)
    assert kv.last_sweep().status.tolist() == ["ok", "fault"] and kv.last_sweep().time_ms[0] == 0.25
    with pytest.raises(kv.KernelFault, match=r"(?s)An earlier kernel.*restart Python"):
        sweep(make, {"threads": 128}, results)
    assert len(lines_of(results)) == 2  # the second sweep's kernel is not blamed
    restarted = cupy_stand_in.install(monkeypatch)
    table = sweep(make, {"threads": [32, 64, 128]}, results)
    assert table.status.tolist() == ["ok", "fault", "ok"] and "not run again" in table.reason[1]
    assert {launch.threads for launch in restarted.launched} == {128}

"""benchmarks/gpu.py must be able to fail. Its parts run here on the stand-in."""

import dataclasses
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from benchmarks.gpu_parts import agreement, counters, profiled, times

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "gpu.py"


def test_with_no_gpu_it_says_so():
    done = subprocess.run([sys.executable, SCRIPT], capture_output=True, text=True, check=False)
    assert done.returncode == 1 and done.stderr.startswith("No GPU can be used")


def test_a_gpu_that_computes_something_else_is_reported(stand_in):
    assert agreement.corpus_verdict("transpose_padded") == agreement.shuffle_verdict("xor", 8) == agreement.IDENTICAL
    stand_in.tamper = lambda launch: dataclasses.replace(launch, grid=(1, 1, 1))
    assert agreement.corpus_verdict("transpose_padded") == agreement.shuffle_verdict("xor", 8) == "different values"


@pytest.mark.nvrtc
def test_a_counter_that_differs_is_named():
    kernel = profiled.through_shared("float", np.arange(32) * 2)
    assert "shared load wavefronts 2, ncu 0" in counters.differences(kernel, [defaultdict(int)])


def test_a_missed_target_is_called_missed(stand_in, monkeypatch, tmp_path, capsys):
    sweep = times.Sweep("reduction", {"step": ["vectorised", "many blocks"], "n": [64]}, ("device copy", 0.9))
    stand_in.durations_ms, stand_in.sum_ms = iter(lambda: 500, None), 500  # the kernels launch twice
    monkeypatch.setattr(times, "SWEEPS", [sweep])
    assert times.run(None, tmp_path / "made-up.jsonl") == []
    assert "50.0% of the speed of device copy. The target on an H100, 90%, is MISSED." in capsys.readouterr().out


@pytest.mark.nvrtc
def test_the_tensor_core_rungs_are_set_beside_cublas_on_halves(stand_in, monkeypatch, tmp_path, capsys):
    sweep, dtypes = times.TENSOR_CORE_SWEEP, set()
    assert sweep in times.SWEEPS and list(sweep.knobs["step"]) == ["wmma", "mma", "pipelined mma"]
    monkeypatch.setattr(times, "SWEEPS", [sweep._replace(knobs={"step": ["wmma", "mma"], **times.cubed(16)})])
    monkeypatch.setitem(times.BASELINES, "matmul", {"cuBLAS": lambda A, B: (dtypes.add(A.dtype), B.sum())})
    assert times.run(None, tmp_path / "made-up.jsonl") == []
    printed = capsys.readouterr().out
    assert "Skipped, as they need a newer GPU: mma\n" in printed  # the stand-in is a T4
    assert "% of the speed of cuBLAS in half precision.\n" in printed and "nan" not in printed
    assert dtypes == {np.dtype("float16")}

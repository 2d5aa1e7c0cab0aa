"""Only one job uses a GPU at a time, and a lost context is explained."""

import os
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
from small_kernels import scaled

import kernelviz as kv
from kernelviz.gpu import exclusive
from kernelviz.gpu.device import Gpu, current_gpu
from kernelviz.gpu.timing import TimingOptions
from kernelviz.run.on_gpu import time_function

ROOT = Path(__file__).parents[2]
HOLDER = """
import sys
from kernelviz.gpu.device import Gpu
from kernelviz.gpu.exclusive import exclusively
with exclusively(Gpu(None, "", "", sys.argv[1], 0)):
    print("held", flush=True)
    input()
"""
FAULTY = """
import numpy as np
import kernelviz as kv
good, x = kv.examples.vector_add(100).build(), np.zeros(1, np.float32)
good.check()
bad = kv.from_cuda("__global__ void stray(float* x, long long far) { x[far] = 1; }", grid=1, block=1)
for call in (lambda: bad.time(x, 2**40), good.run, good.time, good.check):
    try:
        call()
    except kv.KernelFault as error:
        print(error)
print(good.simulate().findings)
"""


@pytest.mark.parametrize("other", ["time", "check", "run"])
def test_other_threads_wait_for_a_timing(stand_in, other):
    has_begun, may_end, kernel = threading.Event(), threading.Event(), scaled()
    kernel.run()
    stand_in.launched.clear()

    def baseline():
        has_begun.set()
        assert may_end.wait(60)

    with ThreadPoolExecutor() as pool:
        timing = pool.submit(time_function, kernel.call, baseline, TimingOptions(0, 1, graph=False))
        assert has_begun.wait(60)
        waiting = pool.submit(getattr(kernel, other))
        wait([waiting], timeout=0.5)
        launched_meanwhile = list(stand_in.launched)
        may_end.set()
        timing.result(), waiting.result()
    assert not launched_meanwhile and stand_in.launched


def test_a_timing_waits_for_another_process_even_one_that_dies(stand_in, monkeypatch, caplog):
    monkeypatch.setattr(exclusive, "_QUIET_SECONDS", 0.01)
    kernel, command = scaled(), [sys.executable, "-c", HOLDER, current_gpu().uuid]
    kernel.run()
    with (
        ThreadPoolExecutor() as pool,
        subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder,
    ):
        assert holder.stdout.readline() == "held\n"
        with exclusive.exclusively(Gpu(None, "", "", "another", 0)):  # a second GPU is free
            pass
        timing = pool.submit(kernel.time, warmup=0, repeat=1)
        assert wait([timing], timeout=1).not_done
        holder.kill()
        assert timing.result(60).times_ms
    assert "Waiting for" in caplog.text


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_every_user_can_take_the_lock(stand_in, monkeypatch, tmp_path):
    monkeypatch.setenv(exclusive.FOLDER_VARIABLE, str(folder := tmp_path / "locks"))
    with exclusive.exclusively(current_gpu()):
        assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o777, 0o666]


def test_a_lock_that_cannot_be_made(stand_in, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv(exclusive.FOLDER_VARIABLE, str(tmp_path / "file" / "locks"))
    with pytest.raises(kv.LaunchError, match=f"Cannot take .*Set {exclusive.FOLDER_VARIABLE}"):
        scaled().time()


@pytest.mark.gpu
def test_after_an_illegal_address_every_call_asks_for_a_restart():
    done = subprocess.run(
        [sys.executable, "-c", FAULTY], cwd=ROOT, check=False, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    first, *later, findings = done.stdout.splitlines()
    assert first.startswith("stray<<<") and "illegal memory access" in first
    assert len(later) == 3 and all(line.startswith("An earlier kernel faulted") for line in later)
    assert all("restarted" in line for line in (first, *later)) and findings == "[]"

"""Limits are in counted work, so these tests count too: progress is reported every few thousand steps."""

import tracemalloc

import numpy as np
import pytest
from pasted import arguments, pasted

import kernelviz as kv
from kernelviz.api import simulation
from kernelviz.errors import SimulationLimitError
from kernelviz.sim.pace import watched_by

pytestmark = pytest.mark.nvrtc

ENDLESS = {
    "arithmetic": "int v = t; while (n) v = v * 3 + 1; out[i] = v;",
    "memory": "while (n) out[i] += in[i];",
    "barriers": "while (n) __syncthreads();",
    "a flag that nobody sets": "while (atomicAdd(flag, 0) == 0) {}",
    "a lock that is never released": "while (atomicCAS(flag, 0, 1)) {}",
    "goto": "again: out[i] += 1; goto again;",
}


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(("grid", "block"), [(1, 32), (4000, 256)])
@pytest.mark.parametrize("loop", ENDLESS)
def test_an_endless_loop_stops_at_max_steps(loop, grid, block, optimize):
    kernel = pasted(ENDLESS[loop].replace("while (n)", "while (*(volatile int*)in)"), grid, block)
    (finding,) = kernel.simulate(args=arguments(grid * block), optimize=optimize, max_steps=9000, strict=False).findings
    assert (finding.kind, finding.line) == ("step-limit", 4)
    assert "after 9," in finding.message


def test_an_endless_loop_stops_by_default():
    with pytest.raises(kv.KernelFault, match=r"step-limit at line 4.*max_steps="):
        pasted(ENDLESS["arithmetic"], 4, 1024).simulate(args=arguments(4096))


def test_a_larger_max_steps_lets_a_long_loop_end():
    kernel = pasted("for (int k = 0; k < n; ++k) out[t] += 1;")
    with pytest.raises(kv.KernelFault, match="step-limit"):
        kernel.simulate(args=arguments(), max_steps=500)
    assert (kernel.simulate(args=arguments(), max_steps=50_000).arrays["out"] == 50).all()


@pytest.mark.parametrize(("grid", "blocks_run"), [(2**30, 0), (2**17, 1)])
def test_too_large_a_launch_is_refused_after_one_block_at_most(grid, blocks_run):
    kernel, shares = pasted("int v = 0; for (int k = 0; k < 2000; ++k) v += in[k]; out[t] = v;", grid, 256), [0]
    with watched_by(shares.append), pytest.raises(SimulationLimitError, match="blocks="):
        kernel.simulate(args=arguments(2000))
    assert max(shares) * grid == blocks_run


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_chosen_blocks_of_a_huge_launch_touch_only_their_own_data():
    kernel = pasted("out[i] = in[i] + blockIdx.x;", 2**19, 256)
    given = {**arguments(), "in": np.zeros(2**27, "i4"), "out": np.zeros(2**27, "i4")}
    assert peak_bytes(lambda: kernel.simulate(args=given, blocks=[1, -1])) < 2**22
    assert given["out"][[255, 256, 511, 512, -257, -256, -1]].tolist() == [0, 1, 1, 0, 0, 2**19 - 1, 2**19 - 1]


def test_memory_follows_the_batch_and_not_the_grid():
    body = "__shared__ int s[256]; s[t] = i; __syncthreads(); if (s[255 - t] < 0) out[0] = in[t];"
    kernels = [pasted(body, grid, 256) for grid in (300, 3000)]
    few, many = (peak_bytes(lambda k=k: k.simulate(args=arguments(256))) for k in kernels)
    assert many < 1.5 * few


def test_an_interrupt_leaves_the_arrays_alone():
    def interrupt(share):
        if share > 0.5:
            raise KeyboardInterrupt

    given = arguments(2**16)
    with watched_by(interrupt), pytest.raises(KeyboardInterrupt):
        pasted("out[i] = 1;", 256, 256).simulate(args=given)
    assert not given["out"].any()


@pytest.mark.parametrize(("quiet_seconds", "is_shown"), [(-1, True), (10**6, False)])
def test_only_a_long_run_shows_progress(quiet_seconds, is_shown, monkeypatch, capsys):
    monkeypatch.setattr(simulation, "_QUIET_SECONDS", quiet_seconds)
    pasted("out[i] = 1;", 256, 256).simulate(args=arguments(2**16))
    assert ("Simulating:" in capsys.readouterr().err) == is_shown

"""Limits are in counted work, so these tests count too: progress is reported every few thousand steps."""

import tracemalloc

import numpy as np
import pytest
from pasted import arguments, pasted

import kernelviz as kv
from kernelviz.errors import SimulationLimitError
from kernelviz.run import simulation
from kernelviz.sim.flow import launcher
from kernelviz.sim.machine import machine
from kernelviz.sim.machine.pace import watched_by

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


SHOWN_ENDLESS = {
    **ENDLESS,
    "a forgotten increment": "float sum = 0; for (int k = 0; k < n;) sum += sqrtf(in[k]); out[i] = sum;",
    "the wrong counter": "for (int k = 0, m = 0; k < n; ++m) out[i] += m;",
    "an unsigned count down": "for (unsigned k = n; k >= 0; --k) out[i] += k;",
    "a stride that stays at 0": "for (int d = 16; d >= 0; d >>= 1) { out[i] += d; __syncthreads(); }",
    "a stride that is 0 for one thread": "for (int k = 0; k < n; k += t) out[i] += 1;",
    "a counter that wraps": "for (int k = 0; k < n; k = (k + 1) % 16) out[i] += k;",
    "round a finite loop": "while (in[0]) {\n for (int k = 0; k < n; ++k) out[i] += k; }",
    "two that wait for each other": "if (t) while (!atomicAdd(flag, 0)) {} else while (!atomicAdd(flag + 1, 0)) {}",
}


@pytest.mark.parametrize("loop", SHOWN_ENDLESS)
def test_a_loop_that_cannot_end_is_a_finding(loop):
    with pytest.raises(kv.KernelFault, match=r"step-limit at line 4.*cannot end"):
        pasted(SHOWN_ENDLESS[loop], 2, 32).simulate(args=arguments())


LONG = {
    "a constant bound": "for (int k = 0; k < 2000000000; ++k) out[i] += 1;",
    "a counter in memory": "while (out[i] < 2000000000) out[i] += 1;",
    "a flag that a counter sets": "for (int k = 0; !flag[0]; ++k) if (t == 0) out[0] = flag[0] = k >> 30;",
    "a counter in a local array": "int k[2] = {}; while (k[n % 2] < 2000000000) ++k[n % 2];",
    "a counter behind a call": "for (int k = 0; abs(k) < 2000000000; k = max(k + 1, 0)) {}",
}


@pytest.mark.parametrize("loop", LONG)
def test_a_loop_that_would_end_is_refused_with_its_line(loop, monkeypatch):
    monkeypatch.setattr(launcher, "MAX_BATCH_STEPS", 100_000)
    with pytest.raises(SimulationLimitError, match="line 4"):
        pasted(LONG[loop], 1, 1).simulate(args=arguments())


def test_a_loop_that_runs_off_its_array_ends_soon(monkeypatch):
    monkeypatch.setattr(machine, "MAX_LOST_ACCESSES", 100)
    kernel = pasted("for (int k = 0; k < n; --k) out[i] += 1 + in[k];")
    trace = kernel.simulate(args=arguments(), strict=False)
    assert [finding.kind for finding in trace.findings] == ["out-of-bounds"]
    assert trace.arrays["out"][0] < 200


def test_a_long_loop_is_run():
    body = "__shared__ int s[256]; s[t] = 0; for (int k = 0; k < 20000; ++k) { s[t] += 1; out[t] += s[t] > 0; }"
    assert (pasted(body, 1, 256).simulate(args=arguments(256)).arrays["out"] == 20000).all()


def test_a_plain_flag_is_a_race_and_no_endless_loop():
    kernel = pasted("if (t == 0) while (!flag[0]) {} else flag[0] = 1;")
    assert [finding.kind for finding in kernel.simulate(args=arguments(), strict=False).findings] == ["race"]


def test_a_block_may_wait_for_a_later_batch(monkeypatch):
    monkeypatch.setattr(launcher, "BATCH_THREADS", 64)
    kernel = pasted("if (i == 0) while (!atomicAdd(flag, 0)) {} if (i == 255) atomicExch(flag, 1);", 4)
    assert kernel.simulate(args=arguments()).findings == []
    with pytest.raises(SimulationLimitError, match="waits for a change to flag"):
        kernel.simulate(args=arguments(), blocks=[0])


@pytest.mark.parametrize("body", ["return down(v - 1) + 1;", "return v ? down(v) + 1 : 0;"])
def test_a_recursion_that_cannot_end_is_a_finding(body):
    with pytest.raises(kv.KernelFault, match="recursion that cannot end"):
        pasted("out[t] = down(n);", before=f"__device__ int down(int v) {{ {body} }}").simulate(args=arguments())


def test_a_deep_recursion_is_run_or_refused():
    kernel = pasted("out[t] = down(n);", before="__device__ int down(int v) { return v ? down(v - 1) + 1 : 0; }")
    assert kernel.simulate(args=arguments(n=500)).arrays["out"][0] == 500
    with pytest.raises(SimulationLimitError, match="calls deep"):
        kernel.simulate(args=arguments(n=5000))


@pytest.mark.parametrize("step", [0, 1])
def test_a_script_s_loop_is_shown_endless_or_refused(step, monkeypatch):
    @kv.script
    def count(out: kv.array(32, "int32")):
        for t in kv.thread_binding(32, "threadIdx.x"):
            k = 0
            while k < 2_000_000_000:
                out[t] += 1
                k += step

    monkeypatch.setattr(launcher, "MAX_BATCH_STEPS", 100_000)
    with pytest.raises(SimulationLimitError if step else kv.KernelFault, match="line"):
        count.simulate()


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

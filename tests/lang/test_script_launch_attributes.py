"""Launch attributes in scripts, and the residency of a cooperative launch."""

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.cuda.compile import nvrtc


def doing(action, blocks=4, threads=32, shared=1):
    @kv.script
    def script(X: kv.array((blocks, threads), "int32")):
        for b in kv.thread_binding(blocks, "blockIdx.x"):
            tile = kv.shared(shared, "int32")
            for t in kv.thread_binding(threads, "threadIdx.x"):
                tile[0] = b
                action()
                X[b, t] = tile[0]

    return script


@kv.device_function
def waits():
    kv.grid_sync()


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: kv.cluster(3), "no multiple of the 3 blocks"),
        (lambda: kv.launch_bounds(16), r"32 threads .* __launch_bounds__\(16\)"),
        (lambda: kv.launch_bounds(32, None, 2), "needs the second"),
        (lambda: [kv.cluster(2), kv.launch_bounds(32, 1, 2)], "cannot have both"),
        (lambda: [kv.cluster(2), kv.cluster(4)], r"already has \(2, 1, 1\)"),
        (lambda: kv.cluster_index("w"), 'takes the axis "x", "y" or "z"'),
        (waits, "cannot be in a @kv.device_function"),
    ],
)
def test_a_broken_rule_is_refused(action, words):
    with pytest.raises(kv.KernelvizError, match=words):
        doing(action).build()


def test_a_cluster_barrier_alone_needs_clusters():
    with pytest.raises(kv.LaunchError, match="cluster, which needs"):
        doing(kv.cluster_sync).build("A100")


def test_each_launch_has_its_own_attributes():
    @kv.script
    def script(X: kv.array(4, "int32")):
        for width in (2, 4):
            for b in kv.thread_binding(4, "blockIdx.x"):
                kv.cluster(width)
                X[b] = 10 * X[b] + kv.block_in_cluster(" X ")

    kernel = script.build()
    assert [launch.cluster[0] for launch in kernel.launches] == [2, 4]
    assert kernel.simulate(np.zeros(4, np.int32)).arrays["X"].tolist() == [0, 11, 2, 13]


@pytest.mark.parametrize(
    ("device", "shared", "most", "words"),
    [
        ("T4", 1, 160, "T4 holds 160: 4 on each of 40 multiprocessors, limited by warps"),
        ("T4", 8192, 80, "2 on each of 40 multiprocessors, limited by shared memory"),
        ("sm_75", 1, 288, "the largest sm_75 GPU holds 288"),
        (None, 1, 1184, "the largest GPU holds 1,184"),
    ],
)
def test_a_cooperative_grid_must_be_resident(monkeypatch, device, shared, most, words):
    monkeypatch.setattr(nvrtc, "_library", lambda: None)
    assert doing(kv.grid_sync, most, 256, shared).build(device).launches[0].cooperative
    with pytest.raises(kv.LaunchError, match=words):
        doing(kv.grid_sync, most + 1, 256, shared).build(device)


@pytest.mark.nvrtc
def test_registers_limit_residency_up_to_the_call():
    n = kv.size("n")

    @kv.script
    def script(X: kv.array((n, 256, 48), "float32")):
        for b in kv.thread_binding(n, "blockIdx.x"):
            for t in kv.thread_binding(256, "threadIdx.x"):
                held = kv.local(48, "float32")
                for i in kv.unroll(48):
                    held[i] = X[n - 1 - b, t, i]
                kv.grid_sync()
                for i in kv.unroll(48):
                    X[b, t, i] = held[i]

    kernel = script.build("A100")
    fit, limit = kernel.resources().occupancy, kernel.max_size("n")
    assert (fit.limiter, limit.axis, limit.value) == ("registers", "resident blocks", fit.blocks_per_sm * 108)
    with pytest.raises(kv.LaunchError, match=rf"With n = {limit.value + 1}, .* limited by registers"):
        kernel.with_args(n=limit.value + 1)
    X = np.random.default_rng(0).random((3, 256, 48), np.float32)
    assert kernel.with_args(X, reference=lambda X: X[::-1]).check(blocks=[1]).blocks == 3

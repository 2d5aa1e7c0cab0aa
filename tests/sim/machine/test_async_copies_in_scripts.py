"""A pipeline that is written by hand in a script, and its mistakes."""

import numpy as np
import pytest

import kernelviz as kv

N = 248
THREADS = 32
ITERATIONS = 4
X = np.arange(N, dtype=np.float32)


def mirrored_sums(pending=1, barrier_after_wait=True, barrier_after_read=True):
    @kv.script
    def sums(X: kv.array(N), Y: kv.array(THREADS)):
        for t in kv.thread_binding(THREADS, "threadIdx.x"):
            tiles = kv.shared((2, 2 * THREADS))
            kv.copy_async(tiles[0, 2 * t], X[2 * t], 2)
            kv.commit_copies()
            total = 0.0
            for iteration in range(ITERATIONS):
                i = (iteration + 1) * 2 * THREADS + 2 * t
                kv.copy_async(tiles[(iteration + 1) % 2, 2 * t], X[i], count=2, where=i < N)
                kv.commit_copies()
                kv.wait_for_copies(pending)
                if barrier_after_wait:
                    kv.syncthreads()
                total += tiles[iteration % 2, 2 * THREADS - 1 - t]
                if barrier_after_read:
                    kv.syncthreads()
            Y[t] = total

    return sums


@pytest.mark.nvrtc
def test_it_runs_three_ways_and_needs_sm_80():
    kernel = mirrored_sums()
    expected = np.pad(X, (0, 8)).reshape(ITERATIONS, -1).sum(0)[::-1][:THREADS]
    for way in [{"engine": "ir"}, {"engine": "ptx"}, {"optimize": True}]:
        np.testing.assert_array_equal(kernel.simulate(X, **way).arrays["Y"], expected)
    assert kernel.resources("A100").shared_bytes == 512
    with pytest.raises(kv.LaunchError, match=r"cp\.async"):
        kernel.build("T4")


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        ({"pending": 2}, "unfinished-copy", "lower that wait's count to 1"),
        ({"barrier_after_wait": False}, "race", "after the wait"),
        ({"barrier_after_read": False}, "race", "may land at once"),
    ],
)
def test_mistakes(mistake, kind, words):
    on_ir, on_ptx = (mirrored_sums(**mistake).simulate(X, engine=e, strict=False).findings for e in ("ir", "ptx"))
    assert on_ir[0].kind == kind and words in on_ir[0].message
    assert on_ir == on_ptx


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda tile, X, H, t: kv.copy_async(X[t], tile[t]), "target of kv.copy_async is an element of a shared array"),
        (lambda tile, X, H, t: kv.copy_async(tile[t], X[t] + 1), "source of kv.copy_async is an element of a global"),
        (lambda tile, X, H, t: kv.copy_async(tile[t], H[t]), "converts nothing"),
        (lambda tile, X, H, t: kv.copy_async(tile[t], X[t], 3), "is 12. Use one of: 1, 2, 4"),
        (lambda tile, X, H, t: kv.wait_for_copies(t), "plain Python number"),
        (lambda tile, X, H, t: kv.wait_for_copies(-1), "at least 0"),
    ],
)
def test_refusals(use, words):
    with pytest.raises(kv.AlgorithmError, match=words):

        @kv.script
        def wrong(X: kv.array(32), H: kv.array(32, "float16")):
            for t in kv.thread_binding(32, "threadIdx.x"):
                tile = kv.shared(32)
                use(tile, X, H, t)
                X[t] = tile[t]

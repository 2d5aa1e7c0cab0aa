"""A shared copy is fetched by the whole block, whatever steps but `bind` its loop is given."""

import numpy as np
import pytest

import kernelviz as kv

FETCH = "A_shared.fetch"


def transpose(size, **options):
    A = kv.placeholder((size, size), name="A")
    schedule = kv.Schedule(kv.compute((size, size), lambda i, j: A[j, i], name="B")).split("i", size)
    return schedule.bind("i_0", "blockIdx.x").bind("j", "threadIdx.x").cache_read(A, "shared", at="i_0", **options)


# Steps, and the floats that a thread then loads at once.
STEPS = {
    "unroll": (lambda s: s.unroll(FETCH), 1),
    "unroll by 4": (lambda s: s.unroll(FETCH, 4), 1),
    "vectorize": (lambda s: s.vectorize(FETCH), 4),
    "split": (lambda s: s.split(FETCH, 8), 1),
    "split and fuse": (lambda s: s.split(FETCH, 8).fuse(f"{FETCH}_0", f"{FETCH}_1"), 1),
    "reorder": (lambda s: s.split(FETCH, 8).reorder(f"{FETCH}_1", f"{FETCH}_0"), 1),
    "short vectors": (lambda s: s.split(FETCH, 2).vectorize(f"{FETCH}_1"), 2),
    "vectors, unrolled": (lambda s: s.split(FETCH, 4).vectorize(f"{FETCH}_1").unroll(f"{FETCH}_0"), 4),
    "long vectors": (lambda s: s.split(FETCH, [2, None]).vectorize(f"{FETCH}_1"), 4),
    "short runs": (lambda s: s.split(FETCH, 4).unroll(f"{FETCH}_1"), 1),
    "long runs": (lambda s: s.split(FETCH, [2, None]).unroll(f"{FETCH}_1"), 1),
}


@pytest.mark.parametrize(("steps", "width"), STEPS.values(), ids=STEPS)
def test_every_lane_of_every_request_fetches(steps, width):
    trace = steps(transpose(32)).build().simulate()
    assert (trace.arrays["B"] == trace.arrays["A"].T).all()
    assert trace.counters.query("buffer == 'A'").requests.sum() == 32 * 32 // (32 * width)


@pytest.mark.parametrize("steps", [steps for steps, _ in STEPS.values()], ids=STEPS)
def test_a_ragged_copy_with_padding(steps):
    a = np.arange(13 * 13, dtype="float32").reshape(13, 13)
    assert (steps(transpose(13, pad=1)).build().simulate(a).arrays["B"] == a.T).all()


def test_the_unroll_reaches_the_cuda():
    assert "#pragma unroll 4" in transpose(32).unroll(FETCH, 4).build().source

"""The smallest kernel."""

from __future__ import annotations

from kernelviz.api.schedule import Schedule
from kernelviz.examples._ladder import Factor, LongLength, Threads
from kernelviz.lang.tensor import compute, placeholder


def vector_add(n: LongLength = 1_000_000, threads: Threads = 256, vector: Factor = 1) -> Schedule:
    """C = A + B, with `vector` neighbouring elements for each thread. `n` may be a `kv.size`."""
    A, B = placeholder((n,), name="A"), placeholder((n,), name="B")
    C = compute((n,), lambda i: A[i] + B[i], name="C")
    schedule = Schedule(C).split("i", [None, threads, vector]).vectorize("i_2")
    return schedule.bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x")

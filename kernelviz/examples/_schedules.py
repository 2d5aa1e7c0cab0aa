"""The small schedules: an addition, a transpose, a sum, a convolution and a softmax."""

from __future__ import annotations

from typing import Annotated

from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, whole_number
from kernelviz.examples._common import Factor, Length, LongLength, Threads, on_2d_grid, positive_int, step_called
from kernelviz.lang import functions
from kernelviz.lang.tensor import compute, pad, placeholder

TRANSPOSE_STEPS = ("naive", "shared", "padded", "large tile")
REDUCTION_STEPS = ("naive", "coalesced", "many blocks", "vectorised")


def vector_add(n: LongLength = 1_000_000, threads: Threads = 256, vector: Factor = 1) -> Schedule:
    """Return a schedule for C = A + B.

    Args:
        n: The length of the vectors, as a number or a `kv.size`.
        threads: The threads in a block.
        vector: The neighbouring elements that each thread adds.

    Example:
        >>> kv.examples.vector_add(1000).build().check().status
        'ok'
    """
    A = placeholder((n,), name="A")
    B = placeholder((n,), name="B")
    C = compute((n,), lambda i: A[i] + B[i], name="C")
    schedule = Schedule(C).split("i", [None, threads, vector]).vectorize("i_2")
    return schedule.bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x")


def transpose(
    step: Annotated[str, TRANSPOSE_STEPS] = "padded",
    m: Length = 4096,
    n: Length = 4096,
    tile: Factor = 32,
    rows: Factor = 8,
) -> Schedule:
    """Return a schedule for B = A.T, in which a block of `tile` × `rows` threads moves one square tile.

    - "naive": a warp writes along a row, so it reads down a column, at 32 sectors a request.
    - "shared": the tile is read by rows into shared memory. The column is now read there, all from one bank.
    - "padded": one more element in each row spreads a column over all 32 banks.
    - "large tile": twice `tile` each way, so each thread has more loads in flight and each row is a longer stretch.

    Args:
        step: One of the steps above.
        m, n: The shape of A.
        tile: The side of a tile.
        rows: The rows of threads in a block.

    Example:
        >>> kv.examples.transpose("padded", 64, 96).build().launches[0].block
        (32, 8, 1)
    """
    step = step_called(step, TRANSPOSE_STEPS)
    tile = positive_int(tile, "tile")
    rows = positive_int(rows, "rows")
    if step == "large tile":
        return transpose("padded", m, n, 2 * tile, rows)
    A = placeholder((m, n), name="A")
    B = compute((n, m), lambda i, j: A[j, i], name="B")
    schedule = on_2d_grid(Schedule(B).split("i", [None, rows, max(tile // rows, 1)]).split("j", tile)).unroll("i_2")
    return schedule if step == "naive" else schedule.cache_read(A, "shared", at="j_0", pad=int(step == "padded"))


def reduction(
    step: Annotated[str, REDUCTION_STEPS] = "vectorised",
    n: LongLength = 2**22,
    threads: Threads = 256,
    per_thread: Factor = 32,
) -> Schedule:
    """Return a schedule for S = A.sum().

    - "naive": one block, in which each thread adds its own stretch, so a warp's loads are far apart.
    - "coalesced": neighbouring threads load neighbouring elements.
    - "many blocks": rfactor gives each block a partial sum, and a second launch adds those.
    - "vectorised": each load brings four elements.

    Args:
        step: One of the steps above.
        n: The length of A.
        threads: The threads in a block.
        per_thread: The elements that each thread adds, in the last two steps.

    Example:
        >>> len(kv.examples.reduction("many blocks", 2**16).build().launches)
        2
    """
    step = step_called(step, REDUCTION_STEPS)
    A = placeholder((n,), name="A")
    k = functions.reduce_axis(n, name="k")
    schedule = Schedule(compute((), lambda: functions.sum(A[k], axis=k), name="S"))
    if step == "naive":
        return schedule.split("k", [threads, None]).bind("k_0", "threadIdx.x")
    if step == "coalesced":
        return schedule.split("k", threads).bind("k_1", "threadIdx.x")
    vector = 4 if step == "vectorised" else 1
    return (
        schedule.split("k", [None, max(positive_int(per_thread, "per_thread") // vector, 1), threads, vector])
        .rfactor("k_0")
        .bind("S_rf.k_0", "blockIdx.x")
        .bind("S_rf.k_2", "threadIdx.x")
        .unroll("S_rf.k_1")
        .vectorize("S_rf.k_3")
        .split("k_0", threads)
        .bind("k_0_1", "threadIdx.x")
    )


def convolution(
    height: Length = 1000,
    width: Length = 1000,
    radius: Annotated[int, (0, 1, 2, 3, 5)] = 2,
    rows: Factor = 8,
    columns: Factor = 32,
) -> Schedule:
    """Return a schedule that applies a square filter to an image, which counts as zero outside its edges.

    A block keeps its tile of the image, with the halo around it, in shared memory.

    Args:
        height, width: The shape of the image.
        radius: How far the filter reaches from its centre.
        rows, columns: The shape of a block's tile, which has a thread for each pixel.

    Example:
        >>> kv.examples.convolution(20, 40, radius=1).build().check().status
        'ok'
    """
    side = 2 * whole_number(radius, "radius", ArgumentError, least=0) + 1
    image = placeholder((height, width), name="image")
    weights = placeholder((side, side), name="weights")
    padded = pad(image, radius, name="padded")
    r = functions.reduce_axis(side, name="r")
    s = functions.reduce_axis(side, name="s")
    out = compute(
        image.shape, lambda i, j: functions.sum(padded[i + r, j + s] * weights[r, s], axis=[r, s]), name="out"
    )
    schedule = Schedule(out, inputs=[image, weights])
    schedule = on_2d_grid(schedule.split("i", rows).split("j", columns))
    return schedule.compute_at(padded, "j_0").cache_read(weights, "shared", at="j_0").unroll("r").unroll("s")


def softmax(rows: Length = 1024, columns: Length = 1000, threads: Threads = 128) -> Schedule:
    """Return a schedule for the softmax of each row. A block finds its row's maximum, then its sum, then the row.

    Args:
        rows, columns: The shape of X.
        threads: The threads in a block.

    Example:
        >>> kv.examples.softmax(4, 100).build().check().status
        'ok'
    """
    X = placeholder((rows, columns), name="X")
    k = functions.reduce_axis(columns, name="k")
    top = compute((rows,), lambda i: functions.max(X[i, k], axis=k), name="top")
    total = compute((rows,), lambda i: functions.sum(functions.exp(X[i, k] - top[i]), axis=k), name="total")
    Y = compute(X.shape, lambda i, j: functions.exp(X[i, j] - top[i]) / total[i], name="Y")
    schedule = Schedule(Y).bind("i", "blockIdx.x").split("j", threads).bind("j_1", "threadIdx.x")
    for stage in ("top", "total"):
        schedule = schedule.compute_at(stage, "i").split(f"{stage}.k", threads).bind(f"{stage}.k_1", "threadIdx.x")
    return schedule

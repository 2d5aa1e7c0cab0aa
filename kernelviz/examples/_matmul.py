"""Matrix multiplication, from one element a thread to warp tiles."""

from __future__ import annotations

from typing import Annotated, Any

from kernelviz.api.schedule import Schedule
from kernelviz.examples._common import Factor, Length, on_2d_grid, positive_int, step_called
from kernelviz.lang import functions
from kernelviz.lang.tensor import compute, placeholder
from kernelviz.lang.value import Value

FLOAT32_STEPS = ("naive", "coalesced", "shared", "register tile", "vectorised", "warp tile", "prefetched")
TENSOR_CORE_STEPS = ("wmma", "mma", "pipelined mma")
MATMUL_STEPS = (*FLOAT32_STEPS, *TENSOR_CORE_STEPS)


def matmul(
    step: Annotated[str, MATMUL_STEPS] = "prefetched",
    m: Length = 1024,
    n: Length = 1024,
    k: Length = 1024,
    depth: Factor = 16,
) -> Schedule:
    """Return a schedule for C = A @ B.

    - naive: a warp runs down a column of C, so it reads A with a stride.
    - coalesced: a warp runs along a row.
    - shared: a block loads each tile of A and B once, and reuses it.
    - register tile: a thread keeps 8 × 8 results, so each shared load feeds eight multiplications.
    - vectorised: 128-bit loads and stores. A's tile is kept transposed, so that its column is adjacent.
    - warp tile: a warp's threads cover a compact patch, which removes the bank conflicts of their loads.
    - prefetched: two buffers of half the depth, so that the next tiles load while these are used. Waiting less, a block
      needs only half the threads, each with 16 × 8 results.

    The last steps use tensor cores. Their A, B and C are float16, sums are float32, and tiles are four times as deep.

    - wmma: a warp multiplies whole 16 × 16 fragments, for its 64 × 32 results.
    - mma: `ldmatrix` and `mma.sync`. Each lane knows which results it holds, so it stores them itself.
    - pipelined mma: `cp.async` fills one of two buffers, of half the depth, while the other is used. A warp has
      64 × 64 results.

    Args:
        step: One of the steps above.
        m, n, k: The sizes. A has shape (m, k), and B has shape (k, n).
        depth: The length of a shared tile along k.

    Example:
        >>> kv.examples.matmul("shared", 32, 32, 32).build().check().status
        'ok'
    """
    step = step_called(step, MATMUL_STEPS)
    if step in TENSOR_CORE_STEPS:
        return _on_tensor_cores(step, m, n, k, positive_int(depth, "depth"))
    A = placeholder((m, k), name="A")
    B = placeholder((k, n), name="B")
    r = functions.reduce_axis(k, name="k")
    schedule = Schedule(compute((m, n), lambda i, j: functions.sum(A[i, r] * B[r, j], axis=r), name="C"))
    if step == "naive":
        return on_2d_grid(schedule.split("i", 32).split("j", 8), x="i", y="j")
    if step == "coalesced":
        return on_2d_grid(schedule.split("i", 8).split("j", 32))
    if step == "prefetched":
        schedule = _warp_tiles(schedule.split("k", max(positive_int(depth, "depth") // 2, 1)), warps=2, patches=4)
        # A wide store of C would tie the results to certain registers, whose banks then clash in the inner loop.
        # Finishing each row of results before the next measured faster than going patch by patch.
        return _with_wide_loads(schedule.reorder("i_4", "j_2"), overlap=True)
    schedule = schedule.split("k", depth)
    if step == "shared":
        schedule = on_2d_grid(schedule.split("i", 16).split("j", 32))
        return schedule.cache_read(A, "shared", at="k_0").cache_read(B, "shared", at="k_0")
    if step == "warp tile":
        return _with_wide_loads(_warp_tiles(schedule, warps=4, patches=2)).vectorize("j_4")
    schedule = on_2d_grid(schedule.split("i", [None, 16, 8]).split("j", [None, 16, 8]))
    schedule = schedule.reorder("k_0", "k_1", "i_2", "j_2").unroll("k_1").cache_write("C", "local", at="j_1")
    if step == "vectorised":
        return _with_wide_loads(schedule).vectorize("j_2")
    schedule = schedule.cache_read(A, "shared", at="k_0").cache_read(B, "shared", at="k_0")
    return schedule.cache_read(A, "local", at="k_1").cache_read(B, "local", at="k_1")


def _on_tensor_cores(step: str, m: Length, n: Length, k: Length, depth: int) -> Schedule:
    A = placeholder((m, k), "float16", name="A")
    B = placeholder((k, n), "float16", name="B")
    r = functions.reduce_axis(k, name="k")

    def element(i: Value, j: Value) -> Value:
        return functions.sum(A[i, r].astype("float32") * B[r, j].astype("float32"), axis=r).astype("float16")

    is_pipelined = step == "pipelined mma"
    depth = max(depth * (2 if is_pipelined else 4), 16)
    schedule = (
        Schedule(compute((m, n), element, name="C"))
        .split("i", [None, 2, 64])
        .split("j", [None, 2, 64] if is_pipelined else [None, 4, 32])
        .split("k", depth)
        .reorder("i_0", "j_0", "i_1", "j_1", "k_0", "i_2", "j_2", "k_1")
        .bind("i_0", "blockIdx.y")
        .bind("j_0", "blockIdx.x")
        .bind("i_1", "threadIdx.z")
        .bind("j_1", "threadIdx.y")
        .tensorize("i_2", "wmma" if step == "wmma" else "mma")
    )
    # Sixteen more bytes in each row put the eight rows that ldmatrix reads together in different banks.
    copy: dict[str, Any] = {"scope": "shared", "at": "k_0", "pad": 8}
    if is_pipelined:
        is_aligned = all(isinstance(length, int) and length % 2 == 0 for length in (*A.shape[1:], *B.shape[1:]))
        # cp.async moves four bytes at least, so rows of an odd length go through registers.
        copy |= {"stages": 2} if is_aligned else {"prefetch": True, "double_buffer": True}
    if depth != 32:
        return schedule.cache_read(A, vector=8, **copy).cache_read(B, vector=8, **copy)
    return _rows_four_apart(schedule.cache_read(A, **copy), 2 if is_pipelined else 4).cache_read(B, vector=8, **copy)


def _rows_four_apart(schedule: Schedule, warps: int) -> Schedule:
    """Schedule the fetch of A so that the two 64-byte rows that eight lanes store together are four apart.

    With the padding, only such rows share no banks.
    """
    fetch = "A_shared.fetch"
    return (
        schedule.split(fetch, [None, 2, warps, 2, 4, 4, 8])
        .reorder(f"{fetch}_4", f"{fetch}_3")
        .fuse(f"{fetch}_4", f"{fetch}_3", f"{fetch}_5")
        .bind(f"{fetch}_1", "threadIdx.z")
        .bind(f"{fetch}_2", "threadIdx.y")
        .bind(f"{fetch}_4_fetch_3_fetch_5", "threadIdx.x")
        .unroll(f"{fetch}_0")
        .vectorize(f"{fetch}_6")
    )


def _warp_tiles(schedule: Schedule, warps: int, patches: int) -> Schedule:
    """Give a block `warps` × 2 warps of 4 × 8 lanes, and each lane `patches` × 2 patches of 4 × 4 results."""
    return (
        schedule.split("i", [None, warps, patches, 4, 4])
        .split("j", [None, 2, 2, 8, 4])
        .reorder("i_0", "j_0", "i_1", "j_1", "i_3", "j_3", "k_0", "k_1", "i_2", "j_2", "i_4", "j_4")
        .fuse("i_1", "j_1")
        .fuse("i_3", "j_3")
        .bind("i_0", "blockIdx.y")
        .bind("j_0", "blockIdx.x")
        .bind("i_1_j_1", "threadIdx.y")
        .bind("i_3_j_3", "threadIdx.x")
        .unroll("k_1")
        .cache_write("C", "local", at="i_3_j_3")
    )


def _with_wide_loads(schedule: Schedule, overlap: bool = False) -> Schedule:
    return (
        schedule.cache_read(
            "A", "shared", "k_0", vector=4, order=(1, 0), pad=4, prefetch=overlap, double_buffer=overlap
        )
        .cache_read("B", "shared", "k_0", vector=4, prefetch=overlap, double_buffer=overlap)
        .cache_read("A", "local", at="k_1", vector=4)
        .cache_read("B", "local", at="k_1", vector=4)
    )

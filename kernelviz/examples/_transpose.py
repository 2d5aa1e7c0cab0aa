"""Transpose: coalescing, then bank conflicts."""

from __future__ import annotations

from typing import Annotated

from kernelviz.api.schedule import Schedule
from kernelviz.examples._ladder import Factor, Length, knob, on_2d_grid, rung
from kernelviz.lang.tensor import compute, placeholder

TRANSPOSE_STEPS = ("naive", "shared", "padded", "large tile")


def transpose(
    step: Annotated[str, TRANSPOSE_STEPS] = "padded",
    m: Length = 4096,
    n: Length = 4096,
    tile: Factor = 32,
    rows: Factor = 8,
) -> Schedule:
    """B = A.T, for A of shape (m, n). A block of `tile` × `rows` threads moves one square tile.

    - naive: a warp writes along a row, so it reads down a column: 32 sectors a request.
    - shared: the tile is read by rows into shared memory. The column is now read there, from one bank.
    - padded: one more element in each row spreads a column over all 32 banks.
    - large tile: twice `tile` each way, so each thread has more loads in flight and each row is a longer stretch.
    """
    step, tile, rows = rung(step, TRANSPOSE_STEPS), knob(tile, "tile"), knob(rows, "rows")
    if step == "large tile":
        return transpose("padded", m, n, 2 * tile, rows)
    A = placeholder((m, n), name="A")
    B = compute((n, m), lambda i, j: A[j, i], name="B")
    schedule = on_2d_grid(Schedule(B).split("i", [None, rows, max(tile // rows, 1)]).split("j", tile)).unroll("i_2")
    return schedule if step == "naive" else schedule.cache_read(A, "shared", at="j_0", pad=int(step == "padded"))

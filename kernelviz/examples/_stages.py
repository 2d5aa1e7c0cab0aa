"""Algorithms of several stages, each in one launch."""

from __future__ import annotations

from typing import Annotated

from kernelviz.api.schedule import Schedule
from kernelviz.examples._ladder import Factor, Length, Threads, knob, on_2d_grid
from kernelviz.lang import functions
from kernelviz.lang.tensor import compute, pad, placeholder


def convolution(
    height: Length = 1000,
    width: Length = 1000,
    radius: Annotated[int, (0, 1, 2, 3, 5)] = 2,
    rows: Factor = 8,
    columns: Factor = 32,
) -> Schedule:
    """An image, with zeros round it, under a square filter. A block keeps its tile and halo in shared memory."""
    side = 2 * knob(radius, "radius", least=0) + 1
    image, weights = placeholder((height, width), name="image"), placeholder((side, side), name="weights")
    padded = pad(image, radius, name="padded")
    r, s = functions.reduce_axis(side, name="r"), functions.reduce_axis(side, name="s")
    out = compute(
        image.shape, lambda i, j: functions.sum(padded[i + r, j + s] * weights[r, s], axis=[r, s]), name="out"
    )
    schedule = Schedule(out, inputs=[image, weights])
    schedule = on_2d_grid(schedule.split("i", rows).split("j", columns))
    return schedule.compute_at(padded, "j_0").cache_read(weights, "shared", at="j_0").unroll("r").unroll("s")


def softmax(rows: Length = 1024, columns: Length = 1000, threads: Threads = 128) -> Schedule:
    """Softmax along each row. A block finds its row's maximum, then its sum, and then writes the row."""
    X, k = placeholder((rows, columns), name="X"), functions.reduce_axis(columns, name="k")
    top = compute((rows,), lambda i: functions.max(X[i, k], axis=k), name="top")
    total = compute((rows,), lambda i: functions.sum(functions.exp(X[i, k] - top[i]), axis=k), name="total")
    Y = compute(X.shape, lambda i, j: functions.exp(X[i, j] - top[i]) / total[i], name="Y")
    schedule = Schedule(Y).bind("i", "blockIdx.x").split("j", threads).bind("j_1", "threadIdx.x")
    for stage in ("top", "total"):
        schedule = schedule.compute_at(stage, "i").split(f"{stage}.k", threads).bind(f"{stage}.k_1", "threadIdx.x")
    return schedule

"""Reduce loops bound to thread axes. `simulate` raises on any finding."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernelviz as kv


def rows(count, length, combine=kv.sum, dtype="float32"):
    A, k = kv.placeholder((count, length), dtype, name="A"), kv.reduce_axis(length)
    return kv.Schedule(kv.compute(count, lambda i: combine(A[i, k], axis=k), name="out"))


def negatives(*shape, dtype="float32"):
    return np.random.default_rng(0).integers(-999, 0, shape).astype(dtype)


def assert_sums(schedule, *shape):
    kernel, a = schedule.build(), negatives(*shape)
    assert_array_equal(kernel.simulate(a).arrays["out"], a.sum(1))
    return kernel


@pytest.mark.parametrize(
    ("extent", "axis"),
    [
        *((n, "x") for n in (1, 2, 11, 31, 32, 33, 64, 65, 100, 1000, 1024)),
        (11, "y"),
        (100, "y"),
        (1024, "y"),
        (33, "z"),
        (64, "z"),
    ],
)
def test_any_extent_on_any_axis(extent, axis):
    source = assert_sums(rows(3, extent).bind("i", "blockIdx.x").bind("k", f"threadIdx.{axis}"), 3, extent).source
    assert ("__shfl_down_sync" in source) == (extent > 1)
    assert source.count("__syncthreads()") == source.count("__shared__") == (extent > 32)


@pytest.mark.parametrize("extent", [11, 100])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "int64"])
def test_maxima_of_negative_numbers(extent, dtype):
    a = negatives(3, extent, dtype=dtype)
    kernel = rows(3, extent, kv.max, dtype).bind("i", "blockIdx.x").bind("k", "threadIdx.x").build()
    assert_array_equal(kernel.simulate(a).arrays["out"], a.max(1), strict=True)


@pytest.mark.parametrize("axes", ["xy", "yx"])
@pytest.mark.parametrize(
    ("lanes", "per_block"), [(8, 4), (11, 3), (11, 7), (32, 2), (3, 33), (48, 5), (96, 3), (100, 10), (16, 64)]
)
def test_beside_a_spatial_axis_with_ragged_sizes(lanes, per_block, axes):
    shape = 2 * per_block - 1, 2 * lanes + 1
    schedule = rows(*shape).split("i", per_block).split("k", lanes).bind("i_0", "blockIdx.x")
    assert_sums(schedule.bind("k_1", f"threadIdx.{axes[0]}").bind("i_1", f"threadIdx.{axes[1]}"), *shape)


@pytest.mark.parametrize("block", [(3, 5, 7), (8, 4, 4), (33, 2, 3), (2, 32, 5)])
@pytest.mark.parametrize("reduced", ["x", "y", "z", "xy", "xz", "yz", "xyz"])
def test_several_axes_at_once(block, reduced):
    extents = dict(zip("xyz", block, strict=True))
    axes = {name: kv.reduce_axis(extents[name], name=name) for name in reduced}
    kept = [name for name in "xyz" if name not in reduced]
    A, a = kv.placeholder((2, *block), name="A"), negatives(2, *block)

    def total(row, *indices):
        point = {**axes, **dict(zip(kept, indices, strict=True))}
        return kv.sum(A[row, point["x"], point["y"], point["z"]], axis=list(axes.values()))

    schedule = kv.Schedule(kv.compute((2, *(extents[name] for name in kept)), total, name="out"))
    for loop, name in zip(schedule.loops[1:], [*kept, *reduced], strict=True):
        schedule = schedule.bind(loop, f"threadIdx.{name}")
    assert_array_equal(schedule.build().simulate(a).arrays["out"], a.sum(tuple("_xyz".index(x) for x in reduced)))


@pytest.mark.parametrize("order", list(itertools.permutations(["i_0", "i_1", "k_0"])))
def test_serial_loops_outside_and_inside(order):
    assert_sums(rows(5, 250).split("i", 2).split("k", 100).bind("k_1", "threadIdx.x").reorder(*order), 5, 250)


def test_successive_rows_need_a_second_barrier():
    assert assert_sums(rows(4, 128).bind("k", "threadIdx.x"), 4, 128).source.count("__syncthreads()") == 2


def test_successive_rows_race_without_the_second_barrier(monkeypatch):
    from kernelviz.lower import barriers

    monkeypatch.setattr(barriers._BarrierPlacer, "_until_barrier", lambda *_: barriers._SharedAccesses())
    kernel = rows(4, 128).bind("k", "threadIdx.x").build()
    assert {finding.kind for finding in kernel.simulate(strict=False).findings} == {"race"}


def test_groups_within_a_warp_need_no_barrier_and_name_their_callers():
    kernel = assert_sums(rows(4, 8).bind("k", "threadIdx.x").bind("i", "threadIdx.y"), 4, 8)
    shuffles = kernel.simulate().shuffles
    assert "__syncthreads" not in kernel.source
    assert len(shuffles) == 3 * 32
    assert ((shuffles["mask"].to_numpy() >> shuffles.lane.to_numpy()) & 1).all()
    assert (shuffles.source_lane // 8 == shuffles.lane // 8).all()


def test_more_threads_than_terms():
    assert_sums(rows(2, 5).split("k", 96).bind("k_1", "threadIdx.x"), 2, 5)


def test_float16_accumulates_in_float32_across_threads():
    a = np.float16([[2048] + [0.25] * 64])
    assert rows(1, 65, dtype="float16").bind("k", "threadIdx.x").build().simulate(a).arrays["out"][0] == 2064

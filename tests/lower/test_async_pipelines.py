"""`cache_read(stages=)`: the CUDA that it prints, and what it refuses."""

import re

import numpy as np
import pytest
from pipelines import pipelined, tiled_matmul

import kernelviz as kv
from kernelviz.analysis.source_map import lines_of_loop


def outline(schedule):
    """Return the kernel's copies, commits, waits, barriers and pipelined loops, as words."""
    body = schedule.build().source.partition("__global__")[2]
    words = re.findall(
        r"for \(\w+ (?:\w+ )?([ik]_0\w*)|CP_ASYNC\w*\(c., \d+, &(.)|CP_ASYNC_(\w+\(\d*\))|__(sync)", body
    )
    return " ".join("".join(word).lower().removesuffix("()") for word in words)


@pytest.mark.parametrize(
    ("stages", "k", "expected"),
    [
        ((2, 2), 40, "a b commit k_0 wait(0) sync a b commit"),
        ((4, 4), 40, "k_0_ahead a b commit k_0 wait(2) sync a b commit"),
        ((4, 3), 40, "k_0_ahead b a commit k_0 wait(1) sync b a commit"),
        ((3, 1), 40, "k_0_ahead a commit k_0 wait(1) sync a commit sync"),
        ((4, 4), 16, "a b commit k_0 wait(0) sync a b commit"),
        ((4, 4), 8, "sync"),
    ],
)
def test_an_iteration_has_one_wait_one_barrier_and_one_group(stages, k, expected):
    assert outline(pipelined(tiled_matmul(k=k), *stages)) == expected


def test_a_double_buffered_neighbour_shares_the_barrier():
    schedule = tiled_matmul().cache_read("A", "shared", "k_0", stages=2)
    schedule = schedule.cache_read("B", "shared", "k_0", prefetch=True, double_buffer=True)
    assert outline(schedule) == "a commit k_0 wait(0) sync a commit"
    schedule.build().check()


@pytest.mark.parametrize(("k", "after"), [(40, " sync"), (48, "")])
def test_starting_again_needs_a_barrier_unless_the_last_iteration_reads_the_last_stage(k, after):
    schedule = pipelined(tiled_matmul(k=k, rows_are_blocks=False))
    assert outline(schedule) == "i_0 k_0_ahead a b commit k_0 wait(1) sync a b commit" + after
    schedule.build().check()


def test_threads_that_read_only_their_own_copies_need_no_barrier():
    A, k = kv.placeholder((9, 64), name="A"), kv.reduce_axis(9, name="k_0")
    schedule = kv.Schedule(kv.compute(64, lambda i: kv.sum(A[k, i], axis=k))).bind("i", "threadIdx.x")
    schedule = schedule.cache_read(A, "shared", "k_0", stages=3)
    assert outline(schedule) == "k_0_ahead a commit k_0 wait(1) a commit"
    schedule.build().check()


@pytest.mark.parametrize(
    ("dtype", "k", "options", "copies", "comment"),
    [
        ("float32", 40, {}, {"ca, 4"}, ""),
        ("float64", 40, {}, {"ca, 8"}, ""),
        ("float16", 40, {"vector": 8, "pad": 8}, {"cg, 16"}, ""),
        ("float16", 40, {"vector": 8, "pad": 4}, {"ca, 8"}, "A_shared is written 4 elements at a time"),
        ("float32", 42, {"vector": 4}, {"ca, 8", "ca, 4"}, "not provably aligned to 16 bytes"),
        ("float32", 40, {"vector": 4, "order": (1, 0)}, {"ca, 4"}, "its elements are not adjacent"),
        ("float16", 41, {"vector": 8}, set(), "this goes through a register"),
    ],
)
def test_a_copy_is_as_wide_as_both_its_ends_allow(dtype, k, options, copies, comment):
    kernel = tiled_matmul(k=k, dtype=dtype).cache_read("A", "shared", "k_0", stages=3, **options).build()
    assert set(re.findall(r"CP_ASYNC\w*\((c., \d+)", kernel.source)) == copies and comment in kernel.source
    kernel.check()


def test_only_an_edge_is_predicated():
    whole, ragged = (pipelined(tiled_matmul(m), vector=4).build().source for m in (16, 13))
    assert "OR_ZERO" not in whole
    assert "&A[A_row * 40 + A_column], A_row < 13, A);" in ragged


@pytest.mark.parametrize(
    ("dtype", "scope", "options", "words"),
    [
        ("float32", "shared", {"stages": 0}, "stages .*0"),
        ("float32", "shared", {"stages": 2.5}, "stages .*2.5"),
        ("float32", "shared", {"stages": 17}, "from 1 to 16, not 17"),
        ("float32", "local", {"stages": 2}, "writes only shared memory"),
        ("float32", "shared", {"stages": 2, "prefetch": True}, "already fetches ahead"),
        ("float16", "shared", {"stages": 2}, r"\(float16\) has 2. Fetch 2 to 8 at a time: pass vector=8"),
        ("int8", "shared", {"stages": 2, "vector": 2}, "Fetch 4 to 16"),
        ("float16", "shared", {"stages": 2, "vector": 8, "order": (1, 0)}, "Leave out order="),
    ],
)
def test_refusals(dtype, scope, options, words):
    with pytest.raises(kv.ScheduleError, match=words):
        tiled_matmul(dtype=dtype).cache_read("A", scope, "k_0", **options).build()


def test_the_source_must_be_plain_global_memory():
    with pytest.raises(kv.ScheduleError, match=r"A_shared, which is not in global memory.*Leave out stages="):
        tiled_matmul().cache_read("A", "shared", "j_1").cache_read("A", "shared", "k_0", stages=2).build()
    A, k = kv.placeholder(64, name="A"), kv.reduce_axis(64, name="k")
    twice = kv.compute(64, lambda i: 2 * A[i], name="twice")
    schedule = kv.Schedule(kv.compute(1, lambda i: kv.sum(twice[k], axis=k))).split("k", 8)
    schedule = schedule.cache_read(twice, "shared", "k_0", stages=2)
    schedule.build().check()
    with pytest.raises(kv.ScheduleError, match="filled from a formula"):
        schedule.inline(twice).build()


@pytest.mark.nvrtc
def test_it_needs_sm_80(tmp_path):
    schedule = pipelined(tiled_matmul(13), vector=4)
    for device in ("sm_80", "sm_90", "sm_120"):
        assert schedule.build(device).resources(device).shared_bytes >= 2 * 3 * 64 * 4
    schedule.build().save(tmp_path / "kernel.cu")
    loaded = kv.load(tmp_path / "kernel.cu")
    assert loaded.simulate().findings == []
    for on_t4 in (schedule.build, schedule.build().resources, loaded.resources):
        with pytest.raises(kv.LaunchError, match=r"cp\.async, which needs compute capability 8\.0, but T4 has 7\.5"):
            on_t4("T4")


def test_to_python_keeps_the_stages():
    schedule, names = pipelined(tiled_matmul(), np.int64(3), 1), {}
    exec(schedule.to_python(), names)
    assert schedule.to_python().count("stages=") == 1
    assert names["schedule"].build().source == schedule.build().source


@pytest.mark.parametrize("stages", [2, 3])
def test_a_fetch_loop_has_the_lines_of_its_copies(stages):
    schedule = pipelined(tiled_matmul(), stages, stages)
    kernel = schedule.build()
    numbers = lines_of_loop(schedule.plan, kernel.call, "A_shared.fetch")
    lines = [kernel.source.split("\n")[line - 1] for line in numbers]
    assert sum("CP_ASYNC(" in line for line in lines) == sum("A_row =" in line for line in lines) == 2
    assert not any("B_" in line for line in lines)


def test_a_type_with_no_zero_is_not_filled_with_zero_bits():
    A, k = kv.placeholder((8, 80), "float8_e8m0fnu", name="A"), kv.reduce_axis(80, name="k")
    schedule = kv.Schedule(kv.compute(8, lambda i: kv.max(A[i, k].astype("float32"), axis=k))).split("k", 32)
    kernel = schedule.bind("i", "threadIdx.x").cache_read(A, "shared", "k_0", stages=2, vector=16).build()
    assert "OR_ZERO" not in kernel.source and "which are not 0 in this type" in kernel.source
    kernel.check()

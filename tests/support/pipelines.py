"""Schedules with `cp.async` pipelines: a tiled matmul, and Hypothesis strategies."""

import contextlib

import strategies
from hypothesis import strategies as st

import kernelviz as kv


def tiled_matmul(m=16, n=8, k=40, dtype="float32", tile=8, depth=8, rows_are_blocks=True):
    """With no copies yet. Unless `rows_are_blocks`, `i_0` is a serial loop round `k_0`."""
    A, B = kv.placeholder((m, k), dtype, name="A"), kv.placeholder((k, n), dtype, name="B")
    r = kv.reduce_axis(k, name="k")
    out = kv.compute((m, n), lambda i, j: kv.sum(A[i, r] * B[r, j], axis=r), name="out")
    schedule = kv.Schedule(out).split("i", tile).split("j", tile).split("k", depth).reorder("j_0", "i_0", "i_1", "j_1")
    schedule = schedule.bind("j_0", "blockIdx.x").bind("i_1", "threadIdx.y").bind("j_1", "threadIdx.x")
    return schedule.bind("i_0", "blockIdx.y") if rows_are_blocks else schedule


def pipelined(schedule, a=3, b=3, **options):
    return schedule.cache_read("A", "shared", "k_0", stages=a, **options).cache_read(
        "B", "shared", "k_0", stages=b, **options
    )


_OTHER_COPIES = [{}, {"prefetch": True}, {"double_buffer": True}, {"prefetch": True, "double_buffer": True}]


@st.composite
def matmuls(draw):
    """Ragged tiles of any width of element, beside any other kind of copy, and perhaps inside another loop."""
    dtype = draw(st.sampled_from(["float32", "float16", "float64", "int8"]))
    m, n, k = (draw(st.sampled_from(sizes)) for sizes in ([9, 4, 12], [8, 6, 16, 7], [40, 24, 12, 36, 21, 64]))
    tile, depth = draw(st.sampled_from([4, 8])), draw(st.sampled_from([8, 4, 16]))
    schedule = tiled_matmul(m, n, k, dtype, tile, depth, draw(st.booleans()))
    vectors = {"float16": [8, 2, 4], "int8": [4, 8, 16]}.get(dtype, [4, 1, 2, 8])
    first, second = draw(st.permutations("AB"))
    with_stages = st.builds(dict, stages=st.integers(2, 5))
    copies = [(first, draw(with_stages)), (second, draw(with_stages | st.sampled_from(_OTHER_COPIES)))]
    for name, options in draw(st.permutations(copies)):
        layout = {"pad": draw(st.sampled_from([0, 4, 8, 1, 2])), "vector": draw(st.sampled_from(vectors))}
        if 1 in vectors:
            layout["order"] = draw(st.sampled_from([None, None, (1, 0)]))
        at = draw(st.sampled_from(["k_0", "k_0", "k_0", "k_1", "i_0"]))
        lanes = layout.pop("vector") if draw(st.sampled_from([False, False, True])) else None
        schedule = schedule.cache_read(name, "shared", at, **layout, **options)
        if lanes:
            fetch = f"{name}_shared.fetch"
            schedule = schedule.split(fetch, [None, tile, lanes])
            schedule = schedule.bind(f"{fetch}_1", "threadIdx.x").vectorize(f"{fetch}_2")
        if at == "k_0" and draw(st.booleans()):
            schedule = schedule.cache_read(name, "local", draw(st.sampled_from(["k_0", "k_1"])))
    return schedule


@st.composite
def any_schedules(draw):
    """A random `Case`, and its schedule with a pipeline for each input, at any loop that takes one."""
    case = draw(strategies.schedules())
    try:
        schedule = case.schedule()
    except kv.ScheduleError:
        return case, None
    for tensor in case.inputs:
        at = draw(st.sampled_from([loop for loop in schedule.loops if "fetch" not in loop]))
        options = {"stages": draw(st.integers(2, 4)), "vector": draw(st.sampled_from([1, 2, 4]))}
        with contextlib.suppress(kv.ScheduleError):
            schedule = schedule.cache_read(tensor, "shared", at, **options)
    return case, schedule

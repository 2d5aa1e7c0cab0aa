"""Statements record the loop that they come from, so each loop of a schedule has its true lines of CUDA."""

import kernelviz as kv
from kernelviz.analysis.source_map import lines_of_loop


def lines(schedule, loop):
    kernel = schedule.build()
    source = kernel.source.split("\n")
    return [source[number - 1].strip() for number in lines_of_loop(schedule.plan, kernel.call, loop)]


def row_sums(A, name):
    k = kv.reduce_axis(A.shape[1], name="k")
    return kv.compute(A.shape[0], lambda i: kv.sum(A[i, k], axis=k), name=name)


def test_two_loops_whose_variables_have_one_name_keep_their_own_lines():
    A, k = kv.placeholder((4, 8), name="A"), kv.reduce_axis(8, name="k")
    S = kv.compute(4, lambda i: kv.sum(A[i, k], axis=k), name="S")
    Y = kv.compute((4, 3), lambda i, S_k: S[i] + S_k, name="Y")
    schedule = kv.Schedule(Y).compute_at("S", "i")
    assert [line for line in lines(schedule, "S.k") if "for" in line] == ["for (int S_k = 0; S_k < 8; ++S_k) {"]
    assert [line for line in lines(schedule, "S_k") if "for" in line] == ["for (int S_k = 0; S_k < 3; ++S_k) {"]


def test_two_vectorized_loops_over_one_tensor_keep_their_own_loads():
    A = kv.placeholder((4, 4), name="A")
    S, T = row_sums(A, "S"), row_sums(A, "T")
    schedule = kv.Schedule(kv.compute(4, lambda i: S[i] * T[i], name="Y")).compute_at("S", "i").compute_at("T", "i")
    schedule = schedule.vectorize("S.k").vectorize("T.k")
    for stage in "ST":
        load, *additions = lines(schedule, f"{stage}.k")
        assert "float4" in load and f"{stage}_i" in load
        assert [line.split()[:2] for line in additions] == [[stage, "+="]] * 4


def test_loops_that_lowering_fuses_and_spreads_over_threads_have_lines():
    schedule = kv.examples.convolution()
    for loop in ("padded.i", "padded.j"):
        assert lines(schedule, loop)[0].startswith("for (int padded_i_j_0 ")


def test_a_prefetched_copy_has_its_loads_from_global_memory():
    A = kv.placeholder((32, 64), name="A")
    schedule = kv.Schedule(row_sums(A, "S")).bind("i", "threadIdx.x").split("k", 8)
    found = lines(schedule.cache_read("A", "shared", at="k_0", prefetch=True), "A_shared.fetch")
    assert sum(line.startswith("A_next[") for line in found) == 2  # before the loop, and in each iteration
    assert sum(line.startswith("A_shared[") for line in found) == 1
    assert not any("acc" in line for line in found)

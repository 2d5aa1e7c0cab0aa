import dataclasses

import numpy as np
import pytest
from kernels_under_test import assert_gives, per_request, whole_numbers

import kernelviz as kv
from kernelviz.ir.expr import op
from kernelviz.ir.stmt import VectorLoad, map_statements
from kernelviz.lower import passes
from kernelviz.lower.vectorize import vectorize


def doubled_rows(rows, columns, lanes=4, dtype="float32", shift=0):
    A = kv.placeholder((rows, columns + shift), dtype, name="A")
    B = kv.compute((rows, columns), lambda i, j: A[i, j + shift] + A[i, j + shift], name="B")
    return kv.Schedule(B).split("j", lanes).bind("i", "blockIdx.x").bind("j_0", "threadIdx.x").vectorize("j_1")


@pytest.mark.parametrize("n", [1, 3, 4, 1000, 1001, 1027])
def test_a_ragged_end_falls_back_to_single_elements(n):
    kernel, a, b = kv.examples.vector_add(n, vector=4).build(), whole_numbers(n), whole_numbers(n, seed=1)
    assert_gives(kernel, a + b, a, b)
    if n > 4:
        assert "float4" in kernel.source and ("else" in kernel.source) == bool(n % 4)


def test_one_request_moves_sixteen_sectors():
    assert per_request(doubled_rows(2, 128).build().simulate().counters, "A", "load", "sectors") == 16


@pytest.mark.parametrize(
    ("columns", "shift", "vector", "why"),
    [
        (10, 0, "float2", "A is read 2 elements at a time: its address is not provably aligned to 16 bytes."),
        (11, 0, "", "A is read one element at a time: its address is not provably aligned to 16 bytes."),
        (12, 1, "float4", "A is read one element at a time"),
    ],
)
def test_an_access_is_wide_only_where_its_alignment_is_proven(columns, shift, vector, why):
    kernel, a = doubled_rows(5, columns, shift=shift).build(), whole_numbers(5, columns + shift)
    assert f"// {why}" in kernel.source
    assert {kind for kind in ("float2", "float4") if kind in kernel.source} == {vector} - {""}
    assert_gives(kernel, 2 * a[:, shift:], a)


@pytest.mark.parametrize(
    ("dtype", "lanes", "kind"),
    [
        ("float16", 8, "Vector<__half, 8>"),
        ("bfloat16", 2, "Vector<__nv_bfloat16, 2>"),
        ("int8", 16, "Vector<signed char, 16>"),
        ("uint16", 4, "ushort4"),
        ("float64", 4, "double2"),
        ("int64", 2, "longlong2"),
    ],
)
def test_every_type_has_vectors_of_up_to_sixteen_bytes(dtype, lanes, kind):
    kernel, a = doubled_rows(3, 32, lanes, dtype).build(), np.abs(whole_numbers(3, 32)).astype(dtype)
    assert f"*(const {kind}*)" in kernel.source
    assert_gives(kernel, 2 * a.astype(np.float64), a)


def test_a_guarded_read_stays_inside_its_tensor():
    A = kv.placeholder(16, name="A")
    B = kv.compute(24, lambda i: kv.where((i >= 4) & (i < 20), A[i - 4], -1), name="B")
    kernel, a = kv.Schedule(B).split("i", 4).bind("i_0", "threadIdx.x").vectorize("i_1").build(), whole_numbers(16)
    assert "*(const float4*)&A" in kernel.source
    assert_gives(kernel, np.pad(a, 4, constant_values=-1), a)


def test_a_loop_that_is_not_innermost_says_so():
    A = kv.placeholder((4, 5), name="A")
    kernel = kv.Schedule(kv.compute((4, 5), lambda i, j: A[i, j], name="B")).vectorize("i").build()
    assert "// This loop is not vectorized: it holds other loops" in kernel.source
    assert_gives(kernel, whole_numbers(4, 5), whole_numbers(4, 5))


def test_a_long_loop_is_refused():
    A = kv.placeholder(1000, name="A")
    with pytest.raises(kv.ScheduleError, match=r"at most 64.*split\('i', 4\)"):
        kv.Schedule(kv.compute(1000, lambda i: A[i], name="B")).vectorize("i")


def test_the_ir_engine_finds_a_misaligned_vector(monkeypatch):
    def one_further(stmt):
        return dataclasses.replace(stmt, index=op("+", stmt.index, 1)) if isinstance(stmt, VectorLoad) else stmt

    def broken(function):
        return dataclasses.replace(function, body=map_statements(vectorize(function).body, one_further))

    monkeypatch.setattr(passes, "PASSES", [broken if step is vectorize else step for step in passes.PASSES])
    kernel = doubled_rows(2, 8).build()
    (finding,) = kernel.simulate(strict=False).findings
    assert (finding.kind, finding.buffer, finding.element, finding.threads) == ("misaligned", "A", 1, ((0, 0),))
    assert "float4" in kernel.source.splitlines()[finding.line - 1]


def test_a_vector_that_never_fits_leaves_no_dead_branch():
    A, a = kv.placeholder(4, name="A"), whole_numbers(4)
    schedule = kv.Schedule(kv.compute((4, 3), lambda i, j: A[i], name="B")).bind("j", "threadIdx.x")
    kernel = schedule.cache_read(A, "shared", at="i", vector=2).build()
    assert "false" not in kernel.source and "float2" not in kernel.source
    assert_gives(kernel, np.repeat(a[:, None], 3, 1), a)


def test_a_wide_shared_load_divides_nothing_at_run_time():
    source = kv.examples.matmul("vectorised").build().source
    assert "((const float4*)A_shared)[k_1 * 33 + threadIdx.y * 2 + A_fetch_0]" in source

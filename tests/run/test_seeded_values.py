"""Seeded values cause no findings: indices are drawn in range, or else the user is asked for their array."""

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.ir.expr import Interval
from kernelviz.program.seeded_inputs import seeded_indices, seeded_input

HELPERS = """
__device__ long long row_start(int id, int width) { return (long long)id * width; }
struct Job { int id; };
"""


def cuda(body, ids="int32[32]", table="float32[12, 4]", out="float32[32, 4]"):
    c_type = {"int32": "int", "int64": "long long", "uint8": "unsigned char", "int16": "short", "float32": "float"}
    return kv.from_cuda(
        f"""// GLOBALS: ids:{ids}, X:{table} -> Y:{out}
        {HELPERS}
        __global__ void f(const {c_type[ids.partition("[")[0]]}* ids, const float* X, float* Y) {{
          int t = threadIdx.x, width = 4;
          {body}
        }}""",
        grid=1,
        block=32,
    )


@pytest.mark.nvrtc
@pytest.mark.parametrize("ids", ["int32[32]", "int64[32]", "uint8[32]", "int16[32]"])
@pytest.mark.parametrize(
    ("body", "low", "high"),
    [
        ("Y[t] = X[ids[t]];", 0, 3),
        ("for (int j = 0; j < width; j++) Y[t * width + j] = X[ids[t] * width + j];", 0, 11),
        ("const float* row = X + (size_t)ids[t] * 4; for (int j = 0; j < 4; j++) Y[4 * t + j] = *row++;", 0, 11),
        ("Y[t] = X[row_start(ids[t], width) + 3];", 0, 11),
        ("((float4*)Y)[t] = ((const float4*)X)[ids[t] * (width / 4)];", 0, 11),
        ("Job job = {(int)ids[t]}; int own[1] = {job.id}; Y[t] = X[4 * own[0]];", 0, 11),
        ("__shared__ int s[32]; s[t] = ids[t]; __syncthreads(); Y[t] = X[4 * s[31 - t]];", 0, 11),
        ("Y[t] = X[4 * __shfl_sync(~0u, (int)ids[t], 0)];", 0, 11),
        ("Y[t] = X[4 * (ids[t] - 1)];", 1, 12),
        ("atomicAdd(&Y[4 * ids[t]], X[4 * ids[t]]);", 0, 11),
        ("__shared__ int bins[8]; if (t < 8) bins[t] = 0; __syncthreads(); atomicAdd(&bins[ids[t]], 1);", 0, 7),
        ("Y[4 * ids[t]] = t;", 0, 31),
        ("float own[3][5] = {}; Y[t] = own[1][ids[t]];", 0, 4),
        ("struct { float a[6], b[9]; } own = {}; Y[t] = own.a[ids[t]];", 0, 5),
    ],
)
def test_direct_indices_in_cuda_are_in_range(body, low, high, ids):
    values = cuda(body, ids).simulate().arrays["ids"]
    assert low <= values.min() <= low + 1
    assert high - 1 <= values.max() <= high


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    ("body", "ids"),
    [
        ("for (int k = ids[t]; k < ids[t + 1]; k++) Y[t] += X[k];", "int32[33]"),
        ("for (int k = 0; k < ids[t]; k++) Y[t] += X[k];", "int32[32]"),
        ("int k = 0; while (k != abs(ids[t])) k++; Y[t] = X[k];", "int32[32]"),
        ("Y[t] = X[ids[t] / 2];", "int32[32]"),
        ("Y[t] = ids[t] < 48 ? X[ids[t]] : X[ids[t] - 48];", "int32[32]"),
        ("Y[t] = X[ids[t] * ids[31 - t]];", "int32[32]"),
        ("Y[t] = X[(int)(ids[t] * 48)];", "float32[32]"),
        ("Y[t] = 1 / (ids[t] % 2);", "int32[32]"),
        ("Y[ids[t] & 31] = t;", "int32[32]"),
    ],
)
def test_other_uses_in_cuda_ask_for_the_array(body, ids):
    with pytest.raises(kv.ArgumentError, match=r"needs real values for ids: (an address|a divisor) on line 8"):
        cuda(body, ids).simulate(strict=False)


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    ("body", "kind", "buffer"),
    [
        ("Y[t + 100] = X[ids[t]];", "out-of-bounds", "Y"),
        ("Y[t + 100] = X[ids[t] / 2];", "out-of-bounds", "Y"),
        ("Y[t] = X[ids[t]] + X[t + 40];", "out-of-bounds", "X"),
        ("if (ids[t] < 0) return;\nfor (int j = 0; j < 5; j++) Y[t] += X[45 + j];", "out-of-bounds", "X"),
        ("if (X[t] > 0) Y[0] = t;", "race", "Y"),
        ("Y[ids[t]] += 1;", "race", "Y"),
        ("__shared__ float s[32];\ns[t] = t;\nY[t] = s[ids[t]];", "race", "s"),
        ("Y[t] = ids[t] / (t - 3);", "division-by-zero", None),
        ("for (int k = 0; k < 4; k *= 2)\nif (ids[t] > 0) Y[t] += 1;", "step-limit", None),
        ("assert(t < 5);\nif (ids[t] > 0) Y[t] = 1;", "assert", None),
    ],
)
def test_a_fault_of_the_cuda_is_still_reported(body, kind, buffer):
    assert [(f.kind, f.buffer) for f in cuda(body).simulate(strict=False).findings] == [(kind, buffer)]


@pytest.mark.nvrtc
def test_a_bad_index_that_the_caller_gave_is_reported():
    (finding,) = cuda("Y[t] = X[ids[t] / 2];").simulate(ids=np.full(32, 96, "int32"), strict=False).findings
    assert finding.kind == "out-of-bounds"


@kv.device_function
def element(table, row, column):
    return table[row, column]


def test_an_embedding_script_of_any_size():
    @kv.script(reference=lambda X, ids: X[ids])
    def embed(X: kv.array((kv.size("rows"), 3)), ids: kv.array(64, "int64"), Y: kv.array((64, 3))):
        for t in kv.thread_binding(64, "threadIdx.x"):
            row = ids[t].astype("int32")
            for j in range(3):
                Y[t, j] = element(X, row, j)

    assert embed.with_args(rows=5).check().status == "ok"
    assert set(embed.simulate(X=np.ones((7, 3), "float32")).arrays["ids"]) == set(range(7))


def test_an_index_on_an_inner_axis():
    @kv.script(reference=lambda X, labels: X[np.arange(32), labels])
    def pick(X: kv.array((32, 5)), labels: kv.array(32, "uint8"), Y: kv.array(32)):
        for t in kv.thread_binding(32, "threadIdx.x"):
            Y[t] = X[t, labels[t]]

    assert pick.check().status == "ok"


def scatter():
    @kv.script(reference=lambda X, ids: np.take_along_axis(X, np.argsort(ids), 1))
    def scatter(X: kv.array((3, 20)), ids: kv.array((3, 20), "int32"), Y: kv.array((3, 20))):
        for row in kv.thread_binding(3, "blockIdx.x"):
            for t in kv.thread_binding(20, "threadIdx.x"):
                Y[row, ids[row, t]] = X[row, t]

    return scatter


def test_a_scatter_gets_indices_that_differ():
    assert scatter().check().status == "ok"


@pytest.mark.nvrtc
def test_a_saved_script_gets_the_same_indices(tmp_path):
    scatter().save(tmp_path / "k.cu")
    assert (kv.load(tmp_path / "k.cu").simulate().arrays["ids"] == scatter().simulate().arrays["ids"]).all()


@pytest.mark.parametrize("count", [2, 3, 31, 32, 1000])
def test_distinct_indices_are_a_permutation_however_they_are_read(count):
    source = seeded_input("ids", np.dtype("int32"), (count,), None)
    distinct = seeded_indices(source, Interval(1, count), are_distinct=True)
    assert sorted(distinct.whole()) == list(range(1, count + 1))
    assert distinct._generate(np.array([count - 1])) == distinct.whole()[-1]


@pytest.mark.parametrize("is_atomic", [True, False])
def test_a_histogram_script(is_atomic):
    @kv.script(reference=lambda data: np.bincount(data, minlength=10))
    def count(data: kv.array(64, "int32"), bins: kv.array(10, "int32")):
        for t in kv.thread_binding(64, "threadIdx.x"):
            if is_atomic:
                kv.atomic_add(bins[data[t]], 1)
            else:
                bins[data[t]] += 1

    if is_atomic:
        assert count.check().status == "ok"
    else:
        assert [finding.kind for finding in count.simulate(strict=False).findings] == ["race"]


def test_row_pointers_are_asked_for_and_then_columns_are_seeded():
    @kv.script
    def spmv(starts: kv.array(5, "int32"), columns: kv.array(8, "int32"), X: kv.array(6), Y: kv.array(4)):
        for row in kv.thread_binding(4, "threadIdx.x"):
            total = 0.0
            for k in range(starts[row], starts[row + 1]):
                total += X[columns[k]]
            Y[row] = total

    with pytest.raises(kv.ArgumentError, match="needs real values for starts:"):
        spmv.simulate()
    assert not spmv.simulate(np.int32([0, 2, 2, 5, 8])).findings


def test_an_index_past_the_row_is_reported_beside_a_seeded_one():
    @kv.script
    def embed(X: kv.array((50, 4)), ids: kv.array(8, "int32"), Y: kv.array((8, 4))):
        for t in kv.thread_binding(8, "threadIdx.x"):
            for j in range(4):
                Y[t, j] = X[ids[t], j + 1]

    (finding,) = embed.simulate(strict=False).findings
    assert "index 4 on axis 1 of X" in finding.message


def test_a_computed_divisor_in_a_schedule_asks_for_its_arrays():
    A, B = (kv.placeholder(2000, "int32", name=name) for name in "AB")
    schedule = kv.Schedule(kv.compute(2000, lambda i: 7 // (A[i] - B[i]), name="C")).bind("i", "blockIdx.x")
    with pytest.raises(kv.ArgumentError, match="needs real values for A, B: a divisor"):
        schedule.build().simulate()


@pytest.mark.nvrtc
@pytest.mark.parametrize("body", ["assert(ids[t] >= 0);", "if (ids[t] < 0) __trap();"])
def test_an_assert_that_seeded_values_fail_asks_for_the_array(body):
    with pytest.raises(kv.ArgumentError, match="needs real values for ids: a condition on line 8"):
        cuda(body).simulate(strict=False)


@pytest.mark.parametrize("engine", ["ir", pytest.param("ptx", marks=pytest.mark.nvrtc)])
def test_a_script_that_follows_seeded_parents_for_ever_names_them(engine):
    @kv.script
    def find_roots(parents: kv.array(32, "int32"), roots: kv.array(32, "int32")):
        for t in kv.thread_binding(32, "threadIdx.x"):
            node = t
            while parents[node] != node:
                node = parents[node]
            roots[t] = node

    with pytest.raises(kv.KernelFault, match="depends on the seeded values of parents"):
        find_roots.simulate(engine=engine)
    assert not find_roots.simulate(np.arange(32, dtype="int32") // 2, engine=engine).arrays["roots"].any()

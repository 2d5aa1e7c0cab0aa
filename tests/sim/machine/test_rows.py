"""An index outside its axis is a finding where the shape is known. A pointer is checked against the whole array."""

import numpy as np
import pytest

import kernelviz as kv

ENGINES = ["ir", pytest.param("ptx", marks=pytest.mark.nvrtc)]

DECLARATIONS = """
#define AT(row, column) s[row][column]
#define FOUR(element) (reinterpret_cast<int4*>(&(element))[0])
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
struct Record { int values[4]; int grid[2][3]; int after; __device__ int at(int i) { return values[i]; } };
struct Open { int count; int data[1]; };
struct Table { __device__ int operator[](float2 key) const { return key.x; } };
__constant__ int table[3][5];
__device__ Record records[2];
constexpr int SIZES[2][2] = {{1, 2}, {3, 4}};
__device__ int pick(int a[][8], int i, int j) { return a[i][j]; }
template <int N> __device__ int last(int (&row)[N], int i) { return row[i]; }
__device__ void clear(int& element) { element = 0; }
"""


def findings_in(body, device=None):
    source = f"""{DECLARATIONS}__global__ void f(int* y) {{
      __shared__ __align__(16) int s[4][8];
      int t = threadIdx.x, own[2][3] = {{}};
      for (int n = t; n < 32; n += 8) s[n / 8][n % 8] = n;
      __syncthreads();
      {body}
    }}"""
    return kv.from_cuda(source, grid=1, block=8, device=device).simulate(np.zeros(64, "int32"), strict=False).findings


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    ("body", "buffer", "message"),
    [
        ("y[t] = s[0][t + 1];", "s", "Thread 7 of block 0 uses index 8 on axis 1 of s, whose extent is 8."),
        ("y[t] = s[3][t + 1];", "s", "index 8 on axis 1"),
        ("y[t] = s[1][t - 1];", "s", "index -1 on axis 1"),
        ("y[t] = s[1][(size_t)t - 1];", "s", "index -1 on axis 1"),
        ("s[1][t + 1] += 1;", "s", "index 8 on axis 1"),
        ("y[t] = s[0][8];", "s", "index 8 on axis 1"),
        ("y[t] = (s)[1][(char)(t + 2)];", "s", "index 8 on axis 1"),
        ("y[t] = s[0] // a comment\n[t /* ] */ + 1];", "s", "index 8 on axis 1"),
        ("y[t] = s[0][s[0][t] + 1];", "s", "index 8 on axis 1"),
        ("y[t] = AT(1, t + 1);", "s", "index 8 on axis 1"),
        ("y[t] = LARGER(s[0][t + 1], 0);", "s", "index 8 on axis 1"),
        ("y[t] = t & s[0][t + 1];", "s", "index 8 on axis 1"),
        ("atomicAdd(&s[0][t + 1], 1);", "s", "index 8 on axis 1"),
        ("if (t == 7) clear(s[0][t + 1]);", "s", "index 8 on axis 1"),
        ("y[t] = pick(s, 0, t + 1);", "s", "index 8 on axis 1"),
        ("y[t] = last(s[0], t + 1);", "s", "index 8 on axis 0 of an array inside s"),
        ("y[t] = own[0][t % 4];", "own", "index 3 on axis 1 of own, whose extent is 3."),
        ("y[t] = table[0][t];", "table", "index 5 on axis 1 of table, whose extent is 5."),
        ("y[t] = records[0].values[t];", "records", "index 4 on axis 0 of an array inside records, whose extent is 4."),
        ("y[t] = records->grid[0][t % 4];", "records", "index 3 on axis 1"),
        ("y[t] = records[0].at(t);", "records", "index 4 on axis 0"),
        ("__shared__ int c[2][2][2]; if (t < 3) c[0][t][0] = 1;", "c", "index 2 on axis 1 of c"),
        ("y[t] = s[([] { return 0; })()][0];\ny[t] = s[0][t + 1];", "s", "index 8 on axis 1"),
    ],
)
@pytest.mark.parametrize("device", ["T4", "B200"])  # which have different back ends
def test_a_subscript_that_leaves_its_axis(body, buffer, message, device):
    (finding,) = findings_in(body, device)
    assert (finding.kind, finding.buffer) == ("out-of-bounds", buffer)
    assert message in finding.message


@pytest.mark.nvrtc
def test_the_finding_has_the_line_and_the_flat_element():
    (finding,) = findings_in("y[t] = s[2][t + 1];")
    assert (finding.line, finding.element, finding.threads) == (DECLARATIONS.count("\n") + 6, 24, ((0, 7),))


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    "body",
    [
        "y[t] = (&s[0][0])[t + 9] + ((int*)s)[t + 9] + (&s[1][0])[t + 9] + *(s[0] + t + 9);",
        "int* row = s[0]; y[t] = row[t + 9];",
        "for (int* p = &s[0][0]; p != &s[0][8]; p++) y[t] += *p;",
        "for (int* p = s[0]; p != s[4]; p++) y[t] += *p;",
        "y[t] = ((int(*)[2])s)[0][t];",
        "y[t] = (*(int4*)&s[0][4 * t]).x + FOUR(s[0][4 * t]).y + reinterpret_cast<int4&>(s[0][4 * t]).z;",
        "y[t] = ((int4&)s[0][4 * t]).x + (*(Record*)(&(s[0][t + 9]))).values[0];",
        "typedef int* Ptr; y[t] = *((Ptr)&s[0][t + 9]) + *(int*)((size_t)&s[0][t + 9]);",
        "int* p = &s[0][t + 1]; if (t < 7) y[t] = *p;",
        "y[t] = t < 7 ? s[0][t + 1] : 0; if (t > 0 && s[0][t - 1]) y[t] = sizeof(s[0][99]);",
        "y[8 + t] = ((Open*)y)->data[t % 4];",
        "int* rows[2] = {s[0], s[1]}; y[t] = rows[0][t + 9];",
        "Table tables[1]; y[t] = tables[0][make_float2(1, 2)];",
        "int sized[SIZES[1][1]] = {}; static_assert(SIZES[0][1] == 2); y[t] = sized[3];",
    ],
)
def test_pointers_and_guards_are_not_blamed(body):
    assert not findings_in(body)


@pytest.mark.nvrtc
def test_the_marks_show_nowhere():
    (finding,) = findings_in("assert(s[0][t] < 0);")
    assert "assert(s[0][t] < 0)" in finding.message
    with pytest.raises(kv.SourceError, match=r"y\[t\] = s\[0\]\[missing\];"):
        findings_in("y[t] = s[0][missing];")


@pytest.mark.nvrtc
def test_a_template_kernel_with_common_macros_and_a_dynamic_tile():
    source = """template <typename Real> __global__ void __launch_bounds__(32) f(Real* __restrict__ y) {
      extern __shared__ T tile[][N];
      #pragma unroll
      for (int i = 0; i <= N; i++) tile[0][i] = value;
    }"""
    defines = {"N": 4, "T": "float", "value": 1}
    kernel = kv.from_cuda(source, grid=1, block=1, name="f<float>", defines=defines, shared_bytes=64)
    (finding,) = kernel.simulate(np.zeros(1, "float32"), strict=False).findings
    assert "index 4 on axis 1 of tile" in finding.message


@pytest.mark.nvrtc
def test_a_subscript_in_a_header(tmp_path):
    (tmp_path / "rows.cuh").write_text("#pragma once\n__device__ int pick(int a[][2], int j) { return a[0][j]; }\n")
    source = '#include "rows.cuh"\n__global__ void f(int* y) {\nint a[2][2] = {};\ny[0] = pick(a, 2);\n}'
    kernel = kv.from_cuda(source, grid=1, block=1, include_dirs=[tmp_path])
    (finding,) = kernel.simulate(np.zeros(1, "int32"), strict=False).findings
    assert (finding.line, finding.buffer, finding.element) == (4, "a", 2)


def script_with(access, shape=(4, 8), dtype="float32"):
    """Return a script whose 8 threads call `access(X, tile, own, t)`."""

    @kv.script
    def kernel(X: kv.array(shape, dtype), Y: kv.array(8)):
        for t in kv.thread_binding(8, "threadIdx.x"):
            tile = kv.shared((2, 8))
            own = kv.local((2, 4))
            for row in range(2):
                tile[row, t] = 0
                for column in range(4):
                    own[row, column] = 0
            kv.syncthreads()
            Y[t] = access(X, tile, own, t)

    return kernel


@kv.device_function
def next_in_row(array, t):
    return array[0, t + 1]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("access", "buffer", "index", "extent"),
    [
        (lambda X, tile, own, t: X[1, t + 1], "X", 8, 8),
        (lambda X, tile, own, t: X[3, t + 1], "X", 8, 8),
        (lambda X, tile, own, t: X[1, t - 1], "X", -1, 8),
        (lambda X, tile, own, t: X[0, t.astype("int32") * 2], "X", 8, 8),
        (lambda X, tile, own, t: tile[0, t + 1], "tile", 8, 8),
        (lambda X, tile, own, t: own[0, t], "own", 4, 4),
        (lambda X, tile, own, t: X[0, 4 * t : 4 * t + 4][0], "X", 8, 8),
        (lambda X, tile, own, t: tile[0, 2 * t : 2 * t + 2][0], "tile", 8, 8),
        (lambda X, tile, own, t: kv.atomic_add(X[0, t + 1], 1), "X", 8, 8),
        (lambda X, tile, own, t: next_in_row(X, t), "X", 8, 8),
    ],
)
def test_a_script_index_that_leaves_its_axis(access, buffer, index, extent, engine):
    kernel = script_with(access)
    assert "kernelviz" not in kernel.source
    (finding,) = kernel.simulate(engine=engine, strict=False).findings
    assert (finding.kind, finding.buffer) == ("out-of-bounds", buffer)
    assert f"index {index} on axis 1 of {buffer}, whose extent is {extent}." in finding.message
    assert finding.message.endswith(("access(X, tile, own, t)", "return array[0, t + 1]"))


@pytest.mark.parametrize("engine", ENGINES)
def test_the_end_of_a_slice_and_a_four_bit_element(engine):
    sliced = script_with(lambda X, tile, own, t: X[0, 4 * (t % 2) : 4 * (t % 2) + 4][0], (2, 6))
    packed = script_with(lambda X, tile, own, t: X[0, t + 1].astype("float32"), dtype="int4")
    for kernel in (sliced, packed):
        (finding,) = kernel.simulate(engine=engine, strict=False).findings
        assert "on axis 1 of X" in finding.message


@pytest.mark.parametrize("engine", ENGINES)
def test_a_symbolic_row(engine):
    kernel = script_with(lambda X, tile, own, t: X[0, t], (2, kv.size("n")))
    assert not kernel.simulate(n=8, engine=engine).findings
    (finding,) = kernel.simulate(n=7, engine=engine, strict=False).findings
    assert "index 7 on axis 1 of X, whose extent is 7." in finding.message


@pytest.mark.parametrize("engine", ENGINES)
def test_a_guarded_script_index_is_not_blamed(engine):
    kernel = script_with(lambda X, tile, own, t: kv.where(t * t < 49, X[1, t + 1], 0))
    x = np.arange(32, dtype="float32").reshape(4, 8)
    assert kernel.simulate(x, engine=engine).arrays["Y"].tolist() == [*x[1, 1:], 0]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("is_vectorized", [False, True])
def test_an_index_from_data_in_a_compute(engine, is_vectorized):
    X = kv.placeholder((4, 8), name="X")
    ids = kv.placeholder(4, "int32", name="ids")
    schedule = kv.Schedule(kv.compute(4, lambda i: X[i, ids[i]], name="Y"))
    kernel = (schedule.vectorize("i") if is_vectorized else schedule.bind("i", "threadIdx.x")).build()
    x = np.arange(32, dtype="float32").reshape(4, 8)
    trace = kernel.simulate(x, np.int32([7, 0, 1, 2]), engine=engine)
    assert trace.arrays["Y"].tolist() == [7, 8, 17, 26]
    assert trace.counters.query("buffer == 'ids'").requests.sum() == 1
    (finding,) = kernel.simulate(x, np.int32([0, 8, 0, 0]), engine=engine, strict=False).findings
    assert "index 8 on axis 1 of X" in finding.message
    assert finding.element == 16

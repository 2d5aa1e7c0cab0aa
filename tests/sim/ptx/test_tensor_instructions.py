"""Tensor-core instructions in CUDA source. The expected fragment layouts come from the formulas in the PTX ISA."""

import ml_dtypes
import numpy as np
import pytest
from pasted import line_with

import kernelviz as kv
from kernelviz.gpu.device import current_gpu

pytestmark = pytest.mark.nvrtc

LANE = np.arange(32)[:, None]
GROUP, MEMBER = LANE // 4, LANE % 4
DTYPES = {"f16": "f2", "bf16": ml_dtypes.bfloat16, "s8": "i1", "u8": "u1", "tf32": "f4", "f32": "f4", "s32": "i4"}
DTYPES |= {"f64": "f8", "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}


def simulated(kernel, *arrays):
    plain, optimized = (
        kernel.simulate(*(a.copy() for a in arrays), optimize=way).arrays["out"] for way in (False, True)
    )
    np.testing.assert_array_equal(plain, optimized)
    return plain


def on_gpu(kernel, *arrays):
    if int(current_gpu().arch.removeprefix("sm_")) < 89:
        pytest.skip("some of these forms need compute capability 8.9")
    kernel.run(*arrays)
    return arrays[-1]


@pytest.fixture(params=[simulated, pytest.param(on_gpu, marks=pytest.mark.gpu)])
def run(request):
    return request.param


def whole_numbers(shape, element, seed):
    return np.random.default_rng(seed).integers(0 if element == "u8" else -4, 5, shape).astype(DTYPES[element])


def documented(m, k, size):
    """Return the rows and columns of A, B and C that each lane holds, for input elements of `size` bytes."""
    a, b, c = np.arange(m * k // 32), np.arange(k // 4), np.arange(m // 4)
    of_c = GROUP + 8 * (c >> 1), 2 * MEMBER + (c & 1)
    if size == 2:
        of_a = GROUP + 8 * (a >> 1 & 1), 2 * MEMBER + (a & 1) + 8 * (a >= 4)
        return of_a, (2 * MEMBER + (b & 1) + 8 * (b >= 2), GROUP), of_c
    if size == 1:
        of_a = GROUP + 8 * (a >> 2 & 1), 4 * MEMBER + (a & 3) + 16 * (a >= 8)
        return of_a, (4 * MEMBER + (b & 3) + 16 * (b >= 4), GROUP), of_c
    return (GROUP + 8 * (a & 1), MEMBER + 4 * (a >= 2)), (MEMBER + 4 * b, GROUP), of_c


@pytest.mark.parametrize(
    ("m", "k", "types"),
    [
        (16, 16, "f32.f16.f16.f32"),
        (16, 16, "f16.f16.f16.f16"),
        (16, 8, "f32.bf16.bf16.f32"),
        (16, 8, "f32.tf32.tf32.f32"),
        (16, 4, "f32.tf32.tf32.f32"),
        (16, 32, "s32.s8.u8.s32"),
        (16, 16, "s32.u8.s8.s32"),
        (8, 16, "s32.s8.s8.s32"),
        (16, 32, "f32.e4m3.e5m2.f32"),
        (8, 4, "f64.f64.f64.f64"),
    ],
)
def test_mma(run, m, k, types):
    total, *elements = types.split(".")
    shapes = (m, k), (k, 8), (m, 8)
    a, b, c = (whole_numbers(*pair, seed) for seed, pair in enumerate(zip(shapes, elements, strict=True)))
    word, kind, constraint = ("f8", "double", "d") if total == "f64" else ("u4", "unsigned", "r")
    places = documented(m, k, a.itemsize)
    held = [np.ascontiguousarray(x[at]).view(word) for x, at in zip((a, b, c), places, strict=True)]
    numbers = iter(range(99))
    of_c, of_a, of_b = ("{" + ",".join(f"%{next(numbers)}" for _ in held[n][0]) + "}" for n in (2, 0, 1))
    inputs, outputs = (
        ",".join(
            f'"{use}{constraint}"({x}[threadIdx.x * {len(own[0])} + {n}])'
            for x, own in pairs
            for n in range(len(own[0]))
        )
        for use, pairs in (("", zip("ab", held, strict=False)), ("+", [("out", held[2])]))
    )
    source = f"""__global__ void kernel(const {kind}* a, const {kind}* b, {kind}* out) {{
      asm("mma.sync.aligned.m{m}n8k{k}.row.col.{types} {of_c}, {of_a}, {of_b}, {of_c};" : {outputs} : {inputs});
    }}"""
    result = run(kv.from_cuda(source, grid=1, block=32), *held).view(c.dtype)
    np.testing.assert_array_equal(result, (a.astype("f8") @ b.astype("f8") + c)[places[2]])


def ldmatrix_kernel(count=4, form="", row="t * 8", before="__syncthreads();", block=32):
    results = ",".join(f'"=r"(r[{n}])' for n in range(count))
    targets = ",".join(f"%{n}" for n in range(count))
    source = f"""__device__ __forceinline__ void load(unsigned* r, const short* row) {{
      asm volatile("ldmatrix.sync.aligned.m8n8.x{count}{form}.shared.b16 {{{targets}}}, [%{count}];"
                   : {results} : "r"((unsigned)__cvta_generic_to_shared(row)) : "memory");
    }}
    __global__ void kernel(unsigned* out) {{
      __shared__ __align__(16) short tile[2048];
      const int t = threadIdx.x;
      for (int n = t; n < 2040; n += blockDim.x) tile[n] = n;
      unsigned r[{count}] = {{}};
      {before}
      load(r, &tile[{row}]);
      for (int n = 0; n < {count}; ++n) out[t * {count} + n] = r[n];
    }}"""
    return kv.from_cuda(source, grid=1, block=block), np.zeros((block, count), "u4")


@pytest.mark.parametrize(("count", "form"), [(1, ""), (2, ".trans"), (4, ""), (4, ".trans")])
def test_ldmatrix(run, count, form):
    result = run(*ldmatrix_kernel(count, form, row="(31 - t) * 24")).view("i2").reshape(32, count, 2)
    pair = 2 * MEMBER + np.arange(2)
    row, column = (pair, GROUP) if form else (GROUP, pair)
    for matrix in range(count):
        np.testing.assert_array_equal(result[:, matrix], (31 - 8 * matrix - row) * 24 + column)


@pytest.mark.parametrize(
    ("count", "stride", "wavefronts"), [(4, 64, 32), (4, 32, 16), (4, 40, 4), (1, 64, 8), (2, 8, 2)]
)
def test_ldmatrixs_bank_conflicts_are_counted_at_the_calling_line(count, stride, wavefronts):
    kernel, out = ldmatrix_kernel(count, row=f"t * {stride}")
    for optimize in (False, True):
        (row,) = kernel.simulate(out, optimize=optimize).counters.query("op == 'load'").itertuples()
        assert (row.line, row.wavefronts, row.conflicts) == (
            line_with("load(r,", kernel.source),
            wavefronts,
            wavefronts - count,
        )


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"row": "t * 20"}, "misaligned", "byte 40 of tile"),
        ({"row": "t * 72"}, "out-of-bounds", "tile has 2,048 elements"),
        ({"row": "2040"}, "uninitialized", "before anything was written"),
        ({"before": ""}, "race", "nothing to order"),
        ({"before": "__syncthreads(); if (t < 16)"}, "tensor-core", "only 16 of its warp's 32 lanes"),
        ({"block": 40}, "tensor-core", "only 8 of"),
    ],
)
def test_ldmatrixs_findings(options, kind, words):
    kernel, out = ldmatrix_kernel(**options)
    (finding,) = kernel.simulate(out, strict=False).findings
    assert finding.kind == kind and words in finding.message


def test_lanes_that_give_no_row_may_point_anywhere():
    kernel, out = ldmatrix_kernel(1, row="t < 8 ? t * 8 : 99999999")
    assert kernel.simulate(out).arrays["out"][31, 0] == 63 << 16 | 62


def wmma_kernel(body, shape=(16, 16, 16), inputs="half", stored="half", total="float", layouts=("row", "row")):
    sizes = ", ".join(map(str, shape))
    source = f"""#include <cuda_bf16.h>
    #include <mma.h>
    using namespace nvcuda::wmma;
    __global__ void kernel(const {stored}* A, const {stored}* B, {total}* out) {{
      fragment<matrix_a, {sizes}, {inputs}, {layouts[0]}_major> a;
      fragment<matrix_b, {sizes}, {inputs}, {layouts[1]}_major> b;
      fragment<accumulator, {sizes}, {total}> c;
      {body}
    }}"""
    return kv.from_cuda(source, grid=1, block=32, device="A100")


@pytest.mark.parametrize(
    ("shape", "inputs", "total", "layouts"),
    [
        ((16, 16, 16), "f16", "f16", ("col", "row", "col")),
        ((32, 8, 16), "f16", "f32", ("row", "col", "row")),
        ((8, 32, 16), "bf16", "f32", ("col", "col", "col")),
        ((32, 8, 16), "s8", "s32", ("col", "row", "row")),
        ((8, 32, 16), "u8", "s32", ("row", "col", "row")),
        ((16, 16, 8), "tf32", "f32", ("row", "row", "col")),
        ((8, 8, 4), "f64", "f64", ("row", "col", "row")),
    ],
)
def test_wmma(run, shape, inputs, total, layouts):
    names = {"f16": "half", "bf16": "__nv_bfloat16", "s8": "signed char", "u8": "unsigned char", "s32": "int"}
    names |= {"f32": "float", "tf32": "float", "f64": "double"}
    body = f"""load_matrix_sync(a, A, 32); load_matrix_sync(b, B, 32);
      load_matrix_sync(c, out, 32, mem_{layouts[2]}_major);
      mma_sync(c, a, b, c);
      for (int n = 0; n < c.num_elements; ++n) c.x[n] = c.x[n] + c.x[n];
      store_matrix_sync(out, c, 32, mem_{layouts[2]}_major);"""
    kernel = wmma_kernel(
        body, shape, "precision::tf32" if inputs == "tf32" else names[inputs], names[inputs], names[total], layouts
    )
    arrays = [whole_numbers((32, 32), element, seed) for seed, element in enumerate((inputs, inputs, total))]
    a, b, c = ((x.T if layout == "col" else x).astype("f8") for x, layout in zip(arrays, layouts, strict=True))
    m, n, k = shape
    c[:m, :n] = 2 * (a[:m, :k] @ b[:k, :n] + c[:m, :n])
    np.testing.assert_array_equal(run(kernel, *arrays), c.T if layouts[2] == "col" else c)


PRODUCT = "load_matrix_sync(b, B, 16); mma_sync(c, a, b, c); store_matrix_sync(out, c, 16, mem_row_major);"


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("load_matrix_sync(a, A + 8, 16);", "misaligned", "byte 16 of A, which is not a multiple of 32"),
        ("load_matrix_sync(a, A, 20);", "misaligned", "ldm = 20, which is not a multiple of 8"),
        ("load_matrix_sync(a, A, 128);", "out-of-bounds", "A has 1,024 elements"),
        ("load_matrix_sync(a, A + threadIdx.x * 16, 16);", "tensor-core", "a different pointer from lane 0"),
        ("if (threadIdx.x == 0) load_matrix_sync(a, A, 16);", "tensor-core", "only 1 of"),
        (f"load_matrix_sync(a, A, 16); {PRODUCT}", "uninitialized", "read c"),
        (f"fill_fragment(c, 1); load_matrix_sync(a, A, 16); {PRODUCT} out[999] = out[17];", "race", "__syncwarp"),
    ],
)
def test_wmmas_findings(body, kind, words):
    arrays = np.ones((32, 32), "f2"), np.ones((32, 32), "f2"), np.zeros((32, 32), "f4")
    kernel = wmma_kernel(body)
    (finding,) = kernel.simulate(*arrays, strict=False).findings
    assert (finding.kind, finding.line) == (kind, line_with(body, kernel.source)) and words in finding.message


def test_an_instruction_that_is_lacking_is_named():
    source = """__global__ void kernel(int* out) {
      asm("mma.sync.aligned.m8n8k32.row.col.s32.s4.s4.s32 {%0,%1}, {%2}, {%2}, {%0,%1};"
          : "+r"(out[0]), "+r"(out[1]) : "r"(1));
    }"""
    with pytest.raises(kv.SourceError, match=r"does not have the PTX instruction mma\.sync\.aligned\.m8n8k32"):
        kv.from_cuda(source, grid=1, block=32).simulate(np.zeros(2, "i4"))

"""Schedules on tensor cores: their values, their code and their refusals."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, reject, settings
from tensor_schedules import Product, products

import kernelviz as kv
from kernelviz.analysis.inspection import footprint
from kernelviz.check.reference import Reference
from kernelviz.cuda.compile.nvrtc import compile_cuda
from kernelviz.sim.machine.sources import GivenArray

WMMA = Product("wmma")


def assert_is_right(case, schedule=None):
    kernel, arrays = (schedule or case.schedule()).build(), case.arrays()
    np.testing.assert_array_equal(kernel.simulate(**arrays).arrays["C"], case.reference(arrays), err_msg=kernel.source)
    return kernel


def matmul(dtype="float16", term=lambda a, b: a * b, size=32, reduction=kv.sum):
    A, B = (kv.placeholder((size, size), dtype, name=name) for name in "AB")
    k = kv.reduce_axis(size, name="k")
    return kv.Schedule(kv.compute((size, size), lambda i, j: reduction(term(A[i, k], B[k, j]), axis=k), name="C"))


@settings(max_examples=12)
@given(products())
def test_no_accepted_schedule_is_wrong(case):
    try:
        kernel = assert_is_right(case)
    except (kv.ScheduleError, kv.LaunchError):
        reject()
    written = kernel.simulate(blocks=[0]).result.buffers["C"].written()[0]
    np.testing.assert_array_equal(footprint(kernel.call, 0, 0).elements, written)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (Product(), "ldmatrix_x4_trans(B_fragment"),
        (Product(transposed="B"), "ldmatrix_x4(B_fragment"),
        (Product(transposed="A", tile=(16, 8, 8)), "ldmatrix_x2_trans(A_fragment"),
        (Product(dtype="int8", tile=(16, 16, 32), transposed="B"), "mma_m16n8k32_s8("),
        (Product(dtype="int8"), "can transpose only 16-bit"),
        (Product(copy=(("pad", 1),)), "rows are 34 bytes apart"),
        (Product(cached="", sizes=(20, 20, 20)), "ldmatrix reads only shared"),
        (Product(sizes=(16, 16, 20), unread=4), "a tile can overhang"),
        (replace(WMMA, cached="", warps=(3, 1), transposed="C"), "wmma::store_matrix_sync(&C["),
        (replace(WMMA, sizes=(20, 20, 20), epilogue=True), "__syncwarp();"),
        (replace(WMMA, sizes=(16, 16, 48), tile=(16, 16, 32), unread=16), "if (k_0 * 32 + k_2_tile * 16 < 48)"),
    ],
)
def test_each_way_to_load_and_store(case, expected):
    assert expected in assert_is_right(case).source


@pytest.mark.parametrize("instruction", ["mma", "wmma"])
def test_a_fragment_is_loaded_once_for_all_that_use_it(instruction):
    case = Product(instruction, sizes=(64, 64, 32), tile=(32, 16, 16), repeats=(2, 4))
    counters = case.schedule().build().simulate().counters
    assert counters[(counters.space == "shared") & (counters.op == "load")].requests.tolist() == [
        2 * 4,
        2 * 4,
    ]  # iterations of k_0 × tiles


@pytest.mark.parametrize("instruction", ["mma", "wmma"])
def test_symbolic_sizes(instruction):
    schedule = matmul(size=kv.size("n")).split("i", 16).split("j", 16).split("k", 16)
    schedule = schedule.reorder("i_0", "j_0", "k_0", "i_1", "j_1", "k_1").bind("i_0", "blockIdx.x")
    kernel = schedule.tensorize("i_1", instruction).cache_read("A", "shared", "k_0").cache_read("B", "shared", "k_0")
    a = np.random.default_rng(0).integers(-3, 4, (21, 21)).astype("float16")
    np.testing.assert_array_equal(kernel.build().simulate(a, a.T.copy()).arrays["C"], a @ a.T)


def test_split_k():
    schedule = matmul(size=64).split("k", 32).rfactor("k_0")
    schedule = schedule.reorder("C_rf.k_0", "C_rf.i", "C_rf.j", "C_rf.k_1").bind("C_rf.k_0", "blockIdx.x")
    kernel = schedule.tensorize("C_rf.i").bind("i", "blockIdx.x").bind("j", "threadIdx.x").build()
    assert "mma_m16n8k16" in kernel.source and kernel.check("all").blocks == 66


def test_a_padded_convolution_from_float32():
    X, W = kv.placeholder((20, 8), name="X"), kv.placeholder((8, 3, 8), "float16", name="W")
    r, c, padded = kv.reduce_axis(3, name="r"), kv.reduce_axis(8, name="c"), kv.pad(X, [(1, 1), (0, 0)])
    Y = kv.compute((20, 8), lambda x, f: kv.sum(padded[x + r, c].astype("float16") * W[f, r, c], axis=[r, c]), name="Y")
    schedule = (
        kv.Schedule(Y).inline(padded).fuse("r", "c").split("r_c", 16).split("x", 16).reorder("x_0", "r_c_0", "x_1", "f")
    )
    assert schedule.tensorize("x_1").build().check("all").elements == 160


def test_it_is_written_as_python_and_spelled_freely():
    schedule, names = matmul().tensorize(" i", " WMMA "), {}
    exec(schedule.to_python(), names)
    assert names["schedule"].build().source == schedule.build().source
    assert repr(schedule).count("on tensor cores (wmma)") == 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: matmul().tensorize("i", "wgmma"), "Unknown instruction 'wgmma'"),
        (lambda: matmul().tensorize("j"), "third loop from the inside, but the loops from 'j' inwards are j, k"),
        (lambda: matmul("float32").tensorize("i"), "multiplies float32 by float32"),
        (lambda: matmul("int8").tensorize("i"), r'multiplies in int8 .* \.astype\("int32"\)'),
        (lambda: matmul(term=lambda a, b: a + b).tensorize("i"), "add up products"),
        (lambda: matmul(reduction=kv.max).tensorize("i"), "add up products"),
        (lambda: matmul(term=lambda a, b: a * a).tensorize("i"), "first changes with i, and the second with i"),
        (lambda: matmul().split("k", 16).tensorize("j"), "have 2 reduce loops"),
        (lambda: matmul(size=24).tensorize("i"), "'i' has 24 iterations.* a multiple of 16"),
        (lambda: matmul(size=kv.size("n")).tensorize("i"), "'i' has n iterations"),
        (lambda: matmul().bind("j", "threadIdx.y").tensorize("i"), "'j': it is bound to threadIdx.y"),
        (lambda: matmul().tensorize("i").tensorize("i"), "already tensorized"),
        (lambda: matmul().tensorize("i").split("j", 8), "split loop 'j': it is already tensorized"),
        (lambda: matmul().tensorize("i").unroll("k"), "unroll loop 'k': it is already tensorized"),
        (lambda: matmul().tensorize("i").rfactor("k"), "once it is tensorized"),
        (lambda: Product().schedule().reorder("k_2", "k_0"), "reorder loop 'k_2': it is already tensorized"),
        (lambda: Product().schedule().bind("i_2", "threadIdx.x").build(), "needs that axis for the 32 lanes"),
        (lambda: matmul().split("k", 16).reorder("k_0", "i", "j").bind("k_0", "threadIdx.y").tensorize("i"), "rfactor"),
        (lambda: matmul().tensorize("i").cache_read("A", "shared", "j").build(), "Attach it further out"),
        (lambda: matmul().tensorize("i").cache_write("C", "local", "j").build(), "in registers already"),
        (lambda: Product().schedule().cache_read("A", "local", "k_1").build(), "A_local is a local copy"),
        (lambda: matmul(size=128).tensorize("i").build(), "512 results of C"),
        (lambda: replace(WMMA, cached="", sizes=(20, 32, 32)).schedule().build(), "load A: a tile can overhang"),
        (lambda: replace(WMMA, copy=(("pad", 4),)).schedule().build(), "40 bytes apart.* multiple of 8"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(kv.ScheduleError, match=message):
        make()


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    ("case", "oldest", "too_old", "name"),
    [
        (Product(), "sm_80", "T4", "mma.sync.m16n8k16 on float16"),
        (Product(tile=(16, 8, 8)), "sm_75", "V100", "mma.sync.m16n8k8 on float16"),
        (Product(dtype="uint8"), "sm_80", "T4", "mma.sync.m16n8k16 on uint8"),
        (replace(WMMA, dtype="bfloat16"), "sm_80", "T4", "WMMA on bfloat16"),
        (replace(WMMA, dtype="int8"), "sm_75", "V100", "WMMA on int8"),
    ],
)
def test_it_compiles_where_it_exists_and_is_refused_by_name_elsewhere(case, oldest, too_old, name):
    assert compile_cuda(case.schedule().build(oldest).source, oldest).cubin
    with pytest.raises(kv.LaunchError, match=name):
        case.schedule().build(too_old)


def test_wmma_tiles_are_aligned_in_dynamic_shared_memory():
    source = replace(WMMA, sizes=(64, 64, 512), tile=(32, 32, 512)).schedule().build("A100").source
    assert "extern __shared__ __align__(32)" in source


def test_the_tolerance_allows_for_truncation_only_on_tensor_cores():
    count = 4096
    a = np.random.default_rng(0).uniform(0.5, 1, count).astype("float16")
    A, k = kv.placeholder(count, "float16", name="A"), kv.reduce_axis(count, name="k")
    total = kv.compute(1, lambda i: kv.sum(A[k].astype("float32") * A[k], axis=k), name="total")
    output, terms = kv.Schedule(total).plan.algorithm.outputs[0], a.astype("f8") ** 2
    truncated = 0.0
    for term in terms:  # each is cut to the last place of the sum so far
        place = float(np.spacing(np.float32(max(truncated, term))))
        truncated += term // place * place
    rounding, cutting = (Reference({"A": GivenArray.of(a)}, cuts).at(output, np.arange(1)) for cuts in (False, True))
    assert rounding.error < terms.sum() - truncated < cutting.error
    assert (
        Product().schedule().build().call.program.uses_tensor_cores
        and not matmul().build().call.program.uses_tensor_cores
    )


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda X, tile, a, c: kv.ldmatrix(a, X[0]), "reads only shared memory"),
        (lambda X, tile, a, c: kv.ldmatrix(a, tile[0], count=3), "1, 2 or 4 matrices"),
        (lambda X, tile, a, c: kv.ldmatrix(a, tile[0], transpose=True), "transposes 16-bit"),
        (lambda X, tile, a, c: kv.ldmatrix(c, tile[0]), "needs 4 registers of uint32"),
        (lambda X, tile, a, c: kv.mma(c, a, a, "int8"), "c needs 4 registers of int32"),
        (lambda X, tile, a, c: kv.mma(c, a, a, k=32), "k = 16 or 8, not 32"),
        (lambda X, tile, a, c: kv.mma(c, a, a, "float32"), "not float32"),
    ],
)
def test_a_scripts_refusals(step, message):
    def kernel(X: kv.array(512, "int8")):
        for _lane in kv.thread_binding(32, "threadIdx.x"):
            tile = kv.shared(512, "int8")
            a = kv.local(4, "uint32")
            c = kv.local(4)
            step(X, tile, a, c)

    with pytest.raises(kv.AlgorithmError, match=message):
        kv.script(kernel).build()

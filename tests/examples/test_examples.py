import functools
import re

import numpy as np
import pytest
from kernels_under_test import assert_gives, per_request, whole_numbers

import kernelviz as kv
from kernelviz.analysis.inspection import simulate_block
from kernelviz.cuda.compile.nvrtc import compile_cuda
from kernelviz.sim.record.counters import Counters

examples = kv.examples


@functools.cache
def counters(name, step):
    """Return the counts of the first block, at full size."""
    kernel = getattr(examples, name)(
        step, **({"n": 2**16} if name == "reduction" and step in ("naive", "coalesced") else {})
    ).build()
    return kv.Trace(simulate_block(kernel.call, 0, 0, [Counters])).counters


def total(table, column, **where):
    for name, value in where.items():
        table = table[table[name] == value]
    return table[column].sum()


@pytest.mark.parametrize("step", examples.LADDERS["transpose"])
def test_transpose_is_right(step):
    assert_gives(examples.transpose(step, 45, 70).build(), whole_numbers(45, 70).T, whole_numbers(45, 70))


@pytest.mark.parametrize("step", examples.LADDERS["reduction"])
def test_reduction_is_right(step):
    assert_gives(examples.reduction(step, 20_001).build(), whole_numbers(20_001).sum(), whole_numbers(20_001))


@pytest.mark.parametrize("step", examples.LADDERS["matmul"])
def test_matmul_is_right(step):
    dtype = "float16" if "mma" in step else "float32"
    a, b = whole_numbers(130, 20).astype(dtype), whole_numbers(20, 36, seed=1).astype(dtype)
    assert_gives(examples.matmul(step, 130, 36, 20).build(), a @ b, a, b)


@pytest.mark.parametrize("radius", [0, 2])
def test_convolution_is_right_in_one_launch(radius):
    side = 2 * radius + 1
    kernel, image, weights = (
        examples.convolution(13, 37, radius).build(),
        whole_numbers(13, 37),
        whole_numbers(side, side),
    )
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, radius), (side, side))
    assert len(kernel.launches) == 1
    assert_gives(kernel, (windows * weights).sum((2, 3)), image, weights)


@pytest.mark.parametrize("columns", [11, 100, 5000])
@pytest.mark.parametrize("centre", [0, -10_000])
def test_softmax_is_right_in_one_launch(columns, centre):
    kernel, x = examples.softmax(3, columns).build(), whole_numbers(3, columns) / 4 + np.float32(centre)
    powers = np.exp(x.astype(np.float64) - x.max(1, keepdims=True))
    assert len(kernel.launches) == 1
    assert_gives(kernel, powers / powers.sum(1, keepdims=True), x, rtol=1e-5)


def test_transpose_ladder_claims():
    naive, shared, padded, large = (counters("transpose", step) for step in examples.LADDERS["transpose"])
    assert [per_request(table, "A", "load", "sectors") for table in (naive, shared, padded)] == [32, 4, 4]
    assert [per_request(table, "A_shared", "load", "wavefronts") for table in (shared, padded)] == [32, 1]
    assert per_request(padded, "B", "store", "sectors") == 4 and total(padded, "conflicts") == 0
    assert total(large, "sectors") == 4 * total(padded, "sectors") and total(large, "conflicts") == 0


def test_reduction_ladder_claims():
    steps = examples.LADDERS["reduction"]
    assert [per_request(counters("reduction", step), "A", "load", "sectors") for step in steps] == [32, 4, 4, 16]
    assert [examples.reduction(step).build().launches[0].blocks for step in steps] == [1, 1, 512, 512]
    many, top = (counters("reduction", step) for step in steps[2:])
    assert total(many, "requests", buffer="A") == 4 * total(top, "requests", buffer="A")
    assert total(top, "sectors", buffer="A") == 256 * 32 * 4 // 32 and total(top, "conflicts") == 0


def test_matmul_ladder_claims():
    steps = examples.LADDERS["matmul"][:7]
    assert steps == ("naive", "coalesced", "shared", "register tile", "vectorised", "warp tile", "prefetched")

    def per_result(step, column, **where):
        return (
            total(counters("matmul", step), column, op="load", **where)
            * examples.matmul(step).build().launches[0].blocks
        )

    assert [per_request(counters("matmul", step), "A", "load", "sectors") for step in steps[:2]] == [32, 1]
    naive, coalesced, shared, tile, vectorised, *_ = (per_result(step, "sectors") for step in steps)
    assert naive > 6 * coalesced and coalesced > 10 * shared and shared > 5 * tile and tile == vectorised
    shared, tile, vectorised, *_ = (per_result(step, "requests", space="shared") for step in steps[2:])
    assert (shared, tile) == (8 * tile, 4 * vectorised)
    assert per_result("vectorised", "conflicts") > 0 == per_result("warp tile", "conflicts")
    assert per_result("prefetched", "conflicts") == 0
    assert 4 * per_result("prefetched", "requests", space="shared") == 3 * vectorised


@pytest.mark.nvrtc
@pytest.mark.parametrize("step", ["warp tile", "prefetched"])
def test_the_top_matmuls_have_wide_loads_mostly_fmas_and_no_spills(step):
    kernel = examples.matmul(step, 4096, 4096, 4096).build("H100")
    assert kernel.resources("H100").spill_bytes == 0
    ptx = compile_cuda(kernel.source, "compute_90").ptx
    main_loop = max(re.findall(r"(\$L__BB\w+):(.*)bra\s+\1;", ptx, re.S), key=lambda found: len(found[1]))[1]
    instructions = re.findall(r"^\s+([a-z][\w.]*)", main_loop, re.M)
    loads = {name for name in instructions if name.startswith("ld.")}
    assert {name.split(".")[1] for name in loads} == {"global", "shared"} and all(".v4." in name for name in loads)
    assert sum(name.startswith("fma.") for name in instructions) / len(instructions) >= 0.85


@pytest.mark.nvrtc
@pytest.mark.parametrize("step", examples.LADDERS["matmul"][7:])
def test_the_tensor_core_steps_copy_128_bits_with_no_conflicts_or_spills(step):
    kernel = examples.matmul(step, 256, 256, 128).build()
    table = kernel.simulate(optimize=True, blocks=[0]).counters
    assert total(table, "conflicts") == 0
    assert [per_request(table, name, "load", "sectors") for name in "AB"] == [16, 16]
    found = kernel.resources("H100")
    assert found.spill_bytes == 0 and found.occupancy.blocks_per_sm >= 2


def test_the_pipelined_step_takes_rows_that_cp_async_cannot():
    assert examples.matmul("pipelined mma", 11, 11, 11).build().check().elements == 121


@pytest.mark.nvrtc
def test_the_top_transpose_and_reduction_are_ideal_as_compiled():
    transpose = examples.transpose().build().simulate(optimize=True, blocks=[0, -1]).counters
    assert total(transpose, "sectors") == 2 * 2 * 32 * 32 * 4 // 32 and total(transpose, "conflicts") == 0
    reduction = examples.reduction().build().simulate(optimize=True).counters
    assert total(reduction, "sectors", buffer="A") == 2**22 * 4 // 32 and total(reduction, "conflicts") == 0


def test_steps_are_spelled_freely_and_unknown_ones_are_listed():
    assert examples.matmul("Register_Tile").to_python() == examples.matmul("register tile").to_python()
    with pytest.raises(kv.ArgumentError, match="Did you mean 'padded'"):
        examples.transpose("paded")


@pytest.mark.parametrize(
    ("example", "knob", "value"),
    [("transpose", "rows", 0), ("reduction", "per_thread", "8 each"), ("convolution", "radius", -1)],
)
def test_a_bad_argument_is_named(example, knob, value):
    with pytest.raises(kv.ArgumentError, match=f"^{knob} must be"):
        getattr(kv.examples, example)(**{knob: value})

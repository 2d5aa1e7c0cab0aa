"""Casts, checked against CUDA's own headers, which NVRTC compiles and the PTX engine runs."""

import functools

import numpy as np
import pytest
from number_kernels import C_TYPES, NARROW_FLOATS, SMALL_FLOATS, as_float64, assert_same_numbers, edge_values

import kernelviz as kv
from kernelviz.cuda.compile import nvrtc
from kernelviz.ir.dtypes import DTYPES
from kernelviz.ir.expr import Var
from kernelviz.ir.operations import evaluate
from kernelviz.lang.value import Value, expr_of

LENGTH = 7168
INPUTS = {name: np.resize(edge_values(name), LENGTH) for name in C_TYPES}
PAIRS = [(a, b) for a in C_TYPES for b in C_TYPES if a != b and (a in NARROW_FLOATS or b in NARROW_FLOATS)]


def cast_by_kernelviz(values, target):
    x = Var("x", DTYPES[values.dtype.name])
    with np.errstate(all="ignore"):
        return evaluate(expr_of(Value(x).astype(target)), {x: values})


def cast_in_cuda(source, target):
    text = f"{source}_in[i]"
    # Where CUDA's types have no direct conversion, going through float is exact.
    if target in NARROW_FLOATS and (
        np.dtype(source).itemsize == 1 or (np.dtype(target).itemsize == 2 and source in NARROW_FLOATS)
    ):
        text = f"(float){text}"
    if target == "float64":
        text = f"(float){text}"
    return f"{source}_to_{target}[i] = static_cast<{C_TYPES[target]}>({text});"


def kernel_of(pairs, **options):
    parameters = [f"const {C_TYPES[name]}* {name}_in" for name in C_TYPES]
    parameters += [f"{C_TYPES[b]}* {a}_to_{b}" for a, b in pairs]
    body = "\n".join(cast_in_cuda(*pair) for pair in pairs)
    source = f"""#include <cuda_fp4.h>
        __global__ void casts({", ".join(parameters)}) {{ int i = blockIdx.x * 1024 + threadIdx.x; {body} }}"""
    return kv.from_cuda(source, grid=LENGTH // 1024, block=1024, **options)


def assert_casts_agree(pairs, launch):
    outputs = {f"{a}_to_{b}": np.zeros(LENGTH, b) for a, b in pairs}
    launch(*INPUTS.values(), **outputs)
    for source, target in pairs:
        expected = outputs[f"{source}_to_{target}"]
        assert_same_numbers(cast_by_kernelviz(INPUTS[source], target), expected, f"{source} to {target}")


def test_the_inputs_hold_every_edge_value():
    assert all(len(edge_values(name)) <= LENGTH for name in C_TYPES)


@pytest.mark.nvrtc
def test_casts_are_those_of_the_software_in_cudas_headers():
    # A cast between two one-byte types is composed of two casts that are tested here.
    pairs = [(a, b) for a, b in PAIRS if b not in NARROW_FLOATS or np.dtype(a).itemsize > 1 or a == "float8_e8m0fnu"]
    pairs = [
        pair for pair in pairs if not {"uint8", "int16", "uint32"} & set(pair)
    ]  # covered by another type of their size
    assert_casts_agree(pairs, functools.partial(kernel_of(pairs, device="T4").simulate, optimize=True))


@pytest.mark.nvrtc
def test_casts_are_those_of_the_instructions_that_cudas_headers_choose():
    wide = ("float32", "float16", "bfloat16")
    pairs = [pair for a in wide for b in SMALL_FLOATS for pair in ((a, b), (b, a))]
    # NVRTC sets this macro for sm_100a, where there is an instruction for every format.
    kernel = kernel_of(pairs, device="B200", defines={"__CUDA_ARCH_FAMILY_SPECIFIC__": 1000})
    assert_casts_agree(pairs, functools.partial(kernel.simulate, optimize=True))
    if nvrtc._library().nvrtcVersion()[1] >= 13:
        ptx = kernel.call.program.code.builds()["optimized"]["ptx"]
        assert all(f".{form}x2" in ptx for form in ("e4m3", "e5m2", "ue8m0", "e2m3", "e3m2", "e2m1"))


@pytest.mark.gpu
def test_casts_are_those_of_a_gpu():
    assert_casts_agree(PAIRS, kernel_of(PAIRS).run)


@pytest.mark.parametrize(
    ("value", "source", "target", "expected"),
    [
        (1e9, "float32", "float8_e4m3fn", 448),
        (-np.inf, "float32", "float8_e5m2", -57344),
        (2.5, "float32", "float8_e8m0fnu", 4),
        (-0.0, "float32", "float8_e8m0fnu", 2.0**-127),
        (np.nan, "float32", "float4_e2m1fn", 6),
        (2.5, "float32", "float4_e2m1fn", 2),
        (1.0625 + 2**-40, "float64", "float8_e4m3fn", 1.125),  # through float32 it would tie, and round to 1
        (2**24 + 2**16 + 1, "int32", "bfloat16", 2**24 + 2**17),
        (2**60 + 1, "int64", "float8_e8m0fnu", 2**61),
        (300, "float16", "int8", 127),
        (np.nan, "float32", "int32", 0),
        (np.nan, "float32", "int64", -(2**63)),
        (np.nan, "float64", "uint32", 2**31),
        (-100.5, "float32", "int4", -8),
        (15.9, "float32", "uint4", 15),
        (9, "int32", "int4", -7),
    ],
)
def test_known_casts(value, source, target, expected):
    assert as_float64(cast_by_kernelviz(np.array([value], source), target)) == [expected]


def run_instruction(instruction, constraints, *operands):
    """Run one `cvt` instruction that has a 32-bit result on arrays of operands."""
    types = {"f": "float", "r": "int"}
    parameters = "".join(f"const {types[kind]}* x{n}, " for n, kind in enumerate(constraints))
    inputs = ", ".join(f'"{kind}"(x{n}[threadIdx.x])' for n, kind in enumerate(constraints))
    registers = ", ".join(f"%{n}" for n in range(len(operands) + 1))
    statement = f'asm("{instruction} {registers};" : "=r"(out[threadIdx.x]) : {inputs});'
    kernel = kv.from_cuda(
        f"__global__ void f({parameters}unsigned* out) {{ {statement} }}", grid=1, block=len(operands[0]), device="B200"
    )
    return kernel.simulate(*operands, np.zeros(len(operands[0]), "u4")).arrays["out"].tolist()


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    ("modifiers", "expected"),
    [
        ("rna", [0x3F802000, 0xBF804000, 0x7F800000, 0x2000]),
        ("rn.satfinite", [0x3F800000, 0xBF804000, 0x7F7FE000, 0x2000]),
        ("rz.relu", [0x3F800000, 0, 0x7F7FE000, 0]),
    ],
)
def test_tf32_keeps_ten_bits(modifiers, expected):
    values = np.array([0x3F801000, 0xBF803000, 0x7F7FFFFF, 0x1001], "u4").view("f4")
    assert run_instruction(f"cvt.{modifiers}.tf32.f32", "f", values) == expected


@pytest.mark.nvrtc
def test_conversions_that_clamp_and_pack():
    a, b = np.float32([1e9, -1]), np.float32([1, np.inf])
    assert run_instruction("cvt.rn.relu.satfinite.f16x2.f32", "ff", a, b) == [0x7BFF3C00, 0x00007BFF]
    a, b, c = np.int32([100, -2]), np.int32([-100, 3]), np.int32([0xABCD, 0])
    assert run_instruction("cvt.pack.sat.s4.s32.b32", "rrr", a, b, c) == [0xABCD78, 0xE3]

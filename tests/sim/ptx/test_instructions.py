"""Check single PTX instructions against their definitions, which are computed in Python's exact arithmetic."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest

import kernelviz as kv

pytestmark = pytest.mark.nvrtc

C_TYPES = {"u4": ("unsigned", "r"), "u8": ("unsigned long long", "l"), "f4": ("float", "f"), "f8": ("double", "d")}


def execute(text, result_type, *columns):
    """Run the PTX in `text` once for each row of `columns`, and return the values that it writes to %0."""
    types = [C_TYPES[dtype] for dtype in (result_type, *(column.dtype.str[1:] for column in columns))]
    parameters = ", ".join(f"{ctype}* p{n}" for n, (ctype, _) in enumerate(types))
    result = f'"={types[0][1]}"(p0[blockIdx.x])'
    inputs = (f'"{letter}"(p{n}[blockIdx.x])' for n, (_, letter) in enumerate(types[1:], 1))
    source = f'__global__ void one({parameters}) {{ asm("{{ {text}; }}" : {result} : {", ".join(inputs)}); }}'
    out = np.zeros(len(columns[0]), result_type)
    kv.from_cuda(source, grid=len(out), block=1).simulate(out, *columns)
    return out


def integers(bits):
    edges = [0, 1, 7, 2 ** (bits - 1) - 1, 2 ** (bits - 1), 2**bits - 1]
    return edges + np.random.default_rng(bits).integers(0, 2**bits, 5, f"u{bits // 8}").tolist()


def signed(value, bits=32):
    return value % 2**bits - (value >> bits - 1 & 1) * 2**bits


def extract(value, start, length, bits, is_signed):
    start, length = start & 255, length & 255
    sign = is_signed and length and value >> min(start + length - 1, bits - 1) & 1
    return sum((value >> start + n & 1 if n < length and start + n < bits else sign) << n for n in range(bits))


def insert(field, into, start, length):
    mask = (1 << length) - 1 << start
    return into & ~mask | field << start & mask


def dot_signed_with_unsigned(a, b, total):
    return total + sum(signed(a >> shift, 8) * (b >> shift & 255) for shift in (0, 8, 16, 24))


def permute(a, b, selectors):
    picked = [((b << 32 | a) >> 8 * (selectors >> 4 * n & 7) & 255, selectors >> 4 * n & 8) for n in range(4)]
    return sum((255 * (byte >> 7) if is_sign else byte) << 8 * n for n, (byte, is_sign) in enumerate(picked))


W = ("u4", integers(32))  # words
L = ("u8", integers(64))  # long words
P = ("u4", [0, 1, 5, 24, 31, 32, 33, 63, 64, 200, 255])  # bit positions and lengths
INTEGER = [
    ("mul.hi.s32 %0, %1, %2", "u4", [W, W], lambda a, b: signed(a) * signed(b) >> 32),
    ("mul.hi.u32 %0, %1, %2", "u4", [W, W], lambda a, b: a * b >> 32),
    ("mul.hi.s64 %0, %1, %2", "u8", [L, L], lambda a, b: signed(a, 64) * signed(b, 64) >> 64),
    ("mul.hi.u64 %0, %1, %2", "u8", [L, L], lambda a, b: a * b >> 64),
    ("mad.wide.s32 %0, %1, %2, %3", "u8", [W, W, L], lambda a, b, c: signed(a) * signed(b) + c),
    ("mul.wide.u32 %0, %1, %2", "u8", [W, W], operator.mul),
    ("mul24.hi.s32 %0, %1, %2", "u4", [W, W], lambda a, b: signed(a, 24) * signed(b, 24) >> 16),
    ("div.s32 %0, %1, %2", "u4", [W, ("u4", W[1][1:])], lambda a, b: int(Fraction(signed(a), signed(b)))),
    ("dp4a.s32.u32 %0, %1, %2, %3", "u4", [W, W, W], dot_signed_with_unsigned),
    ("fns.b32 %0, %1, %2, 0", "u4", [W, ("u4", [0, 2, 31])], lambda a, b: b if a >> b & 1 else -1),
    ("bfe.u32 %0, %1, %2, %3", "u4", [W, P, P], lambda *a: extract(*a, 32, False)),
    ("bfe.s32 %0, %1, %2, %3", "u4", [W, P, P], lambda *a: extract(*a, 32, True)),
    ("bfe.s64 %0, %1, %2, %3", "u8", [L, P, P], lambda *a: extract(*a, 64, True)),
    ("bfi.b32 %0, %1, 0x5a5a5a5a, %2, %3", "u4", [W, P, P], lambda a, *b: insert(a, 0x5A5A5A5A, *b)),
    ("bmsk.clamp.b32 %0, %1, %2", "u4", [P, P], lambda a, b: (1 << b) - 1 << a),
    ("bmsk.wrap.b32 %0, %1, %2", "u4", [P, P], lambda a, b: (1 << b % 32) - 1 << a % 32),
    ("prmt.b32 %0, %1, %2, %3", "u4", [W, W, W], permute),
    ("shr.s32 %0, %1, %2", "u4", [W, P], lambda a, b: signed(a) >> b),
    ("shl.b64 %0, %1, %2", "u8", [L, P], operator.lshift),
    ("shf.l.wrap.b32 %0, %1, %2, %3", "u4", [W, W, P], lambda a, b, c: (b << 32 | a) << c % 32 >> 32),
    ("shf.r.clamp.b32 %0, %1, %2, %3", "u4", [W, W, P], lambda a, b, c: (b << 32 | a) >> min(c, 32)),
    ("lop3.b32 %0, %1, %2, %3, 0xca", "u4", [W, W, W], lambda a, b, c: a & b | ~a & c),
    ("bfind.s32 %0, %1", "u4", [W], lambda a: max(signed(a), ~signed(a)).bit_length() - 1),
    ("add.cc.u32 %0, %1, %2; addc.u32 %0, %3, 0", "u4", [W, W, W], lambda a, b, c: c + (a + b >> 32)),
    ("sub.cc.u64 %0, %1, %2; subc.u64 %0, %3, 1", "u8", [L, L, L], lambda a, b, c: c - 1 - (a < b)),
    (
        "mad.lo.cc.u32 %0, %1, %2, %3; madc.hi.cc.u32 %0, %1, %2, 0xffffffff; addc.u32 %0, %0, 0",
        "u4",
        [W, W, W],
        lambda a, b, c: sum(divmod((a * b + c >> 32) + 2**32 - 1, 2**32)),
    ),
    ("cvt.s32.s8 %0, %1", "u4", [W], lambda a: signed(a, 8)),
    ("cvt.u64.s32 %0, %1", "u8", [W], signed),
    ("cvt.sat.u8.s32 %0, %1", "u4", [W], lambda a: min(max(signed(a), 0), 255)),
    ("cvt.sat.s32.u64 %0, %1", "u4", [L], lambda a: min(a, 2**31 - 1)),
]


@pytest.mark.parametrize(("text", "result", "operands", "define"), INTEGER, ids=[row[0] for row in INTEGER])
def test_integers(text, result, operands, define):
    rows = list(itertools.product(*(values for _, values in operands)))
    columns = [np.array(column, dtype) for column, (dtype, _) in zip(zip(*rows, strict=True), operands, strict=True)]
    assert execute(text, result, *columns).tolist() == [define(*row) % 256 ** int(result[1]) for row in rows]


def rounded(exact, dtype, mode):
    """Return the fraction `exact`, rounded to the float type `dtype` in a PTX rounding mode."""
    info = np.finfo(dtype)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length() + 1
    exponent -= Fraction(2) ** (exponent - 1) > abs(exact)
    unit = Fraction(2) ** (max(exponent - 1, info.minexp) - info.nmant)
    result = TO_WHOLE[mode](exact / unit) * unit
    if abs(result) <= Fraction(float(info.max)):
        return float(result)
    is_infinite = mode in ("rn", "rp" if exact > 0 else "rm")
    return (1 if exact > 0 else -1) * (math.inf if is_infinite else float(info.max))


TO_WHOLE = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
ARITHMETIC = {"add": operator.add, "mul": operator.mul, "div": operator.truediv, "fma": lambda a, b, c: a * b + c}
every_mode = pytest.mark.parametrize("mode", TO_WHOLE)


@every_mode
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ARITHMETIC)
def test_rounding(name, dtype, mode):
    info = np.finfo(dtype)
    count = 3 if name == "fma" else 2
    values = [1, -1, 3, 0.1, -1 / 3, 1 + info.eps, 1 - info.eps, info.eps / 2, 1 + 2**-12, 1e-30, -1e30, info.max]
    columns = [np.array(column, dtype) for column in zip(*itertools.product(values, repeat=count), strict=True)]
    operands = ", ".join(f"%{n}" for n in range(count + 1))
    actual = execute(f"{name}.{mode}.f{8 * int(dtype[1])} {operands}", dtype, *columns)
    exact = (ARITHMETIC[name](*(Fraction(float(value)) for value in row)) for row in zip(*columns, strict=True))
    assert actual.tolist() == [rounded(value, dtype, mode) for value in exact]


@every_mode
@pytest.mark.parametrize(("name", "dtype"), [("f32", "f4"), ("f64", "f8")])
def test_integers_to_floats(name, dtype, mode):
    values = [*integers(64), 2**24 + 1, 2**53 + 1, 2**60 + 2**36 + 1]
    actual = execute(f"cvt.{mode}.{name}.s64 %0, %1", dtype, np.array(values, "u8"))
    assert actual.tolist() == [rounded(Fraction(signed(value, 64)), dtype, mode) for value in values]


@every_mode
@pytest.mark.parametrize(("name", "low", "high"), [("s32", -(2**31), 2**31 - 1), ("u32", 0, 2**32 - 1)])
def test_floats_to_integers_saturate(name, low, high, mode):
    values = np.array([0.5, 1.5, 2.5, -0.5, -1.5, -2.7, 2**31, -(2**31), 5e9, -5e9, np.nan], "f4")
    expected = [min(max(TO_WHOLE[mode](value), low), high) % 2**32 for value in values[:-1].tolist()]
    assert execute(f"cvt.{mode}i.{name}.f32 %0, %1", "u4", values).tolist() == [*expected, 0]

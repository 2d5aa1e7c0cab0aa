"""PTX's integer arithmetic, logic and shift instructions. Results wrap around on overflow, as they do on a GPU."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from kernelviz.ir.operations import OPERATIONS
from kernelviz.sim.machine.lanes import where
from kernelviz.sim.ptx.instructions.semantics import (
    PRED,
    S32,
    S64,
    TYPES,
    U32,
    U64,
    Modifiers,
    Semantics,
    Type,
    Unsupported,
    instruction,
    signed,
    unsigned,
)

_BITWISE_OR_SIGN: dict[str, Any] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "neg": operator.neg,
    "abs": OPERATIONS["abs"],
}


def _twice_as_wide(dtype: Type) -> Type:
    return np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")


def _high_product(a: Any, b: Any) -> Any:
    """Return the high half of the full product of `a` and `b`."""
    dtype = a.dtype
    if dtype.itemsize < 8:
        wide = _twice_as_wide(dtype)
        return (a.astype(wide) * b.astype(wide) >> 8 * dtype.itemsize).astype(dtype)
    x = a.view(U64)
    y = b.view(U64)
    low = 0xFFFFFFFF
    middle = (x >> 32) * (y & low) + ((x & low) * (y & low) >> 32)
    high = (x >> 32) * (y >> 32) + (middle >> 32) + (((middle & low) + (x & low) * (y >> 32)) >> 32)
    return high if dtype.kind == "u" else high.view(S64) - (a >> 63 & b) - (b >> 63 & a)


def _with_carry(m: Modifiers, terms: Any, count: int, is_subtraction: bool = False) -> Semantics:
    """Return an extended-precision sum or difference, such as `add.cc` or `addc`.

    `terms` turns the first `count` operands into the two numbers to add. The carry flag is read as an extra last
    operand, and written as a second result.
    """
    bits = unsigned(m.type)
    takes_carry = m.opcode.endswith("c")
    sets_carry = m.take("cc")

    def add(*operands: Any) -> Any:
        a, b = (term.view(bits) for term in terms(*operands[:count]))
        carry = operands[count].astype(bits) if takes_carry else bits.type(0)
        partial = a - b if is_subtraction else a + b
        total = partial - carry if is_subtraction else partial + carry
        carried = (a < b) | (partial < carry) if is_subtraction else (partial < a) | (total < partial)
        return (total, carried) if sets_carry else total

    sources = (m.type,) * count + ((PRED,) if takes_carry else ())
    return Semantics(add, sources, bits, PRED if sets_carry else None)


@instruction("add", "sub", "addc", "subc", on="integers")
def _add(m: Modifiers) -> Semantics:
    is_subtraction = m.opcode.startswith("sub")
    function = operator.sub if is_subtraction else operator.add
    if "cc" in m.left or m.opcode.endswith("c"):
        return _with_carry(m, lambda a, b: (a, b), 2, is_subtraction)
    if m.take("sat"):
        return Semantics(
            lambda a, b: np.clip(function(a.astype(S64), b), -(2**31), 2**31 - 1).astype(S32), (S32, S32), S32
        )
    return Semantics(function, (signed(m.type),) * 2, signed(m.type))


@instruction("mul", "mad", "madc", "mul24", "mad24", on="integers")
def _multiply(m: Modifiers) -> Semantics:
    part = m.need("lo", "hi", "wide")
    dtype = m.type
    source = result = signed(dtype) if part == "lo" else dtype
    product: Any = operator.mul if part == "lo" else _high_product
    if m.opcode.endswith("24"):
        source = result = dtype

        def product(a: Any, b: Any) -> Any:
            return ((a << 8 >> 8).astype(S64) * (b << 8 >> 8) >> (16 if part == "hi" else 0)).astype(dtype)

    elif part == "wide":
        result = signed(_twice_as_wide(dtype))

        def product(a: Any, b: Any) -> Any:
            return a.astype(result) * b.astype(result)

    if m.opcode.startswith("mul"):
        return Semantics(product, (source, source), result)
    if "cc" in m.left or m.opcode == "madc":
        return _with_carry(m, lambda a, b, c: (product(a, b), c), 3)
    return Semantics(lambda a, b, c: product(a, b) + c, (source, source, result), result)


@instruction("div", "rem", "min", "max", on="integers")
def _divide_or_compare(m: Modifiers) -> Semantics:
    functions: dict[str, Any] = {
        "div": lambda a, b: (a - np.fmod(a, b)) // b,  # PTX rounds towards zero
        "rem": np.fmod,
        "min": np.minimum,
        "max": np.maximum,
    }
    if m.type.kind == "u":
        functions["div"] = operator.floordiv
    return Semantics(functions[m.opcode], (m.type, m.type), m.type)


@instruction(*_BITWISE_OR_SIGN, on="integers")
def _bitwise_or_sign(m: Modifiers) -> Semantics:
    dtype = signed(m.type)
    return Semantics(_BITWISE_OR_SIGN[m.opcode], (dtype,) * (len(m.operands) - 1), dtype)


@instruction("cnot", on="integers")
def _logical_not(m: Modifiers) -> Semantics:
    return Semantics(lambda a: (a == 0).astype(m.type), (m.type,), m.type)


@instruction("sad", on="integers")
def _absolute_difference(m: Modifiers) -> Semantics:
    return Semantics(lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, (m.type,) * 3, m.type)


@instruction("dp4a", "dp2a", on="integers")
def _dot_product(m: Modifiers) -> Semantics:
    """Return the dot product of the first operand's four bytes, or two halves, with as many bytes of the second."""
    width = 8 if m.opcode == "dp4a" else 16
    first_byte = 2 if m.opcode == "dp2a" and m.need("lo", "hi") == "hi" else 0

    def dot(a: Any, b: Any, total: Any) -> Any:
        for n in range(32 // width):
            part = a << 32 - width * (n + 1) >> 32 - width
            byte = b << 24 - 8 * (first_byte + n) >> 24
            total = total + part.view(S32) * byte.view(S32)
        return total

    return Semantics(dot, (*(TYPES[name] for name in m.type_names), S32), S32)


@instruction("shl", "shr", on="integers")
def _shift(m: Modifiers) -> Semantics:
    # Like PTX, NumPy shifts everything out when the amount reaches the width.
    dtype, shift = (signed(m.type), operator.lshift) if m.opcode == "shl" else (m.type, operator.rshift)
    amount = m.literal(2)
    if amount is not None:
        places = dtype.type(min(amount % 2**32, 64))
        return Semantics(lambda a, _: shift(a, places), (dtype, U32), dtype)
    return Semantics(lambda a, b: shift(a, np.minimum(b, 64).astype(dtype)), (dtype, U32), dtype)


@instruction("shf", on="integers")
def _funnel_shift(m: Modifiers) -> Semantics:
    is_left = m.need("l", "r") == "l"
    wraps = m.need("wrap", "clamp") == "wrap"

    def shift(low: Any, high: Any, amount: Any) -> Any:
        places = (amount & 31 if wraps else np.minimum(amount, 32)).astype(U64)
        joined = high.astype(U64) << 32 | low
        return (joined << places >> 32 if is_left else joined >> places).astype(U32)

    return Semantics(shift, (U32,) * 3, U32)


def _bit_length(a: Any) -> Any:
    for shift in (1, 2, 4, 8, 16, 32):
        a = a | a >> shift
    return np.bitwise_count(a).astype(S32)


@instruction("popc", "clz", on="integers")
def _count_bits(m: Modifiers) -> Semantics:
    if m.opcode == "popc":
        return Semantics(lambda a: np.bitwise_count(a).astype(S32), (m.type,), S32)
    return Semantics(lambda a: 8 * m.type.itemsize - _bit_length(a), (m.type,), S32)


@instruction("bfind", on="integers")
def _find_highest_bit(m: Modifiers) -> Semantics:
    bits = 8 * m.type.itemsize
    wants_shift = m.take("shiftamt")

    def find(a: Any) -> Any:
        length = _bit_length(where(a < 0, ~a, a).view(unsigned(m.type)))
        return where(length > 0, bits - length, np.int32(-1)) if wants_shift else length - 1

    return Semantics(find, (m.type,), S32)


@instruction("brev", on="integers")
def _reverse_bits(m: Modifiers) -> Semantics:
    def reverse(a: Any) -> Any:
        bits = width = 8 * m.type.itemsize
        while width := width // 2:
            every_other = (2**bits - 1) // (2**width + 1)
            a = (a & every_other) << width | a >> width & every_other
        return a

    return Semantics(reverse, (m.type,), m.type)


def _field_mask(dtype: Type, length: Any) -> Any:
    """Return a mask of the lowest `length` bits."""
    return ~(~dtype.type(0) << (length & 0xFF).astype(dtype))


@instruction("bfe", on="integers")
def _extract_field(m: Modifiers) -> Semantics:
    dtype = m.type
    bits = unsigned(m.type)

    def extract(a: Any, start: Any, length: Any) -> Any:
        shifted = (a >> (start & 0xFF).astype(dtype)).view(bits)
        mask = _field_mask(bits, length)
        is_negative = (shifted & (mask ^ mask >> 1) != 0) & (dtype.kind == "i")
        return where(is_negative, shifted | ~mask, shifted & mask)

    return Semantics(extract, (dtype, U32, U32), bits)


@instruction("bfi", on="integers")
def _insert_field(m: Modifiers) -> Semantics:
    def insert(field: Any, into: Any, start: Any, length: Any) -> Any:
        places = (start & 0xFF).astype(m.type)
        mask = _field_mask(m.type, length) << places
        return into & ~mask | field << places & mask

    return Semantics(insert, (m.type, m.type, U32, U32), m.type)


@instruction("bmsk", on="integers")
def _bit_mask(m: Modifiers) -> Semantics:
    wraps = m.need("clamp", "wrap") == "wrap"

    def mask(start: Any, length: Any) -> Any:
        start, length = (part & 31 if wraps else np.minimum(part, 32) for part in (start, length))
        return _field_mask(U32, length) << start

    return Semantics(mask, (U32, U32), U32)


@instruction("fns", on="integers")
def _find_nth_set(m: Modifiers) -> Semantics:
    def find(mask: int, base: int, offset: int) -> int:
        if offset == 0:
            return base if mask >> base & 1 else -1
        places = range(base, 32) if offset > 0 else range(base, -1, -1)
        found = [place for place in places if mask >> place & 1][abs(offset) - 1 :]
        return found[0] if found else -1

    return Semantics(lambda a, b, c: np.vectorize(find, otypes=[S32])(a, b & 31, c)[()], (U32, U32, S32), S32)


@instruction("prmt", on="integers")
def _permute_bytes(m: Modifiers) -> Semantics:
    def permute(low: Any, high: Any, selectors: Any) -> Any:
        joined = high.astype(U64) << 32 | low
        result = np.uint32(0)
        for position in range(4):
            selector = selectors >> 4 * position
            byte = (joined >> (8 * (selector & 7)).astype(U64)).astype(U32) & 0xFF
            result = result | where(selector & 8, (byte >> 7) * 0xFF, byte) << 8 * position
        return result

    return Semantics(permute, (U32,) * 3, U32)


@instruction("lop3", on="integers")
def _truth_table(m: Modifiers) -> Semantics:
    table = m.literal(4)
    if table is None:
        raise Unsupported

    def combine(a: Any, b: Any, c: Any, _: Any) -> Any:
        result = np.uint32(0)
        for row in range(8):
            if table >> row & 1:
                result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    return Semantics(combine, (U32,) * 4, U32)

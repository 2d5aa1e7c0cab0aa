"""PTX's types and literals, and the table of instructions that only compute a value from their operands.

To add an instruction, write a function under `@instruction("opcode")`. It is called once, when the instruction is
decoded. It takes the modifiers that it implements, and returns the NumPy function that computes the result:

    @instruction("cnot", on="integers")
    def _logical_not(m: Modifiers) -> Semantics:
        return Semantics(lambda a: (a == 0).astype(m.type), (m.type,), m.type)
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from kernelviz.sim.ptx.read.parser import Instruction, Literal
from kernelviz.sim.ptx.read.parser import integer_literal as integer_literal

Type = np.dtype[Any]

PRED, S32, U32, S64, U64 = (np.dtype(name) for name in ("bool", "int32", "uint32", "int64", "uint64"))
F16, BF16, F32, F64 = (np.dtype(kind) for kind in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
TYPES: dict[str, Type] = {
    **{f"{k}{bits}": np.dtype(f"{'i' if k == 's' else 'u'}{bits // 8}") for k in "sub" for bits in (8, 16, 32, 64)},
    "pred": PRED,
    "f16": F16,
    "bf16": BF16,
    "f32": F32,
    "f64": F64,
    "f16x2": U32,
    "bf16x2": U32,
}


class Unsupported(Exception):
    """Raised when decoding meets an instruction, a modifier or an operand that the simulator does not implement."""


@dataclass(frozen=True)
class Semantics:
    """What an instruction computes: a function of its source operands, their types, and the result's type.

    If `second` is set, the function returns a pair, and `second` is the type of the second result.
    """

    function: Callable[..., Any]
    sources: tuple[Type, ...]
    result: Type
    second: Type | None = None


class Modifiers:
    """An instruction's modifiers. Its decoder takes each one that it implements, and none may be left over."""

    def __init__(self, instruction: Instruction) -> None:
        self.opcode = instruction.opcode
        self.operands = instruction.operands
        self.suffixes = instruction.modifiers
        self.type_names = [name for name in instruction.modifiers if name in TYPES]
        self.left = [name for name in instruction.modifiers if name not in TYPES]

    @property
    def type_name(self) -> str:
        """The instruction's last type modifier, such as "f32". For `cvt`, it is the source type."""
        if not self.type_names:
            raise Unsupported
        return self.type_names[-1]

    @property
    def type(self) -> Type:
        return TYPES[self.type_name]

    @property
    def is_float(self) -> bool:
        return self.type_name.startswith(("f", "bf"))

    @property
    def is_packed(self) -> bool:
        """Whether the instruction's type holds two 16-bit floats in one register."""
        return self.type_name.endswith("x2")

    def take(self, *options: str) -> str | None:
        """Remove and return the first modifier that is among `options`, or return None if there is none."""
        found = next((name for name in self.left if name in options), None)
        if found:
            self.left.remove(found)
        return found

    def need(self, *options: str) -> str:
        """Remove and return the first modifier that is among `options`, or raise Unsupported if there is none."""
        found = self.take(*options)
        if not found:
            raise Unsupported
        return found

    def literal(self, position: int) -> int | None:
        """Return the value of the operand at `position` if it is an integer literal, and otherwise None."""
        operand = self.operands[position]
        return integer_literal(operand.text) if isinstance(operand, Literal) else None

    def finish(self) -> None:
        """Raise Unsupported if any modifier has not been taken."""
        if self.left:
            raise Unsupported


Builder = Callable[[Modifiers], Semantics]
_TABLE: dict[tuple[str, bool], Builder] = {}  # by the opcode, and whether the instruction's type is a float


def instruction(*opcodes: str, on: str = "integers floats") -> Callable[[Builder], Builder]:
    """Return a decorator that registers a function for `opcodes`, on integer types, float types or both."""

    def register(builder: Builder) -> Builder:
        _TABLE.update({(opcode, kind == "floats"): builder for opcode in opcodes for kind in on.split()})
        return builder

    return register


def semantics_of(modifiers: Modifiers) -> Semantics:
    """Return what an instruction computes, or raise Unsupported if it is not in the table."""
    builder = _TABLE.get((modifiers.opcode, modifiers.is_float))
    if builder is None:
        raise Unsupported
    return builder(modifiers)


def signed(dtype: Type) -> Type:
    """Return the signed type of the same size. Using it wherever the sign does not matter saves conversions."""
    return np.dtype(f"i{dtype.itemsize}") if dtype.kind == "u" else dtype


def unsigned(dtype: Type) -> Type:
    return np.dtype(f"u{dtype.itemsize}")


def literal_value(text: str, dtype: Type) -> Any:
    """Return a PTX literal as a NumPy scalar of type `dtype`."""
    if text[:2].lower() in ("0f", "0d"):  # the bits of a float32 or a float64, in hexadecimal
        written = F32 if text[1] in "fF" else F64
        number = unsigned(written).type(int(text[2:], 16)).view(written)
        return number.view(dtype) if dtype.itemsize == written.itemsize else number.astype(dtype)
    if "." in text:
        return dtype.type(float(text))
    if dtype in (PRED, F32, F64):
        return dtype.type(integer_literal(text))
    return unsigned(dtype).type(integer_literal(text) % 256**dtype.itemsize).view(dtype)

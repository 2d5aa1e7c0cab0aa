"""The table of instructions that only compute. To add one, write a function under `@instruction("name")`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from kernelviz.sim.ptx.parser import Instruction, Literal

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
    """The engine lacks this form of an instruction."""


@dataclass(frozen=True)
class Semantics:
    """`function` takes the operands after the first, as `sources`. With `second`, it gives two results."""

    function: Callable[..., Any]
    sources: tuple[Type, ...]
    result: Type
    second: Type | None = None


class Modifiers:
    """An instruction's suffixes. Whoever decodes it takes those that it honours; any left over make it unsupported."""

    def __init__(self, instruction: Instruction) -> None:
        self.opcode = instruction.opcode
        self.operands = instruction.operands
        self.suffixes = instruction.modifiers
        self.type_names = [name for name in instruction.modifiers if name in TYPES]
        self.left = [name for name in instruction.modifiers if name not in TYPES]

    @property
    def type_name(self) -> str:
        if not self.type_names:
            raise Unsupported
        return self.type_names[-1]

    @property
    def type(self) -> Type:
        return TYPES[self.type_name]

    @property
    def is_float(self) -> bool:
        return self.type_name.startswith(("f", "bf"))

    def take(self, *options: str) -> str | None:
        found = next((name for name in self.left if name in options), None)
        if found:
            self.left.remove(found)
        return found

    def need(self, *options: str) -> str:
        if not (found := self.take(*options)):
            raise Unsupported
        return found

    def literal(self, position: int) -> int | None:
        operand = self.operands[position]
        return integer_literal(operand.text) if isinstance(operand, Literal) else None

    def finish(self) -> None:
        if self.left:
            raise Unsupported


Builder = Callable[[Modifiers], Semantics]
_TABLE: dict[tuple[str, bool], Builder] = {}


def instruction(*opcodes: str, on: str = "integers floats") -> Callable[[Builder], Builder]:
    def register(builder: Builder) -> Builder:
        _TABLE.update({(opcode, kind == "floats"): builder for opcode in opcodes for kind in on.split()})
        return builder

    return register


def semantics_of(modifiers: Modifiers) -> Semantics:
    if (builder := _TABLE.get((modifiers.opcode, modifiers.is_float))) is None:
        raise Unsupported
    return builder(modifiers)


def signed(dtype: Type) -> Type:
    """Where the sign makes no difference we use signed types, which saves converting between the two."""
    return np.dtype(f"i{dtype.itemsize}") if dtype.kind == "u" else dtype


def unsigned(dtype: Type) -> Type:
    return np.dtype(f"u{dtype.itemsize}")


def integer_literal(text: str) -> int:
    digits = text.rstrip("uU")
    return int(digits, 8) if len(digits) > 1 and digits[0] == "0" and digits.isdigit() else int(digits, 0)


def literal_value(text: str, dtype: Type) -> Any:
    if text[:2].lower() in ("0f", "0d"):
        written = F32 if text[1] in "fF" else F64
        number = unsigned(written).type(int(text[2:], 16)).view(written)
        return number.view(dtype) if dtype.itemsize == written.itemsize else number.astype(dtype)
    if "." in text:
        return dtype.type(float(text))
    if dtype in (PRED, F32, F64):
        return dtype.type(integer_literal(text))
    return unsigned(dtype).type(integer_literal(text) % 256**dtype.itemsize).view(dtype)

"""Number types, and how two of them combine."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import ml_dtypes
import numpy as np

from kernelviz.errors import AlgorithmError, suggest


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """A number type. There is one object for each, so compare with `is`."""

    name: str
    kind: Literal["bool", "int", "uint", "float"]
    numpy: np.dtype[Any]

    @property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_narrow(self) -> bool:
        """Smaller than a register."""
        return self.itemsize < 4

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer or bool type."""
        bits = 1 if self.kind == "bool" else 8 * self.itemsize
        return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if self.kind == "int" else (0, 2**bits - 1)

    def holds(self, low: int, high: int) -> bool:
        least, greatest = self.limits
        return least <= low and high <= greatest

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()


BOOL = DType("bool", "bool", np.dtype(np.bool_))
INT8, INT16, INT32, INT64 = (DType(f"int{n}", "int", np.dtype(f"int{n}")) for n in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (DType(f"uint{n}", "uint", np.dtype(f"uint{n}")) for n in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (DType(f"float{n}", "float", np.dtype(f"float{n}")) for n in (16, 32, 64))
BFLOAT16 = DType("bfloat16", "float", np.dtype(ml_dtypes.bfloat16))

# Loop variables, and arithmetic on them, are exact integers until lowering picks 32 or 64 bits.
INDEX = DType("index", "int", np.dtype(np.int64))

DTYPES = {
    dtype.name: dtype
    for dtype in (BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
}
# "float" and "int" mean what they do in CUDA: float64 appears only when asked for.
_ALIASES = {"half": "float16", "float": "float32", "double": "float64", "int": "int32"}


def as_dtype(spec: Any) -> DType:
    """A name, a NumPy dtype or a scalar type, as a DType."""
    if isinstance(spec, DType):
        return spec
    name = (spec.__name__ if isinstance(spec, type) else str(spec)).strip().lower()
    if (dtype := DTYPES.get(_ALIASES.get(name, name))) is None:
        raise AlgorithmError(f"Unsupported dtype {name!r}. {suggest(name, DTYPES, 'dtypes')}")
    return dtype


def promote(a: DType, b: DType) -> DType:
    """The type in which `a` and `b` are combined. An index counts as int32 beside any other integer."""
    if a is b:
        return a
    if a.is_float and b.is_float:
        return FLOAT32 if a.itemsize == b.itemsize else max(a, b, key=lambda dtype: dtype.itemsize)
    if a.is_float or b.is_float:
        return a if a.is_float else b
    common = np.promote_types(*(np.int32 if dtype is INDEX else dtype.numpy for dtype in (a, b)))
    if common.kind == "f":
        raise AlgorithmError(f"No integer type holds both {a} and {b}. Convert one of them with .astype().")
    return DTYPES[common.name]

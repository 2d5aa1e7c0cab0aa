"""Number types, and the rules that promote two of them to one."""

from __future__ import annotations

import re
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
    used_bits: int = 0  # set only for a type that does not fill its byte

    @property
    def bits(self) -> int:
        return self.used_bits or 8 * self.itemsize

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
        """True for a type that is smaller than a 32-bit register."""
        return self.itemsize < 4

    @property
    def is_small_float(self) -> bool:
        """True for the floats of 8, 6 and 4 bits, which are stored in one byte."""
        return self.is_float and self.itemsize == 1

    @property
    def is_storage_only(self) -> bool:
        """True for a type that CUDA can store and convert, but has no arithmetic for."""
        return self.is_small_float or self.used_bits == 4

    @property
    def computed_as(self) -> DType:
        """The type in which arithmetic on this type is done."""
        if not self.is_storage_only:
            return self
        return FLOAT32 if self.is_float else INT32

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer or bool type."""
        bits = 1 if self.kind == "bool" else self.bits
        return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if self.kind == "int" else (0, 2**bits - 1)

    def holds(self, low: int, high: int) -> bool:
        """Return whether this type can represent every integer from `low` to `high`."""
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
FLOAT8_E4M3FN, FLOAT8_E5M2, FLOAT8_E8M0FNU, FLOAT6_E2M3FN, FLOAT6_E3M2FN, FLOAT4_E2M1FN = SMALL_FLOATS = tuple(
    DType(name, "float", np.dtype(getattr(ml_dtypes, name)), int(name[len("float")]))
    for name in ("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn")
)

# One 4-bit value, as a register holds it.
INT4 = DType("int4", "int", np.dtype(np.int8), 4)
UINT4 = DType("uint4", "uint", np.dtype(np.uint8), 4)
# A byte of a 4-bit tensor. The metadata travels with its NumPy array, so that it can be unpacked for the user.
INT4X2, UINT4X2 = (
    DType(f"{name}x2", "uint", np.dtype(np.uint8, metadata={"pair_of": name})) for name in ("int4", "uint4")
)
PAIR_OF = {INT4: INT4X2, UINT4: UINT4X2}
HALF_OF = {pair: half for half, pair in PAIR_OF.items()}

# Loop variables, and arithmetic on them, are exact integers until lowering picks 32 or 64 bits.
INDEX = DType("index", "int", np.dtype(np.int64))

DTYPES = {
    dtype.name: dtype
    for dtype in (
        *(BOOL, INT4, INT8, INT16, INT32, INT64, UINT4, UINT8, UINT16, UINT32, UINT64),
        *(FLOAT16, BFLOAT16, FLOAT32, FLOAT64, *SMALL_FLOATS),
    )
}
# "float" and "int" mean what they do in CUDA: float64 appears only when asked for.
_ALIASES = {
    "half": FLOAT16,
    "float": FLOAT32,
    "double": FLOAT64,
    "int": INT32,
    "fp16": FLOAT16,
    "bf16": BFLOAT16,
    "fp32": FLOAT32,
    "fp64": FLOAT64,
    "fp4": FLOAT4_E2M1FN,
    **{
        prefix + dtype.name.partition("_")[2][:length]: dtype
        for dtype in SMALL_FLOATS
        for prefix in ("", f"fp{dtype.bits}_", f"float{dtype.bits}_")
        for length in (len("e4m3"), None)
    },
}
_AMBIGUOUS = {
    **dict.fromkeys(("fp8", "float8"), "float8_e4m3fn, float8_e5m2 or float8_e8m0fnu"),
    **dict.fromkeys(("fp6", "float6"), "float6_e2m3fn or float6_e3m2fn"),
    "float4": 'float4_e2m1fn for 4-bit floats. For CUDA\'s vector of four, use "float32" and vectorize',
}
OTHER_E4M3 = (
    "ml_dtypes.float8_e4m3 is not CUDA's e4m3: it has infinities and ends at 240. "
    "CUDA's is float8_e4m3fn, which ends at 448."
)


def as_dtype(spec: Any) -> DType:
    """Return the DType for a name, a NumPy dtype or a scalar type. Raise AlgorithmError if there is none."""
    if isinstance(spec, DType):
        return spec
    given = (spec.__name__ if isinstance(spec, type) else str(spec)).strip().lower()
    if given == "float8_e4m3" and not isinstance(spec, str):
        raise AlgorithmError(OTHER_E4M3)
    name = re.sub(r"^(torch\.|(__)?nv_|__)", "", re.sub(r"[\s-]+", "_", given))
    if name in _AMBIGUOUS:
        raise AlgorithmError(f"The dtype {given!r} does not name one format. Write {_AMBIGUOUS[name]}.")
    if (dtype := DTYPES.get(name) or _ALIASES.get(name)) is None:
        raise AlgorithmError(f"Unsupported dtype {given!r}. {suggest(name, DTYPES, 'dtypes')}")
    return dtype


def promote(a: DType, b: DType) -> DType:
    """Return the type in which `a` and `b` are combined. With any other integer, an index counts as int32."""
    if a is not b:
        a, b = a.computed_as, b.computed_as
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

"""The shapes that tensor cores multiply, and which lane of a warp holds which element."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np

from kernelviz.hardware.devices import Feature
from kernelviz.hardware.warp import WARP_SIZE

Family = Literal["mma", "wmma"]
Role = Literal["a", "b", "c"]

ROW_BYTES = 16  # of an 8 × 8 matrix that ldmatrix loads; also what a WMMA stride must be a multiple of
LDMATRIX = Feature("ldmatrix", 75)

# The element types, by their names in PTX.
ELEMENTS: dict[str, np.dtype[Any]] = {
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "s8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
    "f32": np.dtype(np.float32),
    "tf32": np.dtype(np.float32),
    "s32": np.dtype(np.int32),
    "f64": np.dtype(np.float64),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
# The input types that schedules and scripts can multiply, with their names in PTX.
INPUTS = {"float16": "f16", "bfloat16": "bf16", "int8": "s8", "uint8": "u8"}


class Shape(NamedTuple):
    """The shape of a matrix multiplication: A is m × k, B is k × n, and C is m × n."""

    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}"


@dataclass(frozen=True)
class Fragment:
    """One matrix whose elements are distributed over the lanes of a warp.

    PTX specifies the layout for mma. It leaves that of WMMA unspecified, so mma's layout is used for both.
    """

    family: Family
    role: Role
    shape: Shape
    element: str

    @property
    def dtype(self) -> np.dtype[Any]:
        return ELEMENTS[self.element]

    @property
    def extents(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        m, n, k = self.shape
        return {"a": (m, k), "b": (k, n), "c": (m, n)}[self.role]

    @property
    def per_lane(self) -> int:
        rows, columns = self.extents
        return rows * columns // WARP_SIZE

    @property
    def per_register(self) -> int:
        return max(1, 4 // self.dtype.itemsize)

    @property
    def registers(self) -> int:
        """The number of registers with distinct elements in a lane. A float16 WMMA input repeats them to fill eight."""
        return self.per_lane // self.per_register

    @property
    def alignment(self) -> int:
        """The alignment that a WMMA tile's address needs, in bytes. Tiles of 8-bit integers are only 16 bytes wide."""
        return 16 if self.dtype.itemsize == 1 else 32

    @property
    def places(self) -> Any:
        """The row-major position in the matrix of every element of every lane, with shape (32, per_lane)."""
        return _places(self)


@functools.cache
def _places(fragment: Fragment) -> Any:
    # Each group of four lanes shares a line (a row of A or C, or a column of B), and each lane takes a run of it.
    rows, columns = fragment.extents
    run = 2 if fragment.role == "c" else fragment.per_register
    lane = np.arange(WARP_SIZE)[:, None]
    patch, within = np.divmod(np.arange(fragment.per_lane), run)
    along, across = np.divmod(patch, (columns if fragment.role == "b" else rows) // 8)
    line = 8 * across + lane // 4
    place = (4 * along + lane % 4) * run + within
    return place * columns + line if fragment.role == "b" else line * columns + place


@dataclass(frozen=True)
class Multiplication:
    """One warp's multiplication D = A × B + C. The fields `a` to `d` are the matrices' element types."""

    family: Family
    shape: Shape
    a: str
    b: str
    c: str
    d: str

    @classmethod
    def of(cls, family: Family, shape: Shape, inputs: str) -> Multiplication:
        """Return the multiplication of two matrices of type `inputs`, with a 32-bit accumulator."""
        total = "s32" if inputs in ("s8", "u8") else "f32"
        return cls(family, shape, inputs, inputs, total, total)

    @functools.cached_property
    def fragments(self) -> tuple[Fragment, ...]:
        """The fragments of A, B, C and D."""
        roles: tuple[Role, ...] = ("a", "b", "c", "c")
        elements = (self.a, self.b, self.c, self.d)
        return tuple(Fragment(self.family, role, self.shape, e) for role, e in zip(roles, elements, strict=True))

    @property
    def name(self) -> str:
        return "wmma::mma_sync" if self.family == "wmma" else f"mma.sync.{self.shape}"

    @property
    def feature(self) -> Feature:
        inputs = next(name for name, element in INPUTS.items() if element == self.a)
        if self.family == "wmma":
            return Feature(f"WMMA on {inputs}", {"f16": 70, "bf16": 80}.get(self.a, 72))
        return Feature(f"{self.name} on {inputs}", 75 if (self.a, self.shape.k) == ("f16", 8) else 80)


def shapes_for(family: Family, inputs: str) -> tuple[Shape, ...]:
    """Return the shapes that schedules and scripts can multiply, the one with the largest k first."""
    if family == "wmma":
        return (Shape(16, 16, 16),)
    depth = 2 * ROW_BYTES // ELEMENTS[inputs].itemsize
    return Shape(16, 8, depth), Shape(16, 8, depth // 2)


def multiplies_on_tensor_cores(source: str) -> bool:
    """Return whether CUDA source calls WMMA, or has mma in its inline PTX."""
    return bool(re.search(r"\bmma_sync\s*\(|\bmma(\.mma)?\.sync\.aligned", source))

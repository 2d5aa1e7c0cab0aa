"""Calls that use tensor cores. A whole warp makes each of them together, except `PackRegister`.

For mma, a fragment is a run of registers in a local array. For WMMA it is one element of a local array that
`DeclareFragments` has declared.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from kernelviz.hardware.features import Feature
from kernelviz.hardware.fragments import LDMATRIX, Fragment, Multiplication
from kernelviz.hardware.warp import WARP_SIZE
from kernelviz.ir.expr import Intrinsic, Use

_STEPS_PER_PRODUCT = 20


@dataclass(frozen=True)
class LoadMatrices(Intrinsic):
    """`ldmatrix`. Takes the first register to fill, and the row whose address this lane gives."""

    count: int
    is_transposed: bool

    @property
    def feature(self) -> Feature:
        return LDMATRIX

    @property
    def pointers(self) -> Mapping[int, Use]:
        return {0: "write", 1: "read"}


@dataclass(frozen=True)
class PackRegister(Intrinsic):
    """Takes the narrow values that fill 32 bits, the lowest first."""

    @property
    def steps(self) -> int:
        return 10


@dataclass(frozen=True)
class MultiplyFragments(Intrinsic):
    """Takes C, A and B, and adds A × B to C."""

    multiplication: Multiplication

    @property
    def feature(self) -> Feature:
        return self.multiplication.feature

    @property
    def pointers(self) -> Mapping[int, Use]:
        return {0: "update", 1: "read", 2: "read"}

    @property
    def steps(self) -> int:
        """As for the same products one at a time: checking them against NumPy is what takes long."""
        return _STEPS_PER_PRODUCT * math.prod(self.multiplication.shape) // WARP_SIZE


@dataclass(frozen=True)
class WmmaCall(Intrinsic):
    fragment: Fragment
    is_row_major: bool = True  # in memory

    @property
    def pointers(self) -> Mapping[int, Use]:
        return {0: "write"}


@dataclass(frozen=True)
class DeclareFragments(WmmaCall):
    """Takes an element of the array."""


@dataclass(frozen=True)
class ClearFragment(WmmaCall):
    """Takes the fragment."""


@dataclass(frozen=True)
class LoadFragment(WmmaCall):
    """Takes the fragment, the tile's first element and its stride."""

    @property
    def pointers(self) -> Mapping[int, Use]:
        return {0: "write", 1: "read"}


@dataclass(frozen=True)
class StoreFragment(WmmaCall):
    """Takes the tile's first element, the fragment and the tile's stride."""

    @property
    def pointers(self) -> Mapping[int, Use]:
        return {0: "write", 1: "read"}

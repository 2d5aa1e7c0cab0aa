"""The first tensor-core call on each line, kept for pictures. Each array has a row for every thread of one block."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from kernelviz.hardware.fragments import Multiplication
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.memory import Region


@dataclass(frozen=True, eq=False)
class MultiplyCall:
    line: int
    active: Array
    what: Multiplication
    elements: tuple[Array, ...]  # of A, B and the result


@dataclass(frozen=True, eq=False)
class LdmatrixCall:
    line: int
    active: Array
    matrices: int
    is_transposed: bool
    region: Region
    offsets: Array  # bytes from the buffer's start


TileCall: TypeAlias = MultiplyCall | LdmatrixCall

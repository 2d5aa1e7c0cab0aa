"""Slices of a script's arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from kernelviz.errors import AlgorithmError

if TYPE_CHECKING:
    from kernelviz.lang.script.arrays import Array


def read_slice(array: Array, key: Any) -> Any:
    _refuse(array)


def write_slice(array: Array, key: Any, value: Any) -> None:
    _refuse(array)


def _refuse(array: Array) -> NoReturn:
    raise AlgorithmError(f"{array._buffer.name} cannot be sliced. Give each dimension an index, as in A[i, k].")

"""Read the declarations of `__shared__` arrays, because debug information omits those inside functions."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kernelviz.cuda.c_types import C_TYPES, HEADERS
from kernelviz.cuda.read import c_arithmetic
from kernelviz.cuda.read.scanner import integer_macros, without_attributes, without_comments

# The first of these words that a declaration contains gives its type: `unsigned long long` matches "long".
_TYPES: dict[str, Any] = {
    "float": "f4",
    "double": "f8",
    **{C_TYPES[dtype].strip("_"): dtype.numpy for dtype in HEADERS},
    "bool": "?",
    "size_t": "u8",
    **{f"{sign}int{bits}_t": f"{sign or 'i'}{bits // 8}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "long": "i8",
    "int": "i4",
    "uint": "u4",
    "unsigned": "u4",
}


class SharedArray(NamedTuple):
    """A `__shared__` array as it is declared."""

    name: str
    dtype: np.dtype[Any] | None
    extents: tuple[int | None, ...]  # None where the text alone cannot tell


def find_shared_arrays(text: str, defines: Mapping[str, str]) -> tuple[SharedArray, ...]:
    macros = {**integer_macros(text), **defines}
    found = []
    for declaration in re.findall(r"\b__shared__\b([^;{}]*+)", without_comments(text)):
        plain = without_attributes(declaration, ("__align__", "alignas"))
        dtype, lanes = _element(re.split(r"[\[,]", plain)[0])
        for name, extents in re.findall(r"\b(\w++)\s*+((?:\[[^\[\]]*+\]\s*+)*+)(?:,|$)", plain):
            shape = tuple(_number(extent, macros) for extent in re.findall(r"\[([^\]]*)\]", extents))
            found.append(SharedArray(name, dtype, shape + lanes))
    return tuple(found)


def layout_of(
    name: str, nbytes: int, alignment: int, declared: tuple[SharedArray, ...]
) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """Return the element type and shape of a shared array, of which PTX has only the size and alignment."""
    guess = np.dtype(f"u{math.gcd(nbytes, alignment if alignment <= 8 else 4)}")
    for array in declared:
        dtype = array.dtype or guess
        unknown = array.extents.count(None)
        rest, remainder = divmod(nbytes, dtype.itemsize * math.prod(extent or 1 for extent in array.extents))
        if array.name == name and not remainder:
            if unknown == 1 or (not unknown and rest == 1):
                return dtype, tuple(extent or rest for extent in array.extents)
            guess = dtype
    return guess, (nbytes // guess.itemsize,)


def _element(head: str) -> tuple[np.dtype[Any] | None, tuple[int, ...]]:
    """Return the number type that `head` declares, and the extra axis of a vector type: (4,) for `float4`."""
    words = [word.strip("_") for word in re.findall(r"\w+", head)[:-1]] if "*" not in head else []
    for type_name, spec in _TYPES.items():
        for word in words:
            if found := re.fullmatch(f"{type_name}([234]?)", word):
                dtype = np.dtype(f"u{np.dtype(spec).itemsize}" if "unsigned" in words else spec)
                return dtype, tuple(map(int, found[1]))
    return None, ()


def _number(text: str, macros: Mapping[str, str]) -> int | None:
    with contextlib.suppress(ValueError, KeyError, ZeroDivisionError):
        return max(c_arithmetic.evaluate(c_arithmetic.expand_macros(text, macros), {}), 0) or None
    return None

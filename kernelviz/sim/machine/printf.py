"""Format a device `printf` by C's rules. Where C leaves a choice to the implementation, this matches Linux."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

_SPECIFIER = re.compile(r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|z|j|t|L)?([diouxXeEfFgGaAcsp%])")
_MAX_FIELD = 1024


def format_text(template: str, read: Callable[[int, np.dtype[Any]], Any], read_text: Callable[[int], str]) -> str:
    """Return the text that `printf` prints for `template`.

    `read(offset, dtype)` returns an argument from the packed list, where each is aligned to its size.
    `read_text(address)` returns the string at an address.
    """
    offset = 0

    def take(type_name: str) -> Any:
        nonlocal offset
        dtype = np.dtype(type_name)
        offset += -offset % dtype.itemsize + dtype.itemsize
        return read(offset - dtype.itemsize, dtype).item()

    def replace(found: re.Match[str]) -> str:
        flags, width_text, precision_text, length, kind = found.groups()
        if kind == "%":
            return "%"
        width = take("int32") if width_text == "*" else int(width_text or 0)
        if width < 0:
            flags += "-"
        width = min(abs(width), _MAX_FIELD)
        precision = None
        if precision_text is not None:
            asked = take("int32") if precision_text == "*" else int(precision_text or 0)
            precision = None if asked < 0 else min(asked, _MAX_FIELD)

        if kind == "c":
            return _pad("", chr(take("int32") & 0xFF), flags, width, may_use_zeros=False)
        if kind == "s":
            address = take("int64")
            text = read_text(address)[:precision] if address else "(null)"
            return _pad("", text, flags, width, may_use_zeros=False)
        if kind == "p":
            address = take("uint64")
            return _pad("", hex(address) if address else "(nil)", flags, width, may_use_zeros=False)
        if kind in "eEfFgGaA":
            number = take("float64")
            prefix, digits = _float_parts(number, kind, flags, precision)
            return _pad(prefix, digits, flags, width, may_use_zeros=math.isfinite(number))
        family = "int" if kind in "di" else "uint"
        value = take(f"{family}{64 if length in ('l', 'll', 'z', 'j', 't') else 32}")
        if length in ("h", "hh"):
            value = np.int64(value).astype(f"{family}{16 if length == 'h' else 8}").item()
        prefix, digits = _integer_parts(value, kind, flags, precision)
        return _pad(prefix, digits, flags, width, may_use_zeros=precision is None)

    return _SPECIFIER.sub(replace, template)


def _pad(prefix: str, digits: str, flags: str, width: int, *, may_use_zeros: bool) -> str:
    """Fill a field to its width. Zeros go between the prefix, which is a sign or 0x, and the digits."""
    if "-" in flags:
        return (prefix + digits).ljust(width)
    if "0" in flags and may_use_zeros:
        return prefix + digits.rjust(width - len(prefix), "0")
    return (prefix + digits).rjust(width)


def _sign(is_negative: bool, flags: str) -> str:
    return "-" if is_negative else next((flag for flag in "+ " if flag in flags), "")


def _integer_parts(value: int, kind: str, flags: str, precision: int | None) -> tuple[str, str]:
    """Return an integer's prefix and its digits."""
    digits = format(abs(value), kind if kind in "oxX" else "d") if value else ""
    digits = digits.zfill(1 if precision is None else precision)
    if kind in "di":
        return _sign(value < 0, flags), digits
    if "#" in flags and kind == "o" and not digits.startswith("0"):
        return "", "0" + digits
    if "#" in flags and kind in "xX" and value:
        return "0" + kind, digits
    return "", digits


def _float_parts(number: float, kind: str, flags: str, precision: int | None) -> tuple[str, str]:
    """Return a float's prefix and its digits. A NaN has a sign too."""
    prefix = _sign(math.copysign(1, number) < 0, flags)
    keeps_point = "#" in flags
    if not math.isfinite(number):
        digits = str(abs(number))
    elif kind in "aA":
        prefix += "0x"
        digits = _hexadecimal(abs(number), precision, keeps_point)
    else:
        digits = format(abs(number), f"{'#' if keeps_point else ''}.{6 if precision is None else precision}{kind}")
    return (prefix.upper(), digits.upper()) if kind.isupper() else (prefix, digits)


def _hexadecimal(number: float, precision: int | None, keeps_point: bool) -> str:
    """Return the digits of `%a`, such as "1.8p+1" for 3."""
    mantissa, exponent = number.hex().removeprefix("0x").split("p")
    whole, fraction = mantissa.split(".")
    if precision is None:
        fraction = fraction.rstrip("0")
    else:
        rounded = round(Fraction(int(whole + fraction, 16), 16 ** len(fraction)) * 16**precision)
        digits = f"{rounded:0{precision + 1}x}"
        whole = digits[0]
        fraction = digits[1:]
    return f"{whole}{'.' if fraction or keeps_point else ''}{fraction}p{exponent}"

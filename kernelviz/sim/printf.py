"""Format a device `printf`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kernelviz.sim.lanes import Mask
from kernelviz.sim.machine import Machine

_SPECIFIER = re.compile(r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|z|j|t|L)?([diouxXeEfFgGaAcsp%])")
_MAX_FIELD = 1024
MAX_PRINTF_CALLS = 10_000


def printing_threads(machine: Machine, mask: Mask) -> Iterator[tuple[int, int]]:
    """The place of each thread whose text there is still room for. The caller adds it to `machine.printed`."""
    batch, printed = machine.batch, machine.printed
    active = batch.spread(batch.active(mask), batch.blocks)
    for row, thread in np.argwhere(active)[: max(0, MAX_PRINTF_CALLS + 1 - len(printed))].tolist():
        if len(printed) == MAX_PRINTF_CALLS:
            printed.append(f"[printf calls after the first {MAX_PRINTF_CALLS:,} are left out]\n")
        else:
            yield row, thread


def format_text(template: str, read: Callable[[int, np.dtype[Any]], Any], read_text: Callable[[int], str]) -> str:
    """`read(offset, dtype)` gives an argument from the packed list, where each is aligned to its size."""
    offset = 0

    def take(type_name: str) -> Any:
        nonlocal offset
        dtype = np.dtype(type_name)
        offset += -offset % dtype.itemsize + dtype.itemsize
        return read(offset - dtype.itemsize, dtype).item()

    def replace(found: re.Match[str]) -> str:
        flags, width, precision, length, kind = found.groups()
        if kind == "%":
            return "%"
        width, precision = (
            part and str(np.clip(take("int32") if part == "*" else int(part), -_MAX_FIELD, _MAX_FIELD))
            for part in (width, precision)
        )
        layout = f"%{flags}{width}{'' if precision is None else '.' + precision.lstrip('-')}"
        if kind in "sp":
            address = take("int64")
            return str((layout + "s") % (read_text(address) if kind == "s" else hex(address)))
        if kind in "eEfFgGaA":
            return str((layout + "s") % take("float64").hex() if kind in "aA" else (layout + kind) % take("float64"))
        is_long, is_signed = length in ("l", "ll", "z", "j", "t"), kind in "di"
        value = take(f"{'int' if is_signed else 'uint'}{64 if is_long else 32}")
        if length in ("h", "hh"):
            value = np.int64(value).astype(f"{'i' if is_signed else 'u'}{2 if length == 'h' else 1}").item()
        return str((layout + kind) % (value & 0xFF if kind == "c" else value))

    return _SPECIFIER.sub(replace, template)

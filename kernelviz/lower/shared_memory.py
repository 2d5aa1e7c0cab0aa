"""Check a block's shared memory against the device. Past 48 KiB it must be dynamic."""

from __future__ import annotations

import itertools
from dataclasses import replace

from kernelviz.hardware.devices import DEFAULT_SHARED_BYTES, Device
from kernelviz.hardware.limits import check_shared_bytes
from kernelviz.ir.stmt import Allocate, Function, Stmt, map_statements


def fit_shared_memory(function: Function, device: Device | None) -> Function:
    buffers = function.allocations("shared")
    unit = max((s.alignment for s in function.body if isinstance(s, Allocate)), default=16)
    *starts, total = itertools.accumulate((b.nbytes + -b.nbytes % unit for b in buffers), initial=0)
    check_shared_bytes(total, device, ", ".join(f"{buffer.name}: {buffer.nbytes:,}" for buffer in buffers))
    if total <= DEFAULT_SHARED_BYTES:
        return function
    offsets = dict(zip(buffers, starts, strict=True))

    def place(stmt: Stmt) -> Stmt:
        return replace(stmt, dynamic_offset=offsets.get(stmt.buffer)) if isinstance(stmt, Allocate) else stmt

    return replace(function, body=map_statements(function.body, place), dynamic_shared_bytes=total)

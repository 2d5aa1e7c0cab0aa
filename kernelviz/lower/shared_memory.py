"""Lay out a block's shared memory, and check its size against the device."""

from __future__ import annotations

import itertools
from dataclasses import replace

from kernelviz.hardware.devices import DEFAULT_SHARED_BYTES, Device
from kernelviz.hardware.limits import check_shared_bytes
from kernelviz.ir.calls import LoadFragment, StoreFragment
from kernelviz.ir.stmt import Allocate, Do, Function, Stmt, map_statements, statements


def align_wmma_tiles(function: Function) -> Function:
    """Align the shared buffers that WMMA loads or stores to 32 bytes, and mark those that it stores as private.

    Each warp stores to its own part of such a buffer, so the buffer needs no `__syncthreads()`.
    """
    calls = [stmt.call for stmt in statements(function.body) if isinstance(stmt, Do)]
    calls = [call for call in calls if isinstance(call.what, LoadFragment | StoreFragment)]
    if not calls:
        return function
    used = {pointer.buffer for call in calls for pointer in call.pointed_at("read", "write")}
    stored = {pointer.buffer for call in calls for pointer in call.pointed_at("write")}
    body = (replace(s, alignment=32) if isinstance(s, Allocate) and s.buffer in used else s for s in function.body)
    private = function.private | stored.intersection(function.allocations("shared"))
    return replace(function, body=tuple(body), private=private)


def lay_out_dynamic_shared_memory(function: Function) -> Function:
    """Give each shared buffer an offset in dynamic shared memory, if together they exceed the static 48 KiB."""
    buffers = function.allocations("shared")
    unit = max((s.alignment for s in function.body if isinstance(s, Allocate)), default=16)
    *starts, total = itertools.accumulate((b.nbytes + -b.nbytes % unit for b in buffers), initial=0)
    if total <= DEFAULT_SHARED_BYTES:
        return function
    offsets = dict(zip(buffers, starts, strict=True))

    def place(stmt: Stmt) -> Stmt:
        return replace(stmt, dynamic_offset=offsets.get(stmt.buffer)) if isinstance(stmt, Allocate) else stmt

    return replace(function, body=map_statements(function.body, place), dynamic_shared_bytes=total)


def check_shared_memory(function: Function, device: Device | None) -> None:
    """Raise LaunchError if a block needs more shared memory than `device` has. Static shared memory always fits."""
    if function.dynamic_shared_bytes:
        sizes = ", ".join(f"{buffer.name}: {buffer.nbytes:,}" for buffer in function.allocations("shared"))
        check_shared_bytes(function.dynamic_shared_bytes, device, sizes)

"""Calls that the lanes of a warp make together."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernelviz.hardware.warp import FULL_MASK, SHUFFLE_WIDTHS, WARP_SIZE, ShuffleMode, shuffle_source
from kernelviz.sim.machine import poison
from kernelviz.sim.machine.events import Shuffle
from kernelviz.sim.machine.lanes import Batch, Lanes, Mask, both, rows_of
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.memory import take_by_row
from kernelviz.sim.machine.poison import Cause, Poisoned, plain
from kernelviz.sim.machine.widened import moved

LANES = np.arange(WARP_SIZE, dtype=np.uint32)


def check_members(machine: Machine, name: str, members: Lanes, mask: Mask, alive: Mask, line: int) -> None:
    """The rules of a warp-wide call: each caller is in its mask, and each live lane of that mask calls alike."""
    batch = machine.batch
    if mask is None and not members.ndim and members == FULL_MASK:
        return
    if (unnamed := both(mask, (members >> batch.lane.astype(np.uint32)) & 1 == 0)).any():
        place = batch.first_of(unnamed)
        text = (
            f"calls {name} with mask {int(batch.pick(members, place)):#010x}, which leaves out its own lane, "
            f"{place[1] % WARP_SIZE}. Each caller must be in its mask."
        )
        machine.reporter.add("shuffle", line, place, text)
        return
    missing = lanes_missing(batch, members, mask, alive)
    if missing.any():
        place = batch.first_of(missing != 0)
        lanes = int(batch.pick(missing, place))
        lane = (lanes & -lanes).bit_length() - 1
        text = (
            f"calls {name} with mask {int(batch.pick(members, place)):#010x}, but lane {lane} of that mask does not "
            "make the same call. Move the call out of the condition, or name only the lanes that take part."
        )
        other = machine.reporter.identify((place[0], place[1] - place[1] % WARP_SIZE + lane))
        machine.reporter.add("shuffle", line, place, text, other=other)


def lanes_missing(batch: Batch, members: Lanes, mask: Mask, alive: Mask) -> Lanes:
    """For each thread in `mask`, the live lanes that it names but that do not call with the same members."""
    rows = rows_of(members, mask)
    live = batch.ballot(alive)
    missing: Lanes = np.uint32(0)
    for bits in np.unique(batch.spread(members, rows)[batch.spread(batch.active(mask), rows)]):
        callers = both(mask, batch.spread(members == bits))
        missing = np.where(callers, bits & live & ~batch.ballot(callers), missing)
    return missing


def shuffle(
    machine: Machine,
    mode: ShuffleMode,
    members: Lanes,
    value: Lanes,
    operand: Lanes,
    width: Lanes,
    mask: Mask,
    line: int,
    stop: Lanes = None,
) -> tuple[Lanes, Lanes]:
    """What each thread receives, and whether its source was in range."""
    batch = machine.batch
    if (odd := both(mask, ~np.isin(width, SHUFFLE_WIDTHS))).any():
        place = batch.first_of(odd)
        text = f"shuffles with width {batch.pick(width, place)}. The width must be 1, 2, 4, 8, 16 or 32."
        machine.reporter.add("shuffle", line, place, text)
    width = np.where(np.isin(width, SHUFFLE_WIDTHS), width, WARP_SIZE)
    lane, in_range = shuffle_source(mode, batch.lane, plain(operand).astype(np.intp), width, stop)
    source = np.minimum(batch.thread - batch.lane + lane, batch.threads - 1)
    result = moved(lambda own: take_by_row(batch.spread(own), source), plain(value))
    if machine.options.check:
        present = ((members & batch.ballot(mask)) >> lane.astype(np.uint32)) & 1 != 0
        origin = take_by_row(batch.spread(value.origin), source) if type(value) is Poisoned else 0
        if type(value) is Poisoned or type(operand) is Poisoned or not present.all():
            absent = machine.reporter.origins.pack(Cause("shuffle", line, None), lane, batch.thread)
            origin = np.maximum(np.where(present, origin, absent), poison.origin_of(operand))
            result = poison.poisoned(result, origin, mask)
            if type(value) is Poisoned and value.bits is not None:
                defined = ~take_by_row(batch.spread(poison.undefined_bits(value)), source)
                result = poison.without_bits(result, defined * (present & (poison.origin_of(operand) == 0)))
    if "on_shuffle" in machine.events.heard:
        machine.events.on_shuffle(Shuffle(line, mode, mask, members, operand, width, lane, value, result))
    return result, in_range


def sync_warp(machine: Machine, members: Lanes, mask: Mask) -> None:
    if machine.options.check:
        machine.ordering.sync_warp(members, mask)


def vote(machine: Machine, kind: str, members: Lanes, condition: Lanes, mask: Mask) -> Lanes:
    batch = machine.batch
    voters = members & batch.ballot(mask)
    ayes = members & batch.ballot(both(mask, plain(condition)))
    result = {"ballot": ayes, "any": ayes != 0, "all": ayes == voters, "uni": (ayes == 0) | (ayes == voters)}[kind]
    return undefined_if_any(result, condition, machine, members, mask)


def partners(machine: Machine, members: Lanes, mask: Mask, value: Lanes) -> tuple[Any, Any]:
    """For each thread, along a last axis: its warp's 32 values, and which of them take part."""
    batch = machine.batch
    takes_part = (members & batch.ballot(mask))[:, :, None] >> LANES & 1 != 0
    return np.broadcast_arrays(batch.by_thread(batch.by_warp(value, 0)), takes_part)  # type: ignore[return-value]


def undefined_if_any(result: Lanes, value: Lanes, machine: Machine, members: Lanes, mask: Mask) -> Lanes:
    if type(value) is not Poisoned:
        return result
    origins, takes_part = partners(machine, members, mask, value.origin)
    return poison.poisoned(result, origins.max(axis=2, where=takes_part, initial=0), mask)

"""Warp-level calls, which the lanes of a warp make together: shuffles, votes and `__syncwarp`."""

from __future__ import annotations

import numpy as np

from kernelviz.hardware.warp import FULL_MASK, SHUFFLE_WIDTHS, WARP_SIZE, ShuffleMode, shuffle_source
from kernelviz.sim.machine import poison
from kernelviz.sim.machine.events import ShuffleEvent
from kernelviz.sim.machine.lanes import Array, Batch, Lanes, Mask, both, rows_of, uniform
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.memory import take_by_row
from kernelviz.sim.machine.poison import Cause, Poisoned, RegisterValue, plain
from kernelviz.sim.machine.widened import moved

LANES = np.arange(WARP_SIZE, dtype=np.uint32)


def check_members(machine: Machine, name: str, members: Lanes, mask: Mask, alive: Mask, line: int) -> None:
    """Report a caller that is not in its own `members` mask, or a live lane of that mask that misses the call."""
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
    """Return, for each thread in `mask`, the live lanes in its `members` that do not call with the same mask."""
    rows = rows_of(members, mask)
    live = batch.ballot(alive)
    missing = uniform(0, np.uint32)
    for bits in np.unique(batch.spread(members, rows)[batch.active(mask, rows)]):
        callers = both(mask, batch.spread(members == bits))
        missing = np.where(callers, bits & live & ~batch.ballot(callers), missing)
    return missing


def shuffle(
    machine: Machine,
    mode: ShuffleMode,
    members: Lanes,
    value: RegisterValue,
    operand: RegisterValue,
    width: Lanes,
    mask: Mask,
    line: int,
    stop: Lanes | None = None,
) -> tuple[RegisterValue, Lanes]:
    """Return the value that each thread receives from a shuffle, and whether its source lane was in range."""
    batch = machine.batch
    if (invalid := both(mask, ~np.isin(width, SHUFFLE_WIDTHS))).any():
        place = batch.first_of(invalid)
        text = f"shuffles with width {batch.pick(width, place)}. The width must be 1, 2, 4, 8, 16 or 32."
        machine.reporter.add("shuffle", line, place, text)
    width = np.where(np.isin(width, SHUFFLE_WIDTHS), width, WARP_SIZE)
    lane, in_range = shuffle_source(mode, batch.lane, plain(operand).astype(np.intp), width, stop)
    source = np.minimum(batch.thread - batch.lane + lane, batch.threads - 1)
    result: RegisterValue = moved(lambda own: take_by_row(batch.spread(own), source), plain(value))
    if machine.options.check:
        present = ((members & batch.ballot(mask)) >> lane.astype(np.uint32)) & 1 != 0
        if type(value) is Poisoned or type(operand) is Poisoned or not present.all():
            origin = take_by_row(batch.spread(poison.origin_of(value)), source)
            absent = machine.reporter.origins.pack(Cause("shuffle", line, None), lane, batch.thread)
            origin = np.maximum(np.where(present, origin, absent), poison.origin_of(operand))
            result = poison.poisoned(result, origin, mask)
            if type(value) is Poisoned and value.bits is not None:
                defined = ~take_by_row(batch.spread(poison.undefined_bits(value)), source)
                result = poison.without_bits(result, defined * (present & (poison.origin_of(operand) == 0)))
    if "on_shuffle" in machine.events.heard:
        machine.events.on_shuffle(ShuffleEvent(line, mode, mask, members, operand, width, lane, value, result))
    return result, in_range


def sync_warp(machine: Machine, members: Lanes, mask: Mask) -> None:
    if machine.options.check:
        machine.ordering.sync_warp(members, mask)


def vote(machine: Machine, kind: str, members: Lanes, condition: RegisterValue, mask: Mask) -> RegisterValue:
    """Return the result of the "ballot", "any", "all" or "uni" vote on `condition` among the lanes in `members`."""
    batch = machine.batch
    voters = members & batch.ballot(mask)
    in_favour = members & batch.ballot(both(mask, plain(condition)))
    result = {
        "ballot": in_favour,
        "any": in_favour != 0,
        "all": in_favour == voters,
        "uni": (in_favour == 0) | (in_favour == voters),
    }[kind]
    return undefined_if_any(result, condition, machine, members, mask)


def partners(machine: Machine, members: Lanes, mask: Mask, value: Lanes) -> tuple[Array, ...]:
    """Return, along a last axis for each thread, the 32 values of its warp and whether each lane takes part."""
    batch = machine.batch
    takes_part = (members & batch.ballot(mask))[:, :, None] >> LANES & 1 != 0
    return np.broadcast_arrays(batch.by_thread(batch.by_warp(value, 0)), takes_part)


def undefined_if_any(
    result: Lanes, value: RegisterValue, machine: Machine, members: Lanes, mask: Mask
) -> RegisterValue:
    """Return `result`, made undefined for each thread if `value` is undefined in a lane that takes part with it."""
    if type(value) is not Poisoned:
        return result
    origins, takes_part = partners(machine, members, mask, value.origin)
    return poison.poisoned(result, origins.max(axis=2, where=takes_part, initial=0), mask)

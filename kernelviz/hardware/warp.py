"""The rules of a warp: which lane a shuffle reads, and what a memory request costs.

A request is one load or store by a warp. In an array of `addresses`, each row has the 32 byte addresses of one request,
with -1 for an inactive lane.
"""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

WARP_SIZE = 32
FULL_MASK = 0xFFFFFFFF
SECTOR_BYTES = 32
BANKS = 32
BANK_BYTES = 4
SHUFFLE_WIDTHS = (1, 2, 4, 8, 16, 32)

ShuffleMode = Literal["index", "up", "down", "xor"]
SHUFFLE_INTRINSICS: dict[ShuffleMode, str] = {
    "index": "__shfl_sync",
    "up": "__shfl_up_sync",
    "down": "__shfl_down_sync",
    "xor": "__shfl_xor_sync",
}


def warps_in(threads: int) -> int:
    return -(-threads // WARP_SIZE)


def shuffle_source(mode: ShuffleMode, lane: Any, operand: Any, width: Any, stop: Any = None) -> tuple[Any, Any]:
    """Return the lane that each `lane` reads, and whether it was in range. Out of range, a lane reads itself.

    PTX can end the range early, at position `stop` in each group of `width` lanes.
    """
    first = lane - lane % width
    operand = operand & (WARP_SIZE - 1)
    match mode:
        case "index":
            source = first + (operand & (width - 1))
        case "up":
            source = lane - operand
        case "down":
            source = lane + operand
        case "xor":
            source = lane ^ operand
    # Only "up" has a lower limit: xor may read an earlier group.
    if stop is None:
        stop = 0 if mode == "up" else width - 1
    limit = first + (stop & (width - 1))
    in_range = source >= limit if mode == "up" else source <= limit
    return np.where(in_range, source, lane), in_range


def count_sectors_and_least(addresses: Any, size: int) -> tuple[Any, Any]:
    """Return each request's sectors, and the fewest that could hold its distinct accesses of `size` bytes."""
    ordered, is_new = _distinct(addresses)
    least = -(-is_new.sum(axis=1) * size // SECTOR_BYTES)
    sectors = ordered // SECTOR_BYTES
    is_new[:, 1:] &= sectors[:, 1:] != sectors[:, :-1]
    return is_new.sum(axis=1), least


def count_phases(addresses: Any, size: int, is_load: bool) -> Any:
    """Return the number of phases in which shared memory serves each request of `size` bytes a lane.

    Accesses of 8 and 16 bytes take two and four. A load takes half as many if its lanes share addresses in pairs.
    """
    phases = np.full(len(addresses), max(size // BANK_BYTES, 1))
    if is_load and size > BANK_BYTES:
        phases[_shares_with(addresses, 1) | _shares_with(addresses, 2)] //= 2
    return phases


def count_wavefronts(addresses: Any, size: int, is_load: bool) -> tuple[Any, Any]:
    """Return the wavefronts of each shared-memory request, and the number it would take without bank conflicts."""
    unit = max(size, BANK_BYTES)
    most = unit // BANK_BYTES
    wavefronts, ideal = _wavefronts_in_phases(addresses // unit, BANKS // most, most)
    if (paired := count_phases(addresses, size, is_load) < most).any():
        wavefronts[paired], ideal[paired] = _wavefronts_in_phases(addresses[paired] // unit, BANKS // most, most // 2)
    return wavefronts, ideal


def _shares_with(addresses: Any, lane_bit: int) -> Any:
    """Return whether, in each request, the active lanes that differ only in `lane_bit` have the same address."""
    partner = addresses[:, np.arange(WARP_SIZE) ^ lane_bit]
    return ((addresses == partner) | (addresses < 0) | (partner < 0)).all(axis=1)


def _distinct(values: Any) -> tuple[Any, Any]:
    """Return `values` with each row sorted, and a mask of the first occurrence of each non-negative value."""
    ordered = np.sort(values, axis=1)
    is_new = ordered >= 0
    is_new[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    return ordered, is_new


def _wavefronts_in_phases(words: Any, banks: int, phases: int) -> tuple[Any, Any]:
    """Return each request's wavefronts, which in a phase are the most words in one bank, and its active phases."""
    ordered, is_new = _distinct(words.reshape(-1, WARP_SIZE // phases))
    slots = np.arange(len(ordered))[:, None] * banks + (ordered & (banks - 1))
    words_per_bank = np.bincount(slots[is_new], minlength=len(ordered) * banks)
    worst = words_per_bank.reshape(-1, phases, banks).max(axis=2)
    return worst.sum(axis=1), (worst > 0).sum(axis=1)

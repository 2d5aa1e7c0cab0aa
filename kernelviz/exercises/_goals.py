"""The measures of efficiency that exercises set."""

from __future__ import annotations

from collections.abc import Callable

from kernelviz.errors import counted
from kernelviz.exercises._problem import Attempt, Goal, Reading
from kernelviz.hardware.warp import SECTOR_BYTES, WARP_SIZE


def blocks_of(attempt: Attempt) -> int:
    return sum(launch.blocks for launch in attempt.kernel.launches)


def spread(hint: str, outputs: int = 1) -> Goal:
    def measure(attempt: Attempt) -> Reading:
        launch, size = attempt.kernel.launches[-1], attempt.arrays[attempt.output].size
        threads = launch.blocks * launch.threads
        return Reading(size <= outputs * threads, f"{counted(threads, 'thread')} for {size:,}", size / threads)

    text = "A thread for each output" if outputs == 1 else f"A thread for every {outputs} outputs, or more threads"
    return Goal(text, measure, hint, "threads", needs_trace=False)


def one_block(hint: str) -> Goal:
    def measure(attempt: Attempt) -> Reading:
        blocks = blocks_of(attempt)
        return Reading(blocks == 1, counted(blocks, "block"), blocks)

    return Goal("One block", measure, hint, "threads", needs_trace=False)


def many_blocks(hint: str, least: int) -> Goal:
    def measure(attempt: Attempt) -> Reading:
        blocks = attempt.kernel.launches[0].blocks
        return Reading(blocks >= least, counted(blocks, "block"), -blocks)

    return Goal(f"At least {least} blocks in the first launch", measure, hint, "threads", needs_trace=False)


def large_blocks(hint: str, least: int = 128, *, of_whole_warps: bool = True) -> Goal:
    def measure(attempt: Attempt) -> Reading:
        threads = attempt.kernel.launches[0].threads
        return Reading(threads >= least and not (of_whole_warps and threads % WARP_SIZE), counted(threads, "thread"))

    text = f"Blocks of {'whole warps, and of ' * of_whole_warps}{least} threads or more"
    return Goal(text, measure, hint, "threads", needs_trace=False)


def traffic(hint: str, most: float = 1.1) -> Goal:
    def measure(attempt: Attempt) -> Reading:
        ratio = _total(attempt, "sectors") * SECTOR_BYTES / sum(array.nbytes for array in attempt.arrays.values())
        return Reading(ratio <= most, f"{ratio:.2f} times", ratio)

    return Goal(f"Sectors that add up to at most {most:g} times the arrays' size", measure, hint, "memory")


def wide_requests(hint: str, least_bytes: int) -> Goal:
    def measure(attempt: Attempt) -> Reading:
        each = _total(attempt, "sectors") * SECTOR_BYTES / max(_total(attempt, "requests", "global"), 1)
        return Reading(each >= least_bytes, f"{each:.0f} bytes", -each)

    return Goal(f"At least {least_bytes} bytes in the average request", measure, hint, "memory")


def no_conflicts(hint: str) -> Goal:
    def measure(attempt: Attempt) -> Reading:
        conflicts = _total(attempt, "conflicts")
        return Reading(not conflicts, counted(conflicts, "conflict"), conflicts)

    return Goal("No bank conflicts", measure, hint, "memory")


def few_wavefronts(hint: str, most: int) -> Goal:
    """For a matrix product."""

    def measure(attempt: Attempt) -> Reading:
        steps = attempt.sizes["m"] * attempt.sizes["n"] * attempt.sizes["k"] / WARP_SIZE
        ratio = _total(attempt, "wavefronts") / steps
        return Reading(ratio <= most, f"{ratio:.2f}", ratio)

    return Goal(f"At most {counted(most, 'wavefront')} for every 32 multiplications", measure, hint, "code")


def no_shared_memory(hint: str) -> Goal:
    def measure(attempt: Attempt) -> Reading:
        requests = _total(attempt, "requests", "shared")
        return Reading(not requests, counted(requests, "request"), requests)

    return Goal("No shared memory", measure, hint, "code")


def few_barriers(hint: str, most: int, per: str = "in a block", count: Callable[[Attempt], float] = blocks_of) -> Goal:
    """`count` says how many there are of what `per` names."""

    def measure(attempt: Attempt) -> Reading:
        each = attempt.trace.barriers / count(attempt)
        return Reading(each <= most, f"{each:.3g}", each)

    text = f"At most {counted(most, 'barrier')} {per}" if most else "No barriers"
    return Goal(text, measure, hint, "code")


def on_tensor_cores(hint: str) -> Goal:
    def measure(attempt: Attempt) -> Reading:
        is_met = attempt.kernel._program.uses_tensor_cores
        return Reading(is_met, "")

    return Goal("Tensor cores", measure, hint, "loops", needs_trace=False)


def _total(attempt: Attempt, column: str, space: str | None = None) -> int:
    totals = attempt.trace._machine.counters.totals
    return sum(getattr(counts, column) for site, counts in totals.items() if space in (None, site.space))

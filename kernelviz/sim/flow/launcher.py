"""Run one launch on the machine, a batch of blocks at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, SimulationLimitError, counted, is_sequence, whole_number
from kernelviz.sim.flow.contention import blocks_in_small_batch
from kernelviz.sim.flow.cooperating_blocks import in_running_order
from kernelviz.sim.flow.scheduler import Scheduler
from kernelviz.sim.machine.lanes import Batch
from kernelviz.sim.machine.machine import Machine, StopLaunch
from kernelviz.sim.machine.pace import (
    BATCH_THREADS,
    MAX_BATCH_STEPS,
    MAX_BATCH_WORK,
    MAX_WORK,
    Need,
    report_progress,
    work,
)
from kernelviz.sim.machine.races import MAX_THREADS

_BATCH_SHARED_BYTES = 2**24
_BATCH_LOCAL_BYTES = 2**28
_FEW_STEPS = 2000  # up to here a smaller batch is quicker, since its values stay in the CPU's cache
_SMALL_BATCH_THREADS = 2**14
_LARGE_LAUNCH_THREADS = 4 * BATCH_THREADS

# glibc hands freed memory back to the system, which must then clear it again for NumPy's next temporary array.
# Once it has seen a block of this size freed, it keeps that much. That saves a quarter of a large simulation.
np.empty(2**24, np.uint8)


Engine = Scheduler[Any]


def choose_blocks(blocks: Any, launch: Launch) -> Sequence[int]:
    """Return the numbers of the blocks that a user's `blocks=` asks for.

    It is None for all of them, or numbers and (x, y, z) tuples. A negative one counts from the end.
    """
    if blocks is None or (isinstance(blocks, str) and blocks.strip().lower() == "all"):
        return range(launch.blocks)
    is_list = is_sequence(blocks)
    if isinstance(blocks, range):
        _check_thread_count(launch, len(blocks))
    chosen = dict.fromkeys(_block_number(block, launch) for block in (blocks if is_list else [blocks]))
    if not chosen:
        raise ArgumentError("blocks= is empty. Give at least one block, such as blocks=[0].")
    return list(chosen)


def _block_number(block: Any, launch: Launch) -> int:
    is_position = is_sequence(block)
    given = [
        whole_number(part, "A block in blocks=", ArgumentError, None) for part in (block if is_position else [block])
    ]
    extents = launch.grid if is_position else (launch.blocks,)
    if len(given) > len(extents) or not all(-e <= part < e for part, e in zip(given, extents, strict=False)):
        raise ArgumentError(
            f"There is no block {block!r} in the grid {launch.grid} of {launch.name}. "
            f"Give a number from 0 to {launch.blocks - 1}, or (x, y, z)."
        )
    return sum(part % extents[axis] * math.prod(extents[:axis]) for axis, part in enumerate(given))


def launch_work(steps: float, blocks: int, threads: int) -> float:
    """Return the work of simulating `blocks` blocks of `threads` threads that each take `steps`."""
    per_batch = min(blocks, max(1, BATCH_THREADS // threads))
    return work(steps, per_batch * threads) * blocks / per_batch


def run_launch(machine: Machine, engine: Engine, launch: Launch, blocks: Sequence[int]) -> None:
    """Run `blocks` of a launch. Raise SimulationLimitError if that is too much work."""
    _check_thread_count(launch, blocks.stop if isinstance(blocks, range) else len(blocks))
    blocks = in_running_order(launch, blocks)
    machine.start_launch(launch, blocks)
    steps = engine.steps
    done = 0
    while done < len(blocks):
        if steps is not None and not machine.options.budget:
            _check_work(launch, steps, len(blocks) - done)
        count = _blocks_in_batch(engine, launch, steps, len(blocks))
        if Need("run all blocks at once", launch.name) in machine.options.needs:
            count = len(blocks)
        elif Need("run few blocks at once", launch.name) in machine.options.needs:
            count = min(count, blocks_in_small_batch(launch))
        batch = Batch(launch.grid, launch.block, np.array(blocks[done : done + count], np.int64), done, launch.cluster)
        step_limit = min(MAX_BATCH_STEPS, MAX_BATCH_WORK / work(1, batch.blocks * batch.threads))
        machine.start_batch(batch, steps, math.inf if engine.steps else step_limit)
        try:
            with np.errstate(all="ignore"):
                engine.run_batch()
        except SimulationLimitError:
            if not machine.reporter.findings:
                raise
            raise StopLaunch from None  # a fault may well be why it runs so long, and is worth more than a refusal
        finally:
            machine.finish_batch()
        steps = engine.steps or machine.steps
        done += batch.blocks
        report_progress(done / len(blocks))


def _blocks_in_batch(engine: Engine, launch: Launch, steps: int | None, blocks: int) -> int:
    if steps is None and blocks * launch.threads > _LARGE_LAUNCH_THREADS:
        return launch.blocks_together  # the quickest way to learn whether the rest is too much
    is_brief = steps is not None and steps <= _FEW_STEPS
    threads = min(_SMALL_BATCH_THREADS if is_brief else BATCH_THREADS, _BATCH_LOCAL_BYTES // max(engine.local_bytes, 1))
    count = min(threads // launch.threads, _BATCH_SHARED_BYTES // max(engine.shared_bytes, 1))
    return max(launch.blocks_together, count - count % launch.blocks_together)


def _check_thread_count(launch: Launch, blocks: int) -> None:
    if blocks * launch.threads > MAX_THREADS:
        raise SimulationLimitError(
            f"{launch.name} has {blocks * launch.threads:,} threads, above the {MAX_THREADS:,} that can be simulated "
            "at once. Choose some blocks with blocks=, such as blocks=[0, -1]."
        )


def _check_work(launch: Launch, steps: int, blocks: int) -> None:
    if work(steps, launch.threads) > MAX_WORK:
        raise SimulationLimitError(
            f"Each thread of {launch.name} takes about {steps:,} steps, too many to simulate even with blocks=[0]. "
            "Bind more loops to blocks and threads, or use a smaller size."
        )
    if (total := launch_work(steps, blocks, launch.threads)) > MAX_WORK:
        some = (
            "Its grid barrier needs them all, so"
            if launch.cooperative
            else "Choose some with blocks=, such as blocks=[0, -1], or"
        )
        raise SimulationLimitError(
            f"Simulating {counted(blocks, 'block')} of {launch.name} is {total / MAX_WORK:,.1f} times the simulator's "
            f"limit of work. {some} use a smaller size."
        )

"""Recorders hear the machine's events, and keep plain data."""

import pickle

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.sim.machine.async_copies import CopySource, commit_copies, start_copy, wait_for_copies
from kernelviz.sim.machine.events import Recorder
from kernelviz.sim.machine.lanes import Batch
from kernelviz.sim.machine.machine import Machine, Options
from kernelviz.sim.machine.memory import GlobalBuffer, SharedBuffer
from kernelviz.sim.machine.sources import ArraySource
from kernelviz.sim.record.access_log import AccessRecorder
from kernelviz.sim.record.copy_log import CopyRecorder
from kernelviz.sim.record.counters import BarrierCounter, Counters, Site

INT = np.dtype(np.int32)
X = GlobalBuffer("x", ArraySource(INT, (4096,)))


def started(*recorders):
    """Return a machine that is running a batch of three blocks of two warps."""
    launch = Launch("f", (3, 1, 1), (64, 1, 1))
    machine = Machine(Options(), recorders)
    machine.start_launch(launch, range(3))
    machine.start_batch(Batch(launch.grid, launch.block, np.arange(3)), None, np.inf)
    return machine


def test_a_new_recorder_hears_the_events_that_it_overrides():
    class Lines(Recorder):
        def __init__(self):
            self.lines = []

        def on_access(self, access):
            self.lines.append(access.line)

    recorders = [Lines(), Lines()]
    machine = started(*recorders)
    machine.load(X, machine.batch.thread, INT, None, 7)
    machine.barrier(None)
    assert machine.events.heard == {"on_access"}
    assert [recorder.lines for recorder in recorders] == [[7], [7]]


def test_barriers_are_counted_for_each_block_that_passes():
    barriers = BarrierCounter()
    machine = started(barriers)
    machine.barrier(None)
    machine.barrier(machine.batch.rows != 1)
    assert barriers.count == 3 + 2


def test_each_warp_keeps_the_first_of_its_worst_requests():
    counters = Counters(first_block_only=True)
    machine = started(counters)
    thread = machine.batch.thread
    for index in (thread * 2, thread * np.where(thread < 32, 1, 8), thread * 2 + 128):
        machine.load(X, index, INT, None, 7)
    machine.finish_batch()
    totals = counters.totals[Site(7, "x", "global", "load")]
    first, second = totals.worst_by_warp[0], totals.worst_by_warp[1]
    assert (first.cost, first.addresses[0]) == (8, 0)
    assert second.cost == 32
    assert totals.worst == second


def test_what_is_recorded_holds_no_part_of_the_machine():
    counters = Counters()
    accesses = AccessRecorder()
    copies = CopyRecorder()
    machine = started(counters, accesses, copies)
    tile = SharedBuffer("tile", INT, (64,), 256, machine.batch)
    offset = machine.batch.thread * 4
    start_copy(machine, tile, offset, [CopySource(X, offset, None)], 4, None, 1)
    commit_copies(machine, None)
    wait_for_copies(machine, 0, None, 2)
    machine.load(tile, machine.batch.thread, INT, None, 3)
    machine.finish_batch()
    assert [event.what for event in copies.log.events] == ["start", "land", "read"]
    pickled = pickle.dumps((counters.totals, accesses.logs, copies.log))
    assert not any(name in pickled for name in (b"Machine", b"Batch", b"Buffer"))

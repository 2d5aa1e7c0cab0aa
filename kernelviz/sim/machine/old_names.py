# type: ignore
"""The machine's attributes from before it had recorders, kept until their last caller is gone."""

from functools import partial
from types import SimpleNamespace

import numpy as np


class _Texts:
    def __init__(self, machine):
        self.machine = machine

    def append(self, text):
        self.machine.last_printed = text

    def __iter__(self):
        return (call.text for call in self.machine._always[1].calls)

    def __getitem__(self, key):
        return list(self)[key]


class OldNames:
    def _default_recorders(self, options):
        from kernelviz.sim.record import access_log, copy_log, counters, print_log, shuffle_log, tensor_core_log

        self.counters = counters.Counters(options.log_accesses)
        self._always = [counters.BarrierCounter(), print_log.PrintRecorder(), shuffle_log.ShuffleRecorder()]
        self._logs = [access_log.AccessRecorder(), tensor_core_log.TensorCoreRecorder(), copy_log.CopyRecorder()]
        return self._always + self._logs * options.log_accesses + [self.counters] * options.count

    _always = _logs = ()

    @property
    def barriers(self):
        return self._always[0].count if self._always else 0

    @barriers.setter
    def barriers(self, total):
        self.events.on_barrier(self.batch.rows < total - self.barriers)

    @property
    def printed(self):
        return _Texts(self)

    @property
    def printers(self):
        return [call[1:] for call in self._always[1].calls if call.block is not None]

    @property
    def log(self):
        log = SimpleNamespace(barrier=lambda: None, split=self.events.on_split)
        if self._always:
            log.shuffles = self._always[2].steps
            log.shuffling_block = self._always[2].block
            log.printing_threads = self._always[1].first_block_threads
            if self.options.log_accesses:
                log.accesses = SimpleNamespace(sites=dict(enumerate(self._logs[0].logs)))
                log.tile_calls = dict(enumerate(self._logs[1].calls))
        return log

    @property
    def copies(self):
        from kernelviz.sim.machine import async_copies

        return SimpleNamespace(
            start=partial(async_copies.start_copy, self),
            commit=partial(async_copies.commit_copies, self),
            wait=partial(async_copies.wait_for_copies, self),
            log=getattr(self._logs[2], "log", None) if self._logs else None,
        )


def printing_threads(machine, mask):
    batch = machine.batch
    texts = {}
    machine.printf_calls = getattr(machine, "printf_calls", 0)
    active = batch.spread(batch.active(mask), batch.blocks)
    for row, thread in np.argwhere(active)[: 10_000 - machine.printf_calls].tolist():
        yield row, thread
        texts[row, thread] = machine.last_printed
        machine.printf_calls += 1
    machine.events.on_printf(mask, texts.__getitem__)

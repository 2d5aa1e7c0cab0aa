# type: ignore
"""The machine's attributes from before it had recorders, kept until their last caller is gone."""

from functools import partial
from types import SimpleNamespace

import numpy as np


class OldNames:
    @property
    def barriers(self):
        return 0

    @barriers.setter
    def barriers(self, total):
        self.events.on_barrier(self.batch.rows < total - self.barriers)

    @property
    def printed(self):
        return SimpleNamespace(append=partial(setattr, self, "last_printed"))

    @property
    def log(self):
        return SimpleNamespace(barrier=lambda: None, split=self.events.on_split)

    @property
    def copies(self):
        from kernelviz.sim.machine import async_copies

        return SimpleNamespace(
            start=partial(async_copies.start_copy, self),
            commit=partial(async_copies.commit_copies, self),
            wait=partial(async_copies.wait_for_copies, self),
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

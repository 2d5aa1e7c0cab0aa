"""The functions that CUDA's device runtime provides: `printf` and `assert`."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from kernelviz.sim.machine.lanes import Lanes, Mask
from kernelviz.sim.machine.machine import Machine, StopLaunch
from kernelviz.sim.machine.poison import plain
from kernelviz.sim.machine.printf import format_text, printing_threads
from kernelviz.sim.ptx.memory import AddressSpace


def _printf(machine: Machine, memory: AddressSpace, mask: Mask, _line: int, template: Lanes, packed: Lanes) -> Lanes:
    batch = machine.batch
    printed = machine.printed
    templates: dict[int, str] = {}
    for place in printing_threads(machine, mask):
        where, start = (int(batch.pick(plain(pointer), place)) for pointer in (template, packed))
        if where not in templates:
            templates[where] = memory.peek_text(where, place)
        read = functools.partial(lambda start, place, at, dtype: memory.peek(start + at, dtype, place), start, place)
        printed.append(format_text(templates[where], read, functools.partial(memory.peek_text, place=place)))
    return np.int32(0)


def _assert_failed(machine: Machine, memory: AddressSpace, mask: Mask, line: int, condition: Lanes, *_: Lanes) -> Lanes:
    place = machine.batch.first_of(mask)
    text = memory.peek_text(int(machine.batch.pick(plain(condition), place)), place)
    machine.reporter.add("assert", line, place, f"fails assert({text}), which ends the launch.")
    raise StopLaunch


FUNCTIONS: dict[str, Callable[..., Lanes]] = {"vprintf": _printf, "__assertfail": _assert_failed}

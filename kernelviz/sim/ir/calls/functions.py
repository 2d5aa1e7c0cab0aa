"""Calls of `printf`, of a script's device functions, and of those that only compute."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kernelviz.ir.calls import CountBits, Invoke, Printf
from kernelviz.ir.expr import Call, Intrinsic
from kernelviz.ir.user_code import UserFunction
from kernelviz.sim.ir.calls.registry import Evaluate, runs
from kernelviz.sim.machine import poison
from kernelviz.sim.machine.lanes import Mask
from kernelviz.sim.machine.printf import format_text, printing_threads

if TYPE_CHECKING:
    from kernelviz.sim.ir.engine import IrEngine


@runs(CountBits)
@runs(UserFunction)
def _pure(what: Intrinsic, call: Call, engine: IrEngine, line: int) -> Evaluate:
    arguments = [engine.expr(arg, line) for arg in call.args]
    return lambda mask: poison.apply(what.compute, *(argument(mask) for argument in arguments))


@runs(Invoke)
def _invoke(invoke: Invoke, call: Call, engine: IrEngine, line: int) -> Evaluate:
    arrays = [element.buffer for element in call.pointed_at("read", "write", "update")]
    scalars = [engine.expr(arg, line) for arg in call.args[len(arrays) :]]
    routine = engine.routine(invoke.name)
    return lambda mask: routine([engine.buffers[array] for array in arrays], [scalar(mask) for scalar in scalars], mask)


@runs(Printf)
def _printf(printf: Printf, call: Call, engine: IrEngine, line: int) -> Evaluate:
    machine = engine.machine
    arguments = [engine.expr(arg, line) for arg in call.args]

    def run(mask: Mask) -> None:
        values = [poison.plain(argument(mask)) for argument in arguments]
        for place in printing_threads(machine, mask):
            own = iter([machine.batch.pick(value, place) for value in values])

            def read(_offset: int, dtype: np.dtype[Any], own: Any = own) -> Any:
                return next(own).astype(dtype)

            machine.printed.append(format_text(printf.template, read, str))

    return run

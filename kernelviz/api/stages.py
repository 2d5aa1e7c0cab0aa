"""Run one launch of a built kernel alone, with NumPy standing in for the launches before it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from kernelviz.api.arguments import Arguments, ArrayArgument, arrays_of
from kernelviz.ir.expr import Buffer
from kernelviz.ir.stmt import Function
from kernelviz.sim.lanes import Array
from kernelviz.sim.reference import Reference
from kernelviz.sim.sources import Source


@dataclass(frozen=True, eq=False)
class _FromReference(Source):
    """An earlier stage's tensor, worked out only where it is read."""

    reference: Reference
    buffer: Buffer
    is_costly: ClassVar[bool] = True

    def read(self, positions: Array) -> Array:
        return self.reference.element(self.buffer, positions).value.astype(self.dtype)  # type: ignore[no-any-return]

    def whole(self) -> Array:
        return self.read(np.arange(self.size))


def input_sources(arguments: Arguments) -> dict[str, Source]:
    return {name: a.source for name, a in arrays_of(arguments).items() if a.parameter.role == "input"}


def stage_arguments(function: Function, arguments: Arguments, reference: Reference) -> dict[str, ArrayArgument]:
    arrays = arrays_of(arguments)

    def contents(buffer: Buffer) -> Source:
        if buffer is function.output:
            return Source(buffer.dtype.numpy, buffer.shape)
        if buffer.definition:
            return _FromReference(buffer.dtype.numpy, buffer.shape, reference, buffer)
        return arrays[buffer.name].source

    # The reference may reach inputs that the function does not read, as after rfactor.
    inputs = {name: ArrayArgument(a.parameter, a.source) for name, a in arrays.items() if a.parameter.role == "input"}
    return inputs | {b.name: ArrayArgument(arrays[b.name].parameter, contents(b)) for b in function.parameters}

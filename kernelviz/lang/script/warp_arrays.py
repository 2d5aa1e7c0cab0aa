"""An array in a warp's registers: element e is in register e // width of lane e % width."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kernelviz.errors import AlgorithmError
from kernelviz.hardware.limits import THREAD_AXES
from kernelviz.hardware.warp import FULL_MASK, WARP_SIZE
from kernelviz.ir.bounds import Facts
from kernelviz.ir.dtypes import INDEX, INT32, PAIR_OF, as_dtype
from kernelviz.ir.expr import Const, Expr, Load, Select, loads, op, variables
from kernelviz.ir.extents import is_constant
from kernelviz.ir.linear import row_major
from kernelviz.ir.operations import evaluate
from kernelviz.ir.simplify import simplify
from kernelviz.ir.stmt import Store
from kernelviz.lang.script.arrays import Array, array, declare
from kernelviz.lang.script.indexing import flat_index
from kernelviz.lang.script.loops import launch_index
from kernelviz.lang.script.threads import shuffle_width, shuffled
from kernelviz.lang.script.tracing import current
from kernelviz.lang.typing_rules import convert
from kernelviz.lang.value import Value, expr_of, stored_as

_MAX_POINTS = 2**20
_MAX_REGISTERS_TRIED = 32


def warp(shape: Any, dtype: Any = "float32", width: int = WARP_SIZE) -> Array:
    """Declare an array that is spread over the registers of a warp. Lane `e % width` holds element `e`.

    A lane can write only its own elements. Reading another lane's is a shuffle, which the whole warp must make.

    Args:
        shape: An int, or a sequence of them.
        dtype: The elements' type, as a name or a NumPy dtype.
        width: The number of lanes that share one copy of the array: 1, 2, 4, 8, 16 or 32.

    Returns:
        The array. Its elements are undefined until they are written.

    Example:
        >>> @kv.script
        ... def reverse(Y: kv.array(32, "int32")):
        ...     for lane in kv.thread_binding(32, "threadIdx.x"):
        ...         spread = kv.warp(32, "int32")
        ...         spread[lane] = lane
        ...         Y[lane] = spread[31 - lane]
        >>> print(reverse.simulate().arrays["Y"][:4])
        [31 30 29 28]
    """
    if current("kv.warp").launch is None:
        raise AlgorithmError("A device function cannot declare a warp array. Use kv.shfl there.")
    if as_dtype(dtype) in PAIR_OF:
        raise AlgorithmError('A warp array has a register for each element, so it cannot pack them. Use "int8".')
    extents = array(shape, dtype).shape or (1,)
    lanes = shuffle_width(width)
    registers = -(-math.prod(extents) // lanes) if all(map(is_constant, extents)) else shape
    return WarpArray(declare("kv.warp", registers, dtype, "local"), extents, lanes)


class WarpArray(Array):
    """An array made by `kv.warp`. Its `buffer` is the registers of one lane."""

    def __init__(self, registers: Any, shape: tuple[int, ...], width: int) -> None:
        super().__init__(registers)
        self._shape = shape
        self._width = width

    @property
    def shape(self) -> tuple[Any, ...]:
        """The extent of each dimension, over all the lanes that share the array."""
        return self._shape

    def __getitem__(self, key: Any) -> Value:
        tracer = current("Indexing")
        position = flat_index(self.buffer.name, self._shape, key)
        register = self._register(position)
        if self._is_own(position):
            return Value(tracer.read(Load(self.buffer, (register,))))
        lane = Value(convert(simplify(op("%", position, self._width)), INT32))

        def from_lane(index: Expr) -> Value:
            return shuffled("index", Value(tracer.read(Load(self.buffer, (index,)))), lane, self._width, FULL_MASK)

        if tracer.is_uniform(tracer.expanded(register)):
            return from_lane(register)
        # A lane cannot choose which register another sends, so each candidate is sent and the reader picks.
        low, high = tracer.facts.bounds(register)
        candidates = range(max(low, 0), min(high + 1, self.buffer.size))
        if not 0 < len(candidates) <= _MAX_REGISTERS_TRIED:
            raise AlgorithmError(
                f"Lanes may read {len(candidates)} different registers of {self.buffer.name} at once, and each would "
                "take a shuffle. Use kv.shared."
            )
        *others, chosen = (expr_of(from_lane(Const(number))) for number in candidates)
        for number, value in zip(candidates, others, strict=False):
            chosen = Select(op("==", register, number), value, chosen)
        return Value(chosen)

    def __setitem__(self, key: Any, value: Any) -> None:
        name = self.buffer.name
        position = flat_index(name, self._shape, key)
        if not self._is_own(position):
            raise AlgorithmError(
                f"Element e of {name} is in a register of lane e % {self._width}, and only that lane can write it. "
                f"Index it by the thread's own lane, plus any multiple of {self._width}; or use kv.shared."
            )
        stored = stored_as(value, self.buffer.dtype, name)
        current("A store").emit(Store(self.buffer, (self._register(position),), stored))

    def _register(self, position: Expr) -> Expr:
        """Return the index of the register that holds the element at `position`, in a uniform form if it has one."""
        tracer = current("Indexing")
        register = op("//", position, self._width)
        folded = simplify(tracer.expanded(register))
        is_usable = tracer.is_uniform(folded) and tracer.in_scope.issuperset(variables(folded))
        return folded if is_usable else register

    def _is_own(self, position: Expr) -> bool:
        """Return whether the element at `position` is provably in the calling lane, for every thread of the block."""
        tracer = current("Indexing")
        assert tracer.launch
        if (bindings := tracer.inferred.blocks.get(tracer.launch.number)) is None:
            tracer.launch.needs_block_shape = True  # tracing restarts once all the launch's thread loops are known
            return True
        axes = [axis for axis in reversed(THREAD_AXES) if axis in bindings]
        indices = tuple(launch_index(tracer.launch, axis, bindings[axis].extent) for axis in axes)
        thread = row_major(indices, tuple(bindings[axis].extent for axis in axes))
        distance = simplify(op("%", op("-", tracer.expanded(position), thread), self._width))
        used = variables(distance)
        if loads(distance) or any(var.dtype is not INDEX for var in used):
            return False
        bounds = [Facts().bounds(var) for var in used]
        if math.prod(high - low + 1 for low, high in bounds) > _MAX_POINTS:
            return False
        points = np.ix_(*(np.arange(low, high + 1) for low, high in bounds))
        return not np.any(evaluate(distance, dict(zip(used, points, strict=True))))

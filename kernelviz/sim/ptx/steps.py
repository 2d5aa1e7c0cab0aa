"""Decode PTX instructions into steps. A step is a closure that takes a register file, `r`, and the engine."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from kernelviz.errors import SourceError
from kernelviz.sim.flow.groups import Frame
from kernelviz.sim.machine import index_checks, poison
from kernelviz.sim.machine.lanes import Mask, uniform
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.memory import Strength
from kernelviz.sim.machine.poison import Poisoned, RegisterValue
from kernelviz.sim.machine.widened import moved
from kernelviz.sim.ptx import addresses
from kernelviz.sim.ptx.flow import CARRY, TAKE_CARRY
from kernelviz.sim.ptx.frame_layout import FrameLayout
from kernelviz.sim.ptx.image import Image
from kernelviz.sim.ptx.instructions import compare_and_convert, float_ops, integer_ops  # noqa: F401 (fill the table)
from kernelviz.sim.ptx.instructions.semantics import (
    PRED,
    S64,
    TYPES,
    Modifiers,
    Semantics,
    Type,
    Unsupported,
    literal_value,
    semantics_of,
    signed,
    unsigned,
)
from kernelviz.sim.ptx.memory import AddressSpace
from kernelviz.sim.ptx.read.parser import Instruction, Literal, Operand, Pair, type_bits
from kernelviz.sim.ptx.read.uses import ControlEffect, Uses
from kernelviz.sim.ptx.registers import Registers
from kernelviz.sim.ptx.specials import SPECIAL_REGISTERS


class StepContext(Protocol):
    """What a step can use of the running kernel."""

    machine: Machine
    memory: AddressSpace
    mask: Mask  # the threads that run the step
    frame: Frame[Any]
    has_polled: bool
    has_signalled: bool

    @property
    def is_alone(self) -> bool: ...
    def note_atomic(self, operation: str, operand: RegisterValue) -> None: ...
    def is_result_used(self) -> bool: ...
    def strength_of_volatile_load(self, effect: ControlEffect) -> Strength: ...
    def ranges_in(self, space: str) -> list[int]: ...
    def copy_to_local(self, fields: Mapping[int, Any]) -> np.int64: ...
    def cannot_run(self, what: str, line: int) -> SourceError: ...


Step = Callable[[list[Any], StepContext], object]
# By the position of a step: the instructions that then have an address ready, each with the slot that holds it.
Pointers = dict[int, list[tuple[Instruction, int]]]

_SLOW_ON_SCALARS = ("cvt", "not")
_INTEGER_SCALARS = frozenset(dtype.type for dtype in TYPES.values() if dtype.kind in "biu")


def as_type(value: Any, dtype: Type) -> Any:
    return value if value.dtype is dtype else value.view(dtype)


class StepWriter:
    """Decodes instructions, and appends their steps to `steps`.

    A method `_op_<opcode>` decodes that opcode, and any other opcode is looked up in the table of `instructions/`.
    A register keeps the NumPy type that last wrote it, and each step views it as the type that it needs.
    """

    def __init__(self, registers: Registers, layout: FrameLayout, image: Image, uses: Uses) -> None:
        self._uses = uses
        self.steps: list[Step] = []
        self.pointers: Pointers = {}
        self._registers = registers
        self._layout = layout
        self._image = image
        self._scratch: list[int] = []
        self._scratch_used = 0

    def write(self, instruction: Instruction) -> None:
        self._scratch_used = 0
        self._instruction = instruction
        m = Modifiers(instruction)
        special = getattr(self, f"_op_{instruction.opcode}", None)
        if place := self._layout.address_taken(instruction):
            self._take_local_address(self._registers[str(m.operands[0])], *place)
        elif special:
            special(m, instruction.line)
        else:
            self._compute(m)
        m.finish()

    # Operands.

    def source(self, operand: Operand, dtype: Type) -> int:
        """Return the slot that holds an operand at the size of `dtype`, adding a step to convert it if need be."""
        registers = self._registers
        if isinstance(operand, Literal):
            return registers.constant(literal_value(operand.text, dtype))
        if not isinstance(operand, str):
            raise Unsupported
        if operand.startswith("!"):
            return self._derived(operator.invert, self.source(operand[1:], PRED), PRED)
        if operand in registers.types:
            slot = registers[operand]
            size = type_bits(registers.types[operand]) // 8
        elif operand in SPECIAL_REGISTERS:
            slot = registers.special(operand)
            size = 4
        elif operand in self._image.range_of:
            return registers.constant(self._image.address_of(operand).astype(signed(unsigned(dtype))))
        else:
            raise Unsupported(operand)
        if size == dtype.itemsize:
            return slot
        narrowed = unsigned(dtype)
        return self._derived(functools.partial(moved, lambda a: a.astype(narrowed)), slot, np.dtype(f"u{size}"))

    def _is_parameter(self, name: object) -> bool:
        return name in self._registers and name not in self._registers.types

    def _take_local_address(self, slot: int, variable: int, offset: int) -> None:
        def step(r: list[Any], engine: StepContext) -> None:
            r[slot] = addresses.start_of(engine.frame.first_local + variable) + offset

        self.steps.append(step)

    def _scratch_slot(self) -> int:
        if self._scratch_used == len(self._scratch):
            self._scratch.append(self._registers.new_slot())
        self._scratch_used += 1
        return self._scratch[self._scratch_used - 1]

    def _derived(self, function: Callable[[Any], Any], slot: int, dtype: Type) -> int:
        """Add a step that applies `function` to `slot`, and return the scratch slot that holds its result."""
        result = self._scratch_slot()
        self.steps.append(pure_step(function, result, [slot], (dtype,)))
        return result

    def _extend(self, operand: Operand, dtype: Type) -> None:
        """Add a step that sign- or zero-extends a result of `dtype`, if its register is wider than that."""
        size = type_bits(self._registers.types.get(str(operand), "b8")) // 8
        if size > dtype.itemsize:
            slot = self._registers[str(operand)]
            wide = np.dtype(f"i{size}")
            extend = functools.partial(moved, lambda a: a.astype(wide))
            self.steps.append(pure_step(extend, slot, [slot], (dtype if dtype.kind == "i" else unsigned(dtype),)))

    # Instructions that only compute.

    def _semantics_of(self, m: Modifiers) -> Semantics:
        return semantics_of(m)

    def _compute(self, m: Modifiers) -> None:
        semantics = self._semantics_of(m)
        target, *operands = m.operands
        if m.opcode in TAKE_CARRY:
            operands.append(CARRY)
        if len(operands) != len(semantics.sources):
            raise Unsupported
        sources = [self.source(operand, dtype) for operand, dtype in zip(operands, semantics.sources, strict=True)]
        if m.opcode == "shr" and m.type.itemsize == 8 and m.literal(2) == 32:
            self._note_split(sources[0])
        if semantics.second is None:
            result = self._registers[str(target)]
            if m.opcode in _SLOW_ON_SCALARS and len(sources) == 1 and not m.is_float:
                self.steps.append(caching_step(semantics.function, result, sources[0], semantics.sources[0]))
            else:
                self.steps.append(pure_step(semantics.function, result, sources, semantics.sources))
            self._extend(target, semantics.result)
            return
        first, second = (
            self._registers[name] for name in (target if isinstance(target, Pair) else (str(target), CARRY))
        )

        def step(r: list[Any], _: StepContext) -> None:
            values = [as_type(r[slot], dtype) for slot, dtype in zip(sources, semantics.sources, strict=True)]
            r[first], r[second] = (poison.apply(lambda *a, n=n: semantics.function(*a)[n], *values) for n in (0, 1))

        self.steps.append(step)

    def _note_split(self, slot: int) -> None:
        self.steps.append(lambda r, engine: engine.machine.events.on_split(r[slot]))

    def make_defined(self, register: str) -> None:
        slot = self._registers[register]
        self.steps.append(lambda r, _: r.__setitem__(slot, poison.plain(r[slot])))

    def _op_mov(self, m: Modifiers, _line: int) -> None:
        target, source = m.operands
        whole = unsigned(m.type) if m.type_name != "pred" else PRED
        if isinstance(source, list):
            part = np.dtype(f"u{whole.itemsize // len(source)}")
            result = self._registers[str(target)]
            slots = [self.source(operand, part) for operand in source]
            self.steps.append(lambda r, _: r.__setitem__(result, poison.joined([r[slot] for slot in slots])))
        elif isinstance(target, list):
            part = np.dtype(f"u{whole.itemsize // len(target)}")
            slot = self.source(source, whole)
            if len(target) == 2 and whole.itemsize == 8:
                self._note_split(slot)
            for position, name in enumerate(target):
                unpack = functools.partial(poison.part_of, number=position, part=part)
                self.steps.append(pure_step(unpack, self._registers[str(name)], [slot], (whole,)))
        elif self._is_parameter(source):  # its address
            result = self._registers[str(target)]
            cells = self._registers[str(source)]
            self.steps.append(lambda r, engine: r.__setitem__(result, engine.copy_to_local(r[cells])))
        else:
            result = self._registers[str(target)]
            slot = self.source(source, signed(m.type))

            def move(r: list[Any], _: StepContext) -> None:
                r[result] = r[slot]

            self.steps.append(move)

    def _op_selp(self, m: Modifiers, _line: int) -> None:
        dtype = signed(m.type)
        result = self._registers[str(m.operands[0])]
        a, b, condition = (self.source(o, t) for o, t in zip(m.operands[1:], (dtype, dtype, PRED), strict=True))
        self.steps.append(
            lambda r, _: r.__setitem__(result, poison.select(r[condition], r[a], as_type(r[b], r[a].dtype)))
        )

    def _op_check(self, m: Modifiers, line: int) -> None:
        """Write the step for a `check` instruction, which `checks.py` has added."""
        if m.take("divisor"):
            divisor = self.source(m.operands[1], m.type)
            self.steps.append(
                lambda r, engine: index_checks.check_divisor(
                    engine.machine, r[divisor], engine.mask, line or engine.frame.line
                )
            )
            return

        m.need("subscript")
        result = self._registers[str(m.operands[0])]
        address, index, extent = (self.source(operand, S64) for operand in m.operands[1:4])
        axis = int(m.literal(4) or 0)
        is_inside = bool(m.literal(5))

        def step(r: list[Any], engine: StepContext) -> None:
            outside = index_checks.outside_axis(r[index], r[extent], engine.mask)
            if outside is None:
                return
            machine = engine.machine
            pointer = poison.plain(r[address]).astype(S64)
            place = machine.batch.first_of(outside)
            number = int(machine.batch.pick(pointer, place)) >> addresses.RANGE_BITS
            if (buffer := engine.memory.buffer(number)) is None:
                return  # the access reports a pointer into no buffer
            offset = int(machine.batch.pick(pointer, place)) - int(addresses.start_of(number))
            subscript = index_checks.Subscript(r[index].view(S64), r[extent], axis, is_inside)
            index_checks.report_subscript(machine, buffer, subscript, offset, place, line or engine.frame.line)
            nowhere = uniform(int(addresses.start_of(number)) - index_checks.BEFORE_THE_BUFFER)
            r[result] = poison.select(outside, nowhere, r[address].view(S64))

        self.steps.append(step)

    def _op_activemask(self, m: Modifiers, _line: int) -> None:
        result = self._registers[str(m.operands[0])]
        self.steps.append(lambda r, engine: r.__setitem__(result, engine.machine.batch.ballot(engine.mask)))

    def _op_nanosleep(self, m: Modifiers, _line: int) -> None:
        m.left.clear()

    _op_prefetch = _op_prefetchu = _op_nanosleep


def caching_step(function: Callable[[Any], Any], result: int, source: int, dtype: Type) -> Step:
    """Return a step on one integer that caches its results for scalars, since a lookup is ten times quicker."""
    compute = pure_step(function, result, [source], (dtype,))
    of_scalar = functools.lru_cache(maxsize=256)(lambda a: function(a.view(dtype)))

    def step(r: list[Any], engine: StepContext) -> None:
        if type(r[source]) in _INTEGER_SCALARS:
            r[result] = of_scalar(r[source])
        else:
            compute(r, engine)

    return step


def pure_step(function: Callable[..., Any], result: int, sources: list[int], dtypes: tuple[Type, ...]) -> Step:
    """Return a step that only computes. Most have one or two operands, so those cases have code of their own."""
    if len(sources) == 1:
        (first,) = sources
        (first_type,) = dtypes

        def step(r: list[Any], _: StepContext) -> None:
            a = r[first]
            if a.dtype is not first_type:
                a = a.view(first_type)
            r[result] = poison.apply(function, a) if type(a) is Poisoned else function(a)

    elif len(sources) == 2:
        first, second = sources
        first_type, second_type = dtypes

        def step(r: list[Any], _: StepContext) -> None:
            a, b = r[first], r[second]
            if a.dtype is not first_type:
                a = a.view(first_type)
            if b.dtype is not second_type:
                b = b.view(second_type)
            r[result] = poison.apply(function, a, b) if type(a) is Poisoned or type(b) is Poisoned else function(a, b)

    else:

        def step(r: list[Any], _: StepContext) -> None:
            r[result] = poison.apply(function, *[as_type(r[slot], t) for slot, t in zip(sources, dtypes, strict=True)])

    return step

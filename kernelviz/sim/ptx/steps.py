"""Turn instructions into steps: closures that take a register file and the engine."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelviz.sim import poison
from kernelviz.sim.local import read_cells
from kernelviz.sim.poison import Poisoned
from kernelviz.sim.ptx import addresses, atomics, conversions, float_ops, integer_ops  # noqa: F401 (they fill the table)
from kernelviz.sim.ptx.flow import CARRY
from kernelviz.sim.ptx.frame_layout import FrameLayout
from kernelviz.sim.ptx.image import Image
from kernelviz.sim.ptx.parser import Address, Instruction, Literal, Operand, Pair, type_bits
from kernelviz.sim.ptx.registers import Registers
from kernelviz.sim.ptx.semantics import (
    PRED,
    S64,
    TYPES,
    Modifiers,
    Type,
    Unsupported,
    literal_value,
    semantics_of,
    signed,
    unsigned,
)
from kernelviz.sim.ptx.specials import SPECIAL_REGISTERS

if TYPE_CHECKING:
    from kernelviz.sim.ptx.engine import PtxEngine

Step = Callable[[list[Any], "PtxEngine"], None]

_SPACES = ("global", "shared", "shared::cta", "local", "const", "param", "param::entry", "param::func")
_ORDERS = ("relaxed", "acquire", "release", "acq_rel", "sc")
_SCOPES = ("cta", "gpu", "sys", "gl")
_CACHE_HINTS = ("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "weak")


def as_type(value: Any, dtype: Type) -> Any:
    return value if value.dtype is dtype else value.view(dtype)


class StepWriter:
    """Appends to `steps`. Registers keep whatever NumPy type last wrote them, and are viewed as needed."""

    def __init__(self, registers: Registers, layout: FrameLayout, image: Image) -> None:
        self.steps: list[Step] = []
        self._registers, self._layout, self._image = registers, layout, image
        self._scratch: list[int] = []
        self._scratch_used = 0

    def write(self, instruction: Instruction) -> None:
        self._scratch_used = 0
        m = Modifiers(instruction)
        special = getattr(self, f"_op_{instruction.opcode}", None)
        if place := self._layout.address_taken(instruction):
            slot, (number, offset) = self._registers[str(m.operands[0])], place
            self.steps.append(
                lambda r, engine: r.__setitem__(slot, addresses.start_of(engine.frame.first_local + number) + offset)
            )
        elif special:
            special(m, instruction.line)
        else:
            self._compute(m)
        m.finish()

    # Operands.

    def source(self, operand: Operand, dtype: Type) -> int:
        """The slot that holds an operand, with the size of `dtype`."""
        registers = self._registers
        if isinstance(operand, Literal):
            return registers.constant(literal_value(operand.text, dtype))
        if not isinstance(operand, str):
            raise Unsupported
        if operand.startswith("!"):
            return self._derived(operator.invert, self.source(operand[1:], PRED), PRED)
        if operand in registers.types:
            slot, size = registers[operand], type_bits(registers.types[operand]) // 8
        elif operand in SPECIAL_REGISTERS:
            slot, size = registers.special(operand), 4
        elif operand in self._image.range_of:
            return registers.constant(self._image.address_of(operand).astype(signed(unsigned(dtype))))
        else:
            raise Unsupported(operand)
        if size == dtype.itemsize:
            return slot
        narrowed = unsigned(dtype)
        return self._derived(lambda a: a.astype(narrowed), slot, np.dtype(f"u{size}"))

    def _scratch_slot(self) -> int:
        if self._scratch_used == len(self._scratch):
            self._scratch.append(self._registers.new_slot())
        self._scratch_used += 1
        return self._scratch[self._scratch_used - 1]

    def _derived(self, function: Callable[[Any], Any], slot: int, dtype: Type) -> int:
        result = self._scratch_slot()
        self.steps.append(_pure_step(function, result, [slot], (dtype,)))
        return result

    def _extend(self, operand: Operand, dtype: Type) -> None:
        """A load or a conversion into a wider register fills it by the sign of `dtype`."""
        size = type_bits(self._registers.types.get(str(operand), "b8")) // 8
        if size > dtype.itemsize:
            slot, wide = self._registers[str(operand)], np.dtype(f"i{size}")
            self.steps.append(
                _pure_step(lambda a: a.astype(wide), slot, [slot], (dtype if dtype.kind == "i" else unsigned(dtype),))
            )

    def _address(self, operand: Operand, space: str | None) -> int:
        """The slot that holds an operand's generic address."""
        assert isinstance(operand, Address)
        base, offset = operand
        if place := self._layout.locate(base, offset):
            slot, (number, within) = self._scratch_slot(), place
            self.steps.append(
                lambda r, engine: r.__setitem__(slot, addresses.start_of(engine.frame.first_local + number) + within)
            )
            return slot
        if base in self._image.range_of:
            return self._registers.constant(addresses.start_of(self._image.range_of[base]) + offset)
        slot = self.source(base or Literal("0"), S64)
        if space and space.startswith("shared"):
            return self._derived(lambda a: addresses.shared_to_generic(a + offset), slot, S64)
        return self._derived(lambda a: a + offset, slot, S64) if offset else slot

    # Instructions that only compute.

    def _compute(self, m: Modifiers) -> None:
        semantics, (target, *operands) = semantics_of(m), m.operands
        operands += [CARRY] * (m.opcode in ("addc", "subc", "madc"))
        if len(operands) != len(semantics.sources):
            raise Unsupported
        sources = [self.source(operand, dtype) for operand, dtype in zip(operands, semantics.sources, strict=True)]
        if semantics.second is None:
            self.steps.append(_pure_step(semantics.function, self._registers[str(target)], sources, semantics.sources))
            self._extend(target, semantics.result)
            return
        first, second = (
            self._registers[name] for name in (target if isinstance(target, Pair) else (str(target), CARRY))
        )

        def step(r: list[Any], _: PtxEngine) -> None:
            values = [as_type(r[slot], dtype) for slot, dtype in zip(sources, semantics.sources, strict=True)]
            r[first], r[second] = (poison.apply(lambda *a, n=n: semantics.function(*a)[n], *values) for n in (0, 1))

        self.steps.append(step)

    def _op_mov(self, m: Modifiers, _line: int) -> None:
        target, source = m.operands
        whole = unsigned(m.type) if m.type_name != "pred" else PRED
        if isinstance(source, list):
            part = np.dtype(f"u{whole.itemsize // len(source)}")

            def pack(*parts: Any) -> Any:
                return functools.reduce(
                    operator.or_, (p.astype(whole) << 8 * part.itemsize * n for n, p in enumerate(parts))
                )

            slots = [self.source(operand, part) for operand in source]
            self.steps.append(_pure_step(pack, self._registers[str(target)], slots, (part,) * len(source)))
        elif isinstance(target, list):
            part, slot = np.dtype(f"u{whole.itemsize // len(target)}"), self.source(source, whole)
            for position, name in enumerate(target):
                unpack = functools.partial(lambda shift, a: (a >> shift).astype(part), 8 * part.itemsize * position)
                self.steps.append(_pure_step(unpack, self._registers[str(name)], [slot], (whole,)))
        elif source in self._registers and source not in self._registers.types:  # the address of a parameter
            result, cells = self._registers[str(target)], self._registers[str(source)]
            self.steps.append(lambda r, engine: r.__setitem__(result, engine.copy_to_local(r[cells])))
        else:
            result, slot = self._registers[str(target)], self.source(source, signed(m.type))

            def move(r: list[Any], _: PtxEngine) -> None:
                r[result] = r[slot]

            self.steps.append(move)

    def _op_selp(self, m: Modifiers, _line: int) -> None:
        dtype, result = signed(m.type), self._registers[str(m.operands[0])]
        a, b, condition = (self.source(o, t) for o, t in zip(m.operands[1:], (dtype, dtype, PRED), strict=True))
        self.steps.append(
            lambda r, _: r.__setitem__(result, poison.select(r[condition], r[a], as_type(r[b], r[a].dtype)))
        )

    def _op_cvta(self, m: Modifiers, _line: int) -> None:
        is_to_space, is_shared = m.take("to"), m.need(*_SPACES).startswith("shared")
        convert = (addresses.generic_to_shared if is_to_space else addresses.shared_to_generic) if is_shared else None
        source = self.source(m.operands[1], S64)
        self.steps.append(_pure_step(convert or (lambda a: a), self._registers[str(m.operands[0])], [source], (S64,)))

    def _op_isspacep(self, m: Modifiers, _line: int) -> None:
        space, result, source = m.need(*_SPACES), self._registers[str(m.operands[0])], self.source(m.operands[1], S64)

        def step(r: list[Any], engine: PtxEngine) -> None:
            numbers = engine.ranges_in(space.removesuffix("::cta"))
            r[result] = poison.apply(lambda a: np.isin(a >> addresses.RANGE_BITS, numbers)[()], as_type(r[source], S64))

        self.steps.append(step)

    def _op_activemask(self, m: Modifiers, _line: int) -> None:
        result = self._registers[str(m.operands[0])]
        self.steps.append(lambda r, engine: r.__setitem__(result, engine.machine.batch.ballot(engine.mask)))

    def _op_nanosleep(self, m: Modifiers, _line: int) -> None:
        m.left.clear()

    _op_prefetch = _op_prefetchu = _op_nanosleep

    # Memory.

    def _op_param(self, m: Modifiers, _line: int) -> None:
        slot = self._registers[str(m.operands[0])]
        self.steps.append(lambda r, _: r.__setitem__(slot, {}))

    def _op_membar(self, m: Modifiers, _line: int) -> None:
        m.take(*_ORDERS)
        m.take(*_SCOPES)
        self._fence()

    _op_fence = _op_membar

    def _fence(self) -> None:
        self.steps.append(lambda _, engine: engine.machine.ordering.fence(engine.mask))

    def _memory_form(self, m: Modifiers) -> tuple[str | None, str | None]:
        """The state space, and the memory order or "volatile"."""
        space, order = m.take(*_SPACES), m.take("volatile", *_ORDERS)
        m.take(*_SCOPES)
        m.take("v2", "v4", "v8")
        m.left = [name for name in m.left if name not in _CACHE_HINTS and not name.startswith(("L1::", "L2::"))]
        if order in ("release", "acq_rel"):
            self._fence()
        return space, order

    def _op_ld(self, m: Modifiers, line: int) -> None:
        (space, order), dtype, (target, address) = self._memory_form(m), m.type, m.operands[:2]
        names = target if isinstance(target, list) else [target]
        results, count = [self._registers[str(name)] for name in names], len(names)
        assert isinstance(address, Address)
        loaded = signed(dtype)
        if address.base in self._registers and address.base not in self._registers.types:
            cells, offsets = (
                self._registers[str(address.base)],
                [address.offset + n * dtype.itemsize for n in range(count)],
            )

            def step(r: list[Any], engine: PtxEngine) -> None:
                fields = r[cells]
                for result, offset in zip(results, offsets, strict=True):
                    value = read_cells(fields, offset, dtype)
                    r[result] = np.zeros((), dtype)[()] if value is None else value

        else:
            pointer = self._address(address, space)

            def step(r: list[Any], engine: PtxEngine) -> None:
                values = engine.memory.load(
                    r[pointer], loaded, count, engine.mask, line or engine.frame.line, engine.signals(order)
                )
                for result, value in zip(results, values, strict=True):
                    r[result] = value
                engine.has_polled |= order is not None

        self.steps.append(step)
        for name in names:
            self._extend(name, dtype)

    _op_ldu = _op_ld

    def _op_st(self, m: Modifiers, line: int) -> None:
        (space, order), dtype, (address, data) = self._memory_form(m), signed(m.type), m.operands[:2]
        sources = [self.source(operand, dtype) for operand in (data if isinstance(data, list) else [data])]
        assert isinstance(address, Address)
        if address.base in self._registers and address.base not in self._registers.types:
            cells, offsets = (
                self._registers[str(address.base)],
                [address.offset + n * dtype.itemsize for n in range(len(sources))],
            )

            def step(r: list[Any], engine: PtxEngine) -> None:
                r[cells] = {**r[cells], **{offset: r[slot] for offset, slot in zip(offsets, sources, strict=True)}}

        else:
            pointer = self._address(address, space)

            def step(r: list[Any], engine: PtxEngine) -> None:
                values = [as_type(r[slot], r[sources[0]].dtype) for slot in sources]
                engine.memory.store(
                    r[pointer], values, engine.mask, line or engine.frame.line, engine.signals(order), engine.is_alone
                )
                engine.has_signalled |= order is not None

        self.steps.append(step)

    def _op_atom(self, m: Modifiers, line: int) -> None:
        if {"v2", "v4", "v8"} & set(m.left):
            raise Unsupported
        (space, _), dtype, name = self._memory_form(m), m.type, m.need("cas", *atomics.COMBINERS)
        m.take("noftz")
        target, address, *operands = m.operands if m.opcode == "atom" else ["_", *m.operands]
        result, pointer = self._registers[str(target)], self._address(address, space)
        sources = [self.source(operand, dtype) for operand in operands]
        combine = atomics.COMBINERS.get(name)
        if combine and m.type_name.endswith("x2"):
            combine = float_ops.on_both_halves(combine, TYPES[m.type_name.removesuffix("x2")])
        update = atomics.combining(combine) if combine else atomics.compare_and_swap

        def step(r: list[Any], engine: PtxEngine) -> None:
            values = [as_type(r[slot], dtype) for slot in sources]
            r[result] = engine.memory.atomic(r[pointer], values, update, engine.mask, line or engine.frame.line)
            engine.has_signalled = True
            engine.has_polled |= name in ("cas", "exch") or not poison.plain(values[0]).any()

        self.steps.append(step)

    _op_red = _op_atom


def _pure_step(function: Callable[..., Any], result: int, sources: list[int], dtypes: tuple[Type, ...]) -> Step:
    """One and two operands are written out: they are most of what runs."""
    if len(sources) == 1:
        (first,), (first_type,) = sources, dtypes

        def step(r: list[Any], _: PtxEngine) -> None:
            a = r[first]
            if a.dtype is not first_type:
                a = a.view(first_type)
            r[result] = poison.apply(function, a) if type(a) is Poisoned else function(a)

    elif len(sources) == 2:
        (first, second), (first_type, second_type) = sources, dtypes

        def step(r: list[Any], _: PtxEngine) -> None:
            a, b = r[first], r[second]
            if a.dtype is not first_type:
                a = a.view(first_type)
            if b.dtype is not second_type:
                b = b.view(second_type)
            r[result] = poison.apply(function, a, b) if type(a) is Poisoned or type(b) is Poisoned else function(a, b)

    else:

        def step(r: list[Any], _: PtxEngine) -> None:
            r[result] = poison.apply(function, *[as_type(r[slot], t) for slot, t in zip(sources, dtypes, strict=True)])

    return step

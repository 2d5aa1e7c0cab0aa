"""Steps for the instructions that use addresses: loads, stores, atomics, fences and `cp.async`."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernelviz.ir.calls import COPY_SIZES
from kernelviz.sim.machine import atomics, poison
from kernelviz.sim.machine.async_copies import commit_copies, wait_for_copies
from kernelviz.sim.machine.float_rules import with_gpu_nans
from kernelviz.sim.machine.local import read_cells
from kernelviz.sim.machine.memory import Scope, Strength
from kernelviz.sim.ptx import addresses
from kernelviz.sim.ptx.instructions import float_ops
from kernelviz.sim.ptx.instructions.semantics import (
    PRED,
    S64,
    TYPES,
    U32,
    Modifiers,
    Type,
    Unsupported,
    signed,
    unsigned,
)
from kernelviz.sim.ptx.read.parser import Address, Literal, Operand
from kernelviz.sim.ptx.steps import StepContext, StepWriter, as_type, caching_step

_SPACES = (
    "global",
    "shared",
    "shared::cta",
    "shared::cluster",
    "local",
    "const",
    "param",
    "param::entry",
    "param::func",
)
_ORDERS = ("relaxed", "acquire", "release", "acq_rel", "sc")
_SCOPES: dict[str, Scope] = {"cta": "block", "cluster": "cluster", "gpu": "device", "sys": "device", "gl": "device"}
_CACHE_HINTS = ("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "weak")


class MemoryStepWriter(StepWriter):
    """A step writer that also decodes memory instructions."""

    def _address(self, operand: Operand, space: str | None) -> int:
        """Return the slot that holds an operand's generic address, and note it in `pointers`."""
        slot = self._generic_address(operand, space)
        self.pointers.setdefault(len(self.steps), []).append((self._instruction, slot))
        return slot

    def _generic_address(self, operand: Operand, space: str | None) -> int:
        assert isinstance(operand, Address)
        base, offset = operand
        if place := self._layout.locate(base, offset):
            self._take_local_address(slot := self._scratch_slot(), *place)
            return slot
        if base in self._image.range_of:
            return self._registers.constant(addresses.start_of(self._image.range_of[base]) + offset)
        slot = self.source(base or Literal("0"), S64)
        if space and space.startswith("shared"):
            return self._derived(lambda a: addresses.shared_to_generic(a + offset), slot, S64)
        return self._derived(lambda a: a + offset, slot, S64) if offset else slot

    def _fields_at(self, address: Address, dtype: Type, count: int) -> tuple[int, list[int]]:
        """Return a parameter's slot, and the offsets of `count` values in it."""
        return self._registers[str(address.base)], [address.offset + n * dtype.itemsize for n in range(count)]

    def _op_cvta(self, m: Modifiers, _line: int) -> None:
        is_to_space = m.take("to")
        is_shared = m.need(*_SPACES).startswith("shared")
        convert = (addresses.generic_to_shared if is_to_space else addresses.shared_to_generic) if is_shared else None
        source = self.source(m.operands[1], S64)
        self.steps.append(caching_step(convert or (lambda a: a), self._registers[str(m.operands[0])], source, S64))

    def _op_isspacep(self, m: Modifiers, _line: int) -> None:
        space = m.need(*_SPACES)
        result = self._registers[str(m.operands[0])]
        source = self.source(m.operands[1], S64)

        def step(r: list[Any], engine: StepContext) -> None:
            numbers = engine.ranges_in(space.partition("::")[0])
            r[result] = poison.apply(lambda a: np.isin(a >> addresses.RANGE_BITS, numbers)[()], as_type(r[source], S64))

        self.steps.append(step)

    def _op_param(self, m: Modifiers, _line: int) -> None:
        slot = self._registers[str(m.operands[0])]
        self.steps.append(lambda r, _: r.__setitem__(slot, {}))

    def _op_membar(self, m: Modifiers, _line: int) -> None:
        m.take(*_ORDERS)
        self._fence(_SCOPES[m.need(*_SCOPES)])

    _op_fence = _op_membar

    def _fence(self, scope: Scope, releases: bool = True) -> None:
        self.steps.append(lambda _, engine: engine.machine.fence(scope, engine.mask, releases=releases))

    def _memory_form(self, m: Modifiers) -> tuple[str | None, str | None, Scope]:
        """Return an access's state space, its memory order or "volatile", and its scope. A release adds a fence."""
        space = m.take(*_SPACES)
        order = m.take("volatile", *_ORDERS)
        scope = _SCOPES[m.take(*_SCOPES) or "gpu"]
        m.take("v2", "v4", "v8")
        m.left = [name for name in m.left if name not in _CACHE_HINTS and not name.startswith(("L1::", "L2::"))]
        if order in ("release", "acq_rel"):
            self._fence(scope)
        return space, order, scope

    def _op_ld(self, m: Modifiers, line: int) -> None:
        space, order, scope = self._memory_form(m)
        dtype = m.type
        target, address = m.operands[:2]
        names = target if isinstance(target, list) else [target]
        results = [self._registers[str(name)] for name in names]
        count = len(names)
        assert isinstance(address, Address)
        loaded = signed(dtype)
        if self._is_parameter(address.base):
            cells, offsets = self._fields_at(address, dtype, count)

            def step(r: list[Any], engine: StepContext) -> None:
                fields = r[cells]
                for result, offset in zip(results, offsets, strict=True):
                    r[result] = read_cells(fields, offset, dtype)

        else:
            pointer = self._address(address, space)
            atomic = Strength("atomic", scope) if order else None
            effect = self._uses.control_effect_of_load(self._instruction) if order == "volatile" else None

            def step(r: list[Any], engine: StepContext) -> None:
                strength = engine.strength_of_volatile_load(effect) if effect else atomic
                values = engine.memory.load(r[pointer], loaded, count, engine.mask, line or engine.frame.line, strength)
                for result, value in zip(results, values, strict=True):
                    r[result] = value
                engine.has_polled |= order is not None

        self.steps.append(step)
        for position, name in enumerate(names):
            if padding := self._instruction.padding >> position * dtype.itemsize & (1 << dtype.itemsize) - 1:
                self._ignore_padding(results[position], padding, dtype)
            self._extend(name, dtype)

    def _ignore_padding(self, slot: int, padding: int, dtype: Type) -> None:
        """Mark a struct's padding as defined, since it is copied unset. `padding` has a bit for each such byte."""
        bits = unsigned(dtype).type(sum(0xFF << 8 * byte for byte in range(dtype.itemsize) if padding >> byte & 1))
        self.steps.append(lambda r, _: r.__setitem__(slot, poison.without_bits(r[slot], bits)))

    _op_ldu = _op_ld

    def _op_st(self, m: Modifiers, line: int) -> None:
        space, order, scope = self._memory_form(m)
        dtype = signed(m.type)
        address, data = m.operands[:2]
        sources = [self.source(operand, dtype) for operand in (data if isinstance(data, list) else [data])]
        assert isinstance(address, Address)
        if self._is_parameter(address.base):
            cells, offsets = self._fields_at(address, dtype, len(sources))

            def step(r: list[Any], engine: StepContext) -> None:
                r[cells] = {**r[cells], **{offset: r[slot] for offset, slot in zip(offsets, sources, strict=True)}}

        else:
            pointer = self._address(address, space)
            strength = Strength("volatile" if order == "volatile" else "atomic", scope) if order else None

            def step(r: list[Any], engine: StepContext) -> None:
                values = [as_type(r[slot], r[sources[0]].dtype) for slot in sources]
                engine.memory.store(
                    r[pointer], values, engine.mask, line or engine.frame.line, strength, engine.is_alone
                )
                engine.has_signalled |= order is not None

        self.steps.append(step)

    def _op_atom(self, m: Modifiers, line: int) -> None:
        if {"v2", "v4", "v8"} & set(m.left):
            raise Unsupported
        space, order, scope = self._memory_form(m)
        dtype = m.type
        name = m.need("cas", *atomics.COMBINERS)
        m.take("noftz")
        target, address, *operands = m.operands if m.opcode == "atom" else ["_", *m.operands]
        result = self._registers[str(target)]
        pointer = self._address(address, space)
        sources = [self.source(operand, dtype) for operand in operands]
        combine = atomics.COMBINERS.get(name)
        if combine and m.type_name.endswith("x2"):
            combine = float_ops.on_both_halves(with_gpu_nans(combine), TYPES[m.type_name.removesuffix("x2")])
        update = atomics.combining(combine) if combine else atomics.compare_and_swap
        usage = self._uses.usage_of([str(target)])

        def step(r: list[Any], engine: StepContext) -> None:
            values = [as_type(r[slot], dtype) for slot in sources]
            is_used = engine.is_result_used() if usage == "returned" else usage == "used"
            r[result] = engine.memory.atomic(
                r[pointer], values, update, engine.mask, line or engine.frame.line, scope, is_used
            )
            engine.note_atomic(name, values[0])

        self.steps.append(step)
        if order in ("acquire", "acq_rel"):
            self._fence(scope, releases=False)

    _op_red = _op_atom

    def _op_cp(self, m: Modifiers, line: int) -> None:
        m.need("async")
        kind = m.need("ca", "cg", "commit_group", "wait_group", "wait_all")
        if kind in ("ca", "cg"):
            self._start_copy(m, line)
            return
        if kind != "wait_group":
            self.steps.append(lambda _, engine: commit_copies(engine.machine, engine.mask))
        if kind != "commit_group":
            pending = _number(m, 0) if kind == "wait_group" else 0
            self.steps.append(
                lambda _, engine: wait_for_copies(engine.machine, pending, engine.mask, line or engine.frame.line)
            )

    def _op_createpolicy(self, m: Modifiers, _line: int) -> None:
        """Write a step that gives 0, since a cache policy is only a hint."""
        m.left.clear()
        slot = self._registers[str(m.operands[0])]
        self.steps.append(lambda r, _: r.__setitem__(slot, np.int64(0)))

    def _start_copy(self, m: Modifiers, line: int) -> None:
        space = m.need("shared", "shared::cta")
        m.need("global")
        m.take("L2::64B", "L2::128B", "L2::256B")
        target, source, _size, *rest = m.operands[:-1] if m.take("L2::cache_hint") else m.operands
        if (size := _number(m, 2)) not in COPY_SIZES:
            raise Unsupported
        to = self._address(target, space)
        origin = self._address(source, "global")
        if not rest:
            source_size = self._registers.constant(np.uint32(size))
        elif self._registers.types.get(str(rest[0]).lstrip("!")) == "pred":
            ignored = self.source(rest[0], PRED)
            source_size = self._derived(lambda a: ~a * np.uint32(size), ignored, PRED)
        else:
            source_size = self.source(rest[0], U32)

        def step(r: list[Any], engine: StepContext) -> None:
            nbytes = as_type(r[source_size], U32)
            engine.memory.start_copy(r[to], r[origin], size, nbytes, engine.mask, line or engine.frame.line)

        self.steps.append(step)


def _number(m: Modifiers, position: int) -> int:
    if (number := m.literal(position)) is None:
        raise Unsupported
    return number

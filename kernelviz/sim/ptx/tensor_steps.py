"""Steps for the tensor-core instructions: `wmma`, `mma` and `ldmatrix`.

Each is `.aligned`, so a warp must reach it together, and no group needs to wait for another.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from kernelviz.hardware.fragments import ELEMENTS, Family, Fragment, Multiplication, Role, Shape
from kernelviz.sim.machine import poison, tensor_cores
from kernelviz.sim.machine.lanes import Lanes, Mask, both
from kernelviz.sim.machine.memory import Region
from kernelviz.sim.machine.poison import RegisterValue
from kernelviz.sim.machine.tensor_cores import Tile, register_type
from kernelviz.sim.ptx.instructions.semantics import S32, U32, Unsupported
from kernelviz.sim.ptx.memory_steps import MemoryStepWriter
from kernelviz.sim.ptx.read.parser import Instruction, Operand, names_in
from kernelviz.sim.ptx.steps import StepContext, as_type

TENSOR_OPCODES = ("wmma", "mma", "ldmatrix")

_SHAPE = r"m(\d+)n(\d+)k(\d+)"
_SPACES = ("global", "shared", "shared::cta")
_ROLES: dict[str, Role] = {"a": "a", "b": "b", "c": "c", "d": "c"}


class TensorStepWriter(MemoryStepWriter):
    """A step writer that also decodes tensor-core instructions."""

    def write(self, instruction: Instruction) -> None:
        if instruction.opcode not in TENSOR_OPCODES:
            super().write(instruction)
            return
        # The order of the types matters here, and that of the other suffixes varies.
        self._scratch_used = 0
        self._instruction = instruction
        words = [word for word in instruction.modifiers if word not in ("sync", "aligned")]
        space = next((words.pop(at) for at, word in enumerate(words) if word in _SPACES), None)
        if instruction.opcode == "ldmatrix":
            self._load_matrices(words, space, instruction)
        elif instruction.opcode == "mma":
            self._multiply("mma", words, instruction)
        elif words[0] == "mma":
            self._multiply("wmma", words[1:], instruction)
        else:
            self._move_fragment(words, space, instruction)

    def _load_matrices(self, words: list[str], space: str | None, instruction: Instruction) -> None:
        results = self._results(instruction.operands[0])
        is_transposed = "trans" in words
        if set(words) - {"trans"} != {"m8n8", "b16", f"x{len(results)}"}:
            raise Unsupported
        pointer = self._address(instruction.operands[1], space)
        count = len(results)

        def step(r: list[Any], engine: StepContext) -> None:
            machine = engine.machine
            line = instruction.line or engine.frame.line
            batch = machine.batch
            # Lanes that give no row may hold any address, so they take one from the lanes that do.
            row_lane = (batch.thread - batch.lane + batch.lane % (8 * count))[0]
            address = r[pointer]
            if type(address) is poison.Poisoned:
                address = machine.defined(
                    address, both(engine.mask, batch.lane < 8 * count), "forms an address from", line
                )
            address = batch.spread(address)[:, row_lane]

            def load(region: Region, offset: Lanes, threads: Mask) -> list[RegisterValue]:
                return tensor_cores.load_matrices(machine, region, offset, count, is_transposed, threads, line)

            _assign(r, results, _loaded(engine, address, line, load, [U32.type(0)] * count))

        self.steps.append(step)

    def _multiply(self, family: Family, words: list[str], instruction: Instruction) -> None:
        types = [word for word in words if word in ELEMENTS]
        rest = [word for word in words if word not in ELEMENTS and word != "rn"]
        layouts = [word for word in rest if word in ("row", "col")]
        if family == "wmma" and len(types) == 2:
            types[1:1] = ["f16", "f16"]
        if len(types) != 4 or len(rest) != 3 or (family == "mma" and layouts != ["row", "col"]):
            raise Unsupported
        d, a, b, c = types
        what = Multiplication(family, _shape(rest), a, b, c, d)
        if not what.fragments[0].registers:  # m8n8k4 on halves is four small products, with another layout
            raise Unsupported
        target, *operands = instruction.operands
        sources = [self._sources(*pair) for pair in zip(operands, what.fragments, strict=False)]
        results = self._results(target)

        def step(r: list[Any], engine: StepContext) -> None:
            held = [[r[slot] for slot in own] for own in sources]
            line = instruction.line or engine.frame.line
            _assign(r, results, tensor_cores.multiply(engine.machine, what, held, engine.mask, line))

        self.steps.append(step)

    def _move_fragment(self, words: list[str], space: str | None, instruction: Instruction) -> None:
        action, role, *rest = words
        if rest[-1] not in ELEMENTS or len(rest) != 3:
            raise Unsupported
        fragment = Fragment("wmma", _ROLES[role], _shape(rest), rest[-1])
        is_row_major = "row" in rest
        if fragment.shape.k > 16:  # the accumulators of 1- and 4-bit inputs
            raise Unsupported
        first, second, *given = instruction.operands
        pointer = self._address(second if action == "load" else first, space)
        default = np.int32(fragment.extents[is_row_major])
        stride = self.source(given[0], S32) if given else self._registers.constant(default)
        slots = self._results(first) if action == "load" else self._sources(second, fragment)

        def step(r: list[Any], engine: StepContext) -> None:
            machine = engine.machine
            line = instruction.line or engine.frame.line
            ldm = as_type(r[stride], S32)

            def load(region: Region, offset: Lanes, threads: Mask) -> list[RegisterValue]:
                tile = Tile(region, offset, ldm, is_row_major)
                return tensor_cores.load_fragment(machine, fragment, tile, threads, line)

            if action == "load":
                _assign(r, slots, _loaded(engine, r[pointer], line, load, tensor_cores.blank_registers(fragment)))
                return
            for region, offset, threads in _places(engine, r[pointer], line):
                tile = Tile(region, offset, ldm, is_row_major)
                tensor_cores.store_fragment(machine, fragment, [r[slot] for slot in slots], tile, threads, line)

        self.steps.append(step)

    def _sources(self, operand: Operand, fragment: Fragment) -> list[int]:
        parts = operand if isinstance(operand, list) else [operand]
        if len(parts) < fragment.registers:
            raise Unsupported
        return [self.source(part, register_type(fragment)) for part in parts[: fragment.registers]]

    def _results(self, operand: Operand) -> list[int]:
        return [self._registers[name] for name in names_in(operand)]


def _shape(words: Sequence[str]) -> Shape:
    if not (found := next(filter(None, (re.fullmatch(_SHAPE, word) for word in words)), None)):
        raise Unsupported
    return Shape(*map(int, found.groups()))


def _assign(registers: list[Any], slots: Sequence[int], values: Sequence[RegisterValue]) -> None:
    """Put `values` in the registers at `slots`, repeating them if the fragment has more registers than values."""
    for position, slot in enumerate(slots):
        registers[slot] = values[position % len(values)]


def _places(engine: StepContext, address: RegisterValue, line: int) -> Iterator[tuple[Region, Lanes, Mask]]:
    """Yield each buffer that a tile's address points into, with the byte offsets and the threads."""
    for buffer, offset, threads in engine.memory.targets(address, 1, "load", engine.mask, line):
        if isinstance(buffer, Region):
            yield buffer, offset, threads
        else:
            text = "points a tensor-core call at its own local array. A tile must be in shared or global memory."
            engine.machine.reporter.add("tensor-core", line, engine.machine.batch.first_of(threads), text)


def _loaded(
    engine: StepContext,
    address: RegisterValue,
    line: int,
    load: Callable[[Region, Lanes, Mask], list[RegisterValue]],
    blank: list[RegisterValue],
) -> list[RegisterValue]:
    """Return the registers that `load` fills. It is called once for each buffer that a warp points into."""
    result = blank
    for region, offset, threads in _places(engine, address, line):
        values = load(region, offset, threads)
        is_first = result is blank
        result = values if is_first else [poison.select(threads, *pair) for pair in zip(values, result, strict=True)]
    return result

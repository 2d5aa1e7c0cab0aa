"""A function's local memory, divided into the source's variables so that an overrun of one is seen."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from kernelviz.sim.ptx.flow import reads_and_writes
from kernelviz.sim.ptx.image import Image
from kernelviz.sim.ptx.read.debug_info import CVariable
from kernelviz.sim.ptx.read.parser import Address, Instruction, Literal, PtxFunction, names_in

STACK_POINTERS = ("%SP", "%SPL")
_UNNAMED = "a local array"


class LocalVariable(NamedTuple):
    """A part of a function's local memory: one variable of the source, or the bytes between two."""

    name: str
    start: int  # in the depot, which is PTX's array of all the function's local variables
    nbytes: int
    element_size: int
    phase: int = 0  # what to add to an offset in it before testing its alignment
    dtype: np.dtype[Any] | None = None  # of an element, unless the part has no name
    declared_bytes: int = 0


class FrameLayout:
    """The local variables of one function. `pointing_to` has the one that each register is known to point into."""

    def __init__(self, function: PtxFunction, image: Image) -> None:
        body = function.body
        self.variables: list[LocalVariable] = []
        self._first_of: dict[str, int] = {}
        self._depot: list[int] = []
        can_divide = not image.is_optimized and all(map(_has_plain_stack_use, body.instructions))
        for name, variable in body.variables.items():
            if variable.space != "local":
                continue
            first = self._first_of[name] = len(self.variables)
            fields = {field.offset: field for field in reversed(image.debug.variables_in(name)) if can_divide}
            starts = sorted({0, *fields, variable.nbytes})
            for start, next_start in itertools.pairwise(starts):
                # Only an array's size can be trusted: an inlined reference is described as the thing it refers to.
                field = fields.get(start)
                end = min(start + field.type.nbytes, next_start) if field and field.type.shape else next_start
                self._add(field, start, end)
                self._add(None, end, next_start)
            if name.startswith("__local_depot"):
                self._depot = list(range(first, len(self.variables)))
        self.pointing_to = self._trace_pointers(body.instructions)

    def locate(self, base: str | None, offset: int) -> tuple[int, int] | None:
        """Return the variable that `base + offset` is in and the offset within it, or None if `base` is not local."""
        if base in STACK_POINTERS and self._depot:
            number = max((n for n in self._depot if self.variables[n].start <= offset), default=self._depot[0])
            return number, offset - self.variables[number].start
        return (self._first_of[base], offset) if base in self._first_of else None

    def address_taken(self, instruction: Instruction) -> tuple[int, int] | None:
        """Return the variable and the offset whose address `instruction` takes, or None if it takes none."""
        match instruction.opcode, instruction.operands:
            case "add", [_, str(base), Literal(text)] if base in STACK_POINTERS:
                return self.locate(base, int(text))
            case "mov", [_, str(base)]:
                return self.locate(base, 0)
        return None

    def stored_variable(self, store: Instruction) -> int | None:
        """Return the local variable that `store` writes, or None if that is not certain."""
        address = store.operands[0]
        assert isinstance(address, Address)
        place = self.locate(*address)
        return place[0] if place else self.pointing_to.get(address.base or "")

    def _add(self, field: CVariable | None, start: int, end: int) -> None:
        if end <= start:
            return
        name, element_size = (field.name, field.type.dtype.itemsize) if field else (_UNNAMED, 1)
        # A part that is not an array may hold the compiler's temporaries too, which are aligned in the depot.
        phase = 0 if field and field.type.shape else start
        declared = (field.type.dtype, field.type.nbytes) if field else (None, 0)
        self.variables.append(LocalVariable(name, start, end - start, element_size or 1, phase, *declared))

    def _trace_pointers(self, instructions: list[Instruction]) -> dict[str, int]:
        found: dict[str, int] = {}
        for instruction in instructions:
            reads, writes = reads_and_writes(instruction)
            if place := self.address_taken(instruction):
                found[writes[0]] = place[0]
            elif instruction.opcode in ("add", "or", "mov", "cvta") and (known := [r for r in reads if r in found]):
                found[writes[0]] = found[known[0]]
        return found


def _has_plain_stack_use(instruction: Instruction) -> bool:
    """Return whether `instruction` uses the stack pointer only with a constant offset, if at all."""
    for operand in instruction.operands[1:]:
        if not isinstance(operand, Address) and set(names_in(operand)) & set(STACK_POINTERS):
            return instruction.opcode == "cvta" or (
                instruction.opcode == "add" and isinstance(instruction.operands[2], Literal)
            )
    return True

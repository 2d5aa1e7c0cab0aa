"""A function's register file: a slot for each register, constant and special register."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kernelviz.sim.ptx.flow import CARRY, Block, Flow, reads_and_writes
from kernelviz.sim.ptx.read.parser import PtxFunction


class Registers:
    """The slot of each register of a function.

    Registers that live within one basic block share a few slots, so that dead arrays are freed at once.
    """

    def __init__(self, function: PtxFunction, flow: Flow) -> None:
        body = function.body
        self.types = {**body.register_types, CARRY: "pred"}
        self.template: list[Any] = []  # what each slot holds as the function starts
        self._slots: dict[str, int] = {}
        self._constants: dict[tuple[str, bytes], int] = {}
        self.specials: dict[str, int] = {}
        parameters = {name for name, variable in body.variables.items() if variable.space == "param"}
        self._names = self.types.keys() | parameters

        live_in = [names & self._names for names in flow.live_registers([result.name for result in function.results])]
        for name in sorted({*parameters.intersection(v.name for v in function.parameters)}.union(*live_in)):
            self._slots[name] = self.new_slot({} if name in parameters else None)
        self.live_slots = [[self._slots[name] for name in sorted(names)] for names in live_in]
        self._live_names = [sorted(names) for names in live_in]
        self.unset_at_entry = sorted(live_in[0] - parameters)
        self._lasting = set(self._slots)
        self._pool: list[int] = []
        self._sink = self.new_slot()

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> int:
        return self._sink if name == "_" else self._slots[name]

    def new_slot(self, initial: Any = None) -> int:
        self.template.append(initial)
        return len(self.template) - 1

    def constant(self, value: Any) -> int:
        key = (value.dtype.name, value.tobytes())
        if key not in self._constants:
            self._constants[key] = self.new_slot(value)
        return self._constants[key]

    def special(self, name: str) -> int:
        if name not in self.specials:
            self.specials[name] = self.new_slot()
        return self.specials[name]

    def live_at(self, block_number: int) -> Iterator[tuple[str, int]]:
        """Return the name and the slot of each register whose value is still needed when a block starts."""
        return zip(self._live_names[block_number], self.live_slots[block_number], strict=True)

    def is_live(self, name: str, block: Block) -> bool:
        return name in self._lasting and self._slots[name] in self.live_slots[block.number]

    def lasting(self, names: set[str]) -> list[int]:
        """Return the slots of those of the named registers that outlive a basic block."""
        return [self._slots[name] for name in sorted(names & self._lasting)]

    def place_temporaries(self, block: Block) -> None:
        """Give slots to the registers that only `block` uses. Call it before decoding the block."""
        uses = [[name for names in reads_and_writes(i) for name in names] for i in block.all_instructions]
        last_use = {
            n: at for at, names in enumerate(uses) for n in names if n in self._names and n not in self._lasting
        }
        free = list(self._pool)
        placed = set()
        for position, names in enumerate(uses):
            temporaries = [name for name in dict.fromkeys(names) if name in last_use]
            for name in temporaries:
                if name not in placed:
                    if not free:
                        self._pool.append(self.new_slot())
                    self._slots[name] = free.pop() if free else self._pool[-1]
                    placed.add(name)
            free += [self._slots[name] for name in temporaries if last_use[name] == position]

"""Re-exports of `memory.py`."""

from kernelviz.sim.machine.memory import Access, Operation, Scope, Strength

__all__ = ["Access", "Operation", "Scope", "Strength"]

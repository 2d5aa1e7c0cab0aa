"""Re-exports from `uses.py`."""

from kernelviz.sim.ptx.uses import bit_field_clears, outer_pointer

__all__ = ["bit_field_clears", "outer_pointer"]

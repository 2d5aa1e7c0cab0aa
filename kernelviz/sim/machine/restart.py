"""Re-exports of `pace.py`."""

from kernelviz.sim.machine.pace import Need, StartAgain

__all__ = ["Need", "StartAgain"]

"""Re-exports of `shuffle_log.py`."""

from kernelviz.sim.record.shuffle_log import MAX_LOGGED_SHUFFLES, ShuffleStep

__all__ = ["MAX_LOGGED_SHUFFLES", "ShuffleStep"]

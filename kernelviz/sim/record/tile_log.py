"""Re-exports of `tensor_core_log.py`."""

from kernelviz.sim.record.tensor_core_log import LdmatrixCall, MultiplyCall, TileCall

__all__ = ["LdmatrixCall", "MultiplyCall", "TileCall"]

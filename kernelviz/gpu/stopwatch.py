from kernelviz.gpu.timing import measure

__all__ = ["measure"]

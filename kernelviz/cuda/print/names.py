from kernelviz.cuda.print.context import Names

__all__ = ["Names"]

from kernelviz.cuda.read.scanner import integer_constants, with_constants

__all__ = ["integer_constants", "with_constants"]

from kernelviz.gpu.timing import measure  # noqa: F401

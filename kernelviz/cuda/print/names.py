from kernelviz.cuda.print.context import Names  # noqa: F401

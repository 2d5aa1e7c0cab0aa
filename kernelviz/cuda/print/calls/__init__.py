"""How each kind of `Call` is printed. Importing a module registers its kinds."""

from kernelviz.cuda.print.calls import async_copies, clusters, functions, numbers, tensor_cores, threads  # noqa: F401
from kernelviz.cuda.print.calls.registry import print_call

__all__ = ["print_call"]

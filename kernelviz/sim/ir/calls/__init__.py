"""How each kind of `Call` runs on the IR engine. Importing a module registers its kinds."""

from kernelviz.sim.ir.calls import async_copies, clusters, functions, numbers, subscripts, tensor_cores, threads  # noqa: F401
from kernelviz.sim.ir.calls.registry import call_step

__all__ = ["call_step"]

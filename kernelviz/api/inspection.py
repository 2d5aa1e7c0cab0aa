"""What one block of a kernel does: the data behind the pictures."""

from __future__ import annotations

from kernelviz.api.kernel import Kernel
from kernelviz.api.simulation import simulate
from kernelviz.api.stages import input_sources, stage_arguments
from kernelviz.api.trace import Trace
from kernelviz.ir.expr import Shuffle, walk
from kernelviz.ir.stmt import Function, expressions, statements
from kernelviz.sim.footprint import Footprint, block_footprint
from kernelviz.sim.machine import Options
from kernelviz.sim.reference import Reference


def footprint(kernel: Kernel, position: int, block: int) -> Footprint:
    """The output elements that one block of the launch at `position` writes."""
    module = kernel._program.module
    assert module
    return block_footprint(module.functions[position], module.launches[position], block)


def shuffling_launches(kernel: Kernel) -> list[int]:
    module = kernel._program.module
    assert module
    return [position for position, function in enumerate(module.functions) if _has_shuffle(function)]


def trace_block(kernel: Kernel, position: int, block: int) -> Trace:
    """Simulate one block, on single digits where no arguments are given, so that a reader can follow the sums."""
    arguments = kernel._arguments((), {}, digits=True)
    if module := kernel._program.module:
        arguments = {**stage_arguments(module.functions[position], arguments, Reference(input_sources(arguments)))}
    return simulate(kernel._program, arguments, {position: [block]}, Options())


def _has_shuffle(function: Function) -> bool:
    nodes = (node for stmt in statements(function.body) for expr in expressions(stmt) for node in walk(expr))
    return any(isinstance(node, Shuffle) for node in nodes)

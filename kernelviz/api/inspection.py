"""What one block of a kernel does: the data behind the pictures."""

from __future__ import annotations

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from kernelviz.api.arguments import Arguments, ArrayArgument, arrays_of, missing_arguments
from kernelviz.api.kernel import Kernel
from kernelviz.api.simulation import simulate
from kernelviz.api.stages import input_sources, stage_arguments
from kernelviz.api.trace import Trace
from kernelviz.cuda.nvrtc import HOW_TO_INSTALL
from kernelviz.ir.expr import Shuffle, walk
from kernelviz.ir.stmt import Function, expressions, statements
from kernelviz.sim.findings import Finding
from kernelviz.sim.footprint import Footprint, block_footprint
from kernelviz.sim.machine import Options
from kernelviz.sim.reference import Reference
from kernelviz.sim.sources import GivenArray

# What the launches before a position leave, kept so that choosing another block does not run them again.
_earlier: WeakKeyDictionary[Kernel, dict[int, tuple[Arguments, list[Finding]]]] = WeakKeyDictionary()


def is_foreign(kernel: Kernel) -> bool:
    """Whether it came from CUDA source, so that only a simulation can tell what a block does."""
    return kernel._program.module is None


def obstacle(kernel: Kernel) -> str | None:
    """Why the kernel cannot be simulated as it stands, and what to do about it."""
    if not is_foreign(kernel):
        return None
    if not kernel._program.code.is_available:
        return (
            f"Seeing what the threads do needs NVRTC, NVIDIA's compiler library. {HOW_TO_INSTALL} "
            "On a Mac, load a file that was saved elsewhere with kernel.save(path, ptx=True)."
        )
    if missing := missing_arguments(kernel._program, kernel._defaults):
        return (
            f"To see what the threads do, the kernel needs a value for {', '.join(missing)}. "
            "Give arguments by name, to kernel.with_args() or on the %%kernelviz line."
        )
    return None


def footprints(kernel: Kernel, position: int, block: int) -> list[Footprint]:
    """What one block of the launch at `position` writes, as far as is known with no simulation."""
    module = kernel._program.module
    return [block_footprint(module.functions[position], module.launches[position], block)] if module else []


def traced_footprints(trace: Trace) -> list[Footprint]:
    """What the block of `trace_block` wrote to each array."""
    found, everyone = [], np.ones(trace.launches[-1].threads, bool)
    for name, buffer in trace._buffers.items():
        if writes := trace._machine.log.writes.get(name):
            threads, elements = np.unique(np.concatenate([np.stack(write) for write in writes], axis=1), axis=1)
            is_complete = len(np.unique(elements)) >= len(buffer.written()[0])
            found.append(Footprint(name, buffer.shape, threads, elements, everyone, is_complete))
    return found


def shuffling_launches(kernel: Kernel) -> list[int]:
    """The positions of the launches whose code has a shuffle."""
    program = kernel._program
    if program.module:
        return [position for position, function in enumerate(program.module.functions) if _has_shuffle(function)]
    image = program.code.image()
    return [
        position
        for position, launch in enumerate(kernel.launches)
        if any("shfl." in function.text for function in image.functions_of(program.code.symbol(launch.name)))
    ]


def trace_block(kernel: Kernel, position: int, block: int, *, digits: bool = True) -> Trace:
    """Simulate one block on what the launches before it leave. Their findings come first.

    With `digits`, a built kernel's omitted inputs are single digits, so that a reader can follow the sums.
    """
    findings: list[Finding] = []
    if module := kernel._program.module:
        arguments = kernel._arguments((), {}, digits=digits)
        arguments = {**stage_arguments(module.functions[position], arguments, Reference(input_sources(arguments)))}
    else:
        arguments, findings = _before(kernel, position)
    trace = simulate(kernel._program, arguments, {position: [block]}, Options())
    trace.findings = [*findings, *trace.findings]
    return trace


def _before(kernel: Kernel, position: int) -> tuple[Arguments, list[Finding]]:
    if position == 0:
        return kernel._arguments((), {}), []
    known = _earlier.setdefault(kernel, {})
    if position not in known:
        arguments, findings = _before(kernel, position - 1)
        blocks = range(kernel.launches[position - 1].blocks)
        trace = simulate(kernel._program, arguments, {position - 1: blocks}, Options(count=False))
        # By buffer, so that an array given twice stays one array.
        left = {b: GivenArray.of(b.to_array()) for b in set(trace._buffers.values()) if b.is_written}
        changed: dict[str, ArrayArgument] = {
            name: replace(argument, contents=left[trace._buffers[name]])
            for name, argument in arrays_of(arguments).items()
            if trace._buffers[name] in left
        }
        known[position] = {**arguments, **changed}, [*findings, *trace.findings]
    return known[position]


def _has_shuffle(function: Function) -> bool:
    nodes = (node for stmt in statements(function.body) for expr in expressions(stmt) for node in walk(expr))
    return any(isinstance(node, Shuffle) for node in nodes)

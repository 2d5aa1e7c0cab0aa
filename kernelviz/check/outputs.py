"""What a run left in its arrays, on the simulator or on a GPU, and which of their elements it wrote."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kernelviz.check.comparison import Output
from kernelviz.check.rounding import Run
from kernelviz.run.arguments import ArrayArgument
from kernelviz.run.call import KernelCall
from kernelviz.run.on_gpu import GpuCall
from kernelviz.run.trace import SimulationResult
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.sources import GivenArray


def simulated_output(result: SimulationResult, run: Run, name: str) -> Output:
    """Return every element of an array after a whole run. After a sample, only those that it wrote are final."""
    buffer = result.buffers[name]
    positions, values = buffer.written(completely=not result.is_whole)
    is_intermediate = run.call.arrays[name].parameter.role == "intermediate"
    if not result.is_whole:
        order = np.argsort(positions)
        return Output(name, buffer.shape, positions[order], values[order], is_intermediate=is_intermediate)
    contents = buffer.to_array().reshape(-1)
    is_written = np.zeros(len(contents), bool)
    is_written[positions] = True
    starts_undefined = run.call.program.algorithm is not None
    return Output(name, buffer.shape, range(len(contents)), contents, is_written, starts_undefined, is_intermediate)


def run_on_gpu(call: KernelCall) -> tuple[GpuCall, Callable[[str], Output]]:
    """Run a call on copies. Return it as loaded on the GPU, and a function that fetches an array from it by name.

    A GPU does not say what it wrote. So a schedule's outputs start with every bit set, which is NaN or -1, and an
    element that still has those bits was never written, unless it gets them again when it starts as zero.
    """
    is_schedule = call.program.algorithm is not None
    first_call = GpuCall(_with_outputs_filled(call, 0xFF) if is_schedule else call, on_copies=True)
    first_call.run()
    second_call: GpuCall | None = None

    def fetch(name: str) -> Output:
        nonlocal second_call
        array = first_call.download(name)
        output = Output(name, array.shape, range(array.size), array.reshape(-1), starts_undefined=is_schedule)
        if not is_schedule or not (is_marked := _has_every_bit_set(array)).any():
            return output
        if second_call is None:
            second_call = GpuCall(_with_outputs_filled(call, 0), on_copies=True)
            second_call.run()
        return output._replace(is_written=~is_marked | _has_every_bit_set(second_call.download(name)))

    return first_call, fetch


def _has_every_bit_set(array: Array) -> Array:
    bits = array.reshape(-1).view(f"u{array.itemsize}")
    return np.asarray(bits == np.iinfo(bits.dtype).max)


def has_changed(output: Output, call: KernelCall) -> bool:
    """Whether a GPU seems to have written this whole array."""
    start = call.arrays[output.name].source
    return output.starts_undefined or output.values.tobytes() != start.whole().tobytes()


def with_whole_inputs(call: KernelCall) -> KernelCall:
    """Return `call` with each seeded input made whole once, since both the GPU and NumPy need all of it."""
    seeded = {n: a for n, a in call.arrays.items() if a.parameter.role == "input" and a.device is None}
    wholes = {a.contents: GivenArray.of(a.contents.whole().reshape(a.contents.shape)) for a in seeded.values()}
    shared = {name: a for name, a in call.arrays.items() if a.contents in wholes}  # an array given twice
    changed = {name: replace(a, contents=wholes[a.contents]) for name, a in shared.items()}
    return replace(call, arguments={**call.arguments, **changed})


def _with_outputs_filled(call: KernelCall, byte: int) -> KernelCall:
    filled = dict(call.arguments)
    for name, argument in call.arrays.items():
        if argument.parameter.role != "input":
            dtype = argument.contents.dtype
            shape = argument.contents.shape
            element = np.full(dtype.itemsize, byte, np.uint8).view(dtype)[0]
            filled[name] = ArrayArgument(argument.parameter, GivenArray.of(np.broadcast_to(element, shape)))
    return replace(call, arguments=filled)


def at_most(output: Output, count: float) -> Output:
    """Return about `count` of a whole array's elements: both ends, random ones, and some never written."""
    size = len(output.positions)
    if size <= count:
        return output
    ends = np.arange(max(1, int(count) // 4))
    unwritten = ends[:0] if output.is_written is None else np.flatnonzero(~output.is_written)[: len(ends)]
    random = np.random.default_rng(0).integers(0, size, 2 * len(ends))
    positions = np.unique(np.concatenate([ends, size - 1 - ends, random, unwritten]))
    is_written = None if output.is_written is None else output.is_written[positions]
    return output._replace(positions=positions, values=output.values[positions], is_written=is_written)

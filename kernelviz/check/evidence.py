"""Gather what a run left in its arrays, on the simulator or on a GPU, and what those arrays should hold."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from kernelviz.check.comparison import Evidence, Output, Status
from kernelviz.check.expectation import ByAlgorithm, ByFunction
from kernelviz.check.stages import StageSample, input_sources, values_per_element
from kernelviz.check.user_reference import UserReference
from kernelviz.check.widened_runs import CheckedRun
from kernelviz.errors import ArgumentError
from kernelviz.run import sampling
from kernelviz.run.arguments import ArrayArgument
from kernelviz.run.call import KernelCall
from kernelviz.run.on_gpu import GpuCall
from kernelviz.run.simulation import blocks_of_each_launch
from kernelviz.run.trace import SimulationResult
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.sources import GivenArray

_NO_REFERENCE = "Give with_args(..., reference=) a NumPy function to compare them with."
_WORK_TOGETHER = "Its blocks work together through atomics or flags, so no value is final until all of them have run."


def _against_function(
    run: CheckedRun, status: Status, is_written: Callable[[str], bool], output_of: Callable[[str], Output]
) -> Evidence:
    """Call the user's reference, and pair each array that it describes with what the run left there."""
    call = run.call
    assert call.reference
    outputs = _arrays_with_role(call, "output")
    reference = UserReference(call.reference, call.arguments, list(filter(is_written, outputs)) or outputs)
    writable = _arrays_with_role(call, "output", "intermediate", "variable")
    if unknown := [name for name in reference.as_given if name not in writable]:
        raise ArgumentError(
            f"The reference returned {unknown[0]!r}, but the kernel can write only: {', '.join(writable)}."
        )
    return Evidence(run, status, outputs=map(output_of, reference.as_given), expectation=ByFunction(run, reference))


def _arrays_with_role(call: KernelCall, *roles: str) -> list[str]:
    return [name for name, argument in call.arrays.items() if argument.parameter.role in roles]


# On the simulator.


def stage_evidence(stage: StageSample, sample_status: Status) -> Evidence:
    """Simulate some blocks of one launch of a schedule, and pair its output with the algorithm."""
    call = stage.call
    tensor = stage.output
    simulated = sampling.run_blocks(call, {stage.position: stage.blocks})
    output = _simulated_output(simulated, call, tensor.name)
    (launch,) = simulated.launches
    # A sample has the first and the last block, so an unwritten end of the output hints at a wrong bounds check.
    has_both_ends = len(output.positions) and output.positions[0] == 0 and output.positions[-1] == tensor.size - 1
    can_run_all = sampling.Cost(simulated.steps).of(launch, launch.blocks) <= sampling.LONG_BUDGET
    if sample_status == "ok" and not has_both_ends and can_run_all:
        simulated = sampling.run_blocks(call, {stage.position: range(launch.blocks)})
        output = _simulated_output(simulated, call, tensor.name)

    run = CheckedRun(call, {stage.position: simulated.blocks[0]})
    if simulated.needs_other_blocks:
        return Evidence(run, sample_status, _WORK_TOGETHER)
    status = "ok" if simulated.is_whole and not stage.note else sample_status
    output = output._replace(is_intermediate=call.arrays[tensor.name].parameter.role == "intermediate")
    given = {name: array.contents for name, array in call.arrays.items() if name != tensor.name}
    return Evidence(run, status, stage.note, [output], ByAlgorithm(run, {tensor.name: tensor}, given))


def simulation_evidence(
    call: KernelCall,
    start: KernelCall,
    blocks: Mapping[int, Sequence[int]],
    simulated: SimulationResult,
    sample_status: Status,
) -> Evidence:
    """Pair the arrays that these `blocks` of `call` left with the user's reference.

    `simulated` may cover only the last of the launches in `blocks`. `start` has the arrays that it started from.
    """
    run = CheckedRun(call, {**blocks, len(blocks) - 1: simulated.blocks[-1]})
    if not call.reference:
        return Evidence(run, "unchecked", _NO_REFERENCE)
    if reason := _why_not_comparable(run, simulated):
        return Evidence(run, "sampled", reason)

    def is_written(name: str) -> bool:
        return simulated.buffers[name].is_written or start.arguments[name] is not call.arguments[name]

    status = "ok" if simulated.is_whole else sample_status
    return _against_function(run, status, is_written, partial(_simulated_output, simulated, call))


def seeding_work(call: KernelCall) -> float:
    """Return the work of generating every element of the arrays that the user did not give."""
    arrays = [argument.contents for argument in call.arrays.values()]
    return sum(array.size for array in arrays if not isinstance(array, GivenArray)) / sampling.VALUES_PER_STEP


def _why_not_comparable(run: CheckedRun, simulated: SimulationResult) -> str | None:
    if len(run.blocks) < len(run.call.launches):
        return f"The launches after {simulated.launches[-1].name} need all its blocks, so no values were compared."
    if simulated.is_whole:
        return None
    if simulated.needs_other_blocks:
        return _WORK_TOGETHER
    if not any(buffer.is_written for buffer in simulated.buffers.values()):
        return "These blocks wrote nothing."
    if seeding_work(run.call) > sampling.LONG_BUDGET:
        return "The arrays are too large to give to the reference, so no values were compared."
    return None


def _simulated_output(result: SimulationResult, call: KernelCall, name: str) -> Output:
    """Return every element of an array if all blocks ran, and otherwise the elements that the sample wrote."""
    buffer = result.buffers[name]
    positions, values = buffer.written(completely=not result.is_whole)
    if not result.is_whole:
        order = np.argsort(positions)
        return Output(name, buffer.shape, positions[order], values[order])
    contents = buffer.to_array().reshape(-1)
    is_written = np.zeros(len(contents), bool)
    is_written[positions] = True
    starts_undefined = call.program.algorithm is not None
    return Output(name, buffer.shape, range(len(contents)), contents, is_written, starts_undefined)


# On a GPU.


def gpu_evidence(call: KernelCall, *, compares_all: bool) -> tuple[Evidence, GpuCall]:
    """Run a call on the GPU, on copies of its arrays. Return the evidence, and the call as it is loaded there.

    A GPU does not say what it wrote. So a schedule's outputs start with every bit set, which is NaN or -1. An element
    that still has those bits was never written, unless it gets them again in a second run that starts from zeros.
    """
    call = _with_whole_inputs(call)
    algorithm = call.program.algorithm

    @cache
    def run_from(byte: int) -> GpuCall:
        loaded = GpuCall(_with_outputs_filled(call, byte) if algorithm else call, on_copies=True)
        loaded.run()
        return loaded

    def download(name: str) -> Output:
        array = loaded.download(name)
        output = Output(name, array.shape, range(array.size), array.reshape(-1), starts_undefined=bool(algorithm))
        if algorithm and (is_suspect := _has_every_bit_set(array)).any():
            return output._replace(is_written=~is_suspect | _has_every_bit_set(run_from(0).download(name)))
        return output

    def is_written(name: str) -> bool:
        return bool(algorithm) or loaded.download(name).tobytes() != call.arrays[name].source.whole().tobytes()

    loaded = run_from(0xFF)
    run = CheckedRun(call, blocks_of_each_launch(call, None), loaded.gpu.name)
    if call.reference:
        return _against_function(run, "ok", is_written, download), loaded
    if not (algorithm and call.program.has_reference):
        return Evidence(run, "unchecked", _NO_REFERENCE), loaded

    tensors = {tensor.name: tensor for tensor in algorithm.outputs}
    values = math.inf if compares_all else sampling.BUDGET * sampling.VALUES_PER_STEP / len(tensors)
    outputs = [_sample_of(download(name), values / values_per_element(tensor)) for name, tensor in tensors.items()]
    is_sample = any(len(output.positions) < tensors[output.name].size for output in outputs)
    note = 'NumPy would take long to work out the other elements. check("all") compares them too.' if is_sample else ""
    return Evidence(run, "ok", note, outputs, ByAlgorithm(run, tensors, input_sources(call))), loaded


def _has_every_bit_set(array: Array) -> Array:
    bits = array.reshape(-1).view(f"u{array.itemsize}")
    return np.asarray(bits == np.iinfo(bits.dtype).max)


def _with_whole_inputs(call: KernelCall) -> KernelCall:
    """Return `call` with each seeded input generated once, since both the GPU and NumPy need all of it."""
    inputs = [a.contents for a in call.arrays.values() if a.parameter.role == "input" and a.device is None]
    # These are keyed by contents, so that an array that is given twice stays one array.
    wholes = {contents: GivenArray.of(contents.whole().reshape(contents.shape)) for contents in inputs}
    changed = {name: replace(a, contents=wholes[a.contents]) for name, a in call.arrays.items() if a.contents in wholes}
    return replace(call, arguments={**call.arguments, **changed})


def _with_outputs_filled(call: KernelCall, byte: int) -> KernelCall:
    filled = dict(call.arguments)
    for name, argument in call.arrays.items():
        if argument.parameter.role != "input":
            contents = argument.contents
            element = np.full(contents.dtype.itemsize, byte, np.uint8).view(contents.dtype)[0]
            filled[name] = ArrayArgument(argument.parameter, GivenArray.of(np.broadcast_to(element, contents.shape)))
    return replace(call, arguments=filled)


def _sample_of(output: Output, count: float) -> Output:
    """Return about `count` elements of a whole array: both ends, random ones, and some that were never written."""
    size = len(output.positions)
    if size <= count:
        return output
    ends = np.arange(max(1, int(count) // 4))
    unwritten = ends[:0] if output.is_written is None else np.flatnonzero(~output.is_written)[: len(ends)]
    random = np.random.default_rng(0).integers(0, size, 2 * len(ends))
    positions = np.unique(np.concatenate([ends, size - 1 - ends, random, unwritten]))
    is_written = None if output.is_written is None else output.is_written[positions]
    return output._replace(positions=positions, values=output.values[positions], is_written=is_written)

"""Compare a kernel's outputs with what NumPy makes of its algorithm."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from kernelviz.api.arguments import Arguments, ArrayArgument, arrays_of, scalars_of
from kernelviz.api.on_gpu import GpuCall
from kernelviz.api.program import Program
from kernelviz.api.simulation import blocks_of_each_launch, raise_on_findings, simulate
from kernelviz.api.stages import input_sources, stage_arguments
from kernelviz.api.user_reference import expected_outputs, with_tolerance
from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, WrongResultError, counted
from kernelviz.gpu.device import has_gpu
from kernelviz.ir.expr import Buffer
from kernelviz.sim.ir_engine import count_steps
from kernelviz.sim.lanes import Array
from kernelviz.sim.launcher import launch_work
from kernelviz.sim.machine import Options
from kernelviz.sim.reference import Estimate, Reference, terms_per_element
from kernelviz.sim.sources import GivenArray

SAMPLE_WORK = 1_500_000
_SECOND_LOOK_WORK = 30 * SAMPLE_WORK  # for a whole run, when a sample looks short
_WRITABLE = ("output", "intermediate", "variable")
_SAMPLE_THREADS = 2**19
_WHOLE_THREADS = 2**22
_GPU_REFERENCE_TERMS = 2**26
_OPTIONS = Options(count=False)


@dataclass(frozen=True, repr=False)
class CheckResult:
    """A check that passed. One that fails raises WrongResultError."""

    device: str | None  # the GPU that ran the kernel, or None for the simulator
    blocks: int
    total_blocks: int
    elements: int  # how many were compared
    max_error: float
    status: Literal["ok", "unchecked"] = "ok"  # "unchecked" if there was no reference to compare with

    def __repr__(self) -> str:
        which = f"{self.blocks:,} of {counted(self.total_blocks, 'block')}"
        where = self.device or "the simulator"
        if self.status == "unchecked":
            return (
                f"Ran on {where}: {which}. The values are unchecked; give with_args(..., reference=) a NumPy function."
            )
        return f"Matches NumPy on {where}: {which}, {counted(self.elements, 'element')}."


def check(program: Program, arguments: Arguments, function: Callable[..., Any] | None, blocks: Any) -> CheckResult:
    mode = blocks.strip().lower() if isinstance(blocks, str) else "all" if blocks is None else "chosen"
    if function or not program.module:
        return _check_against_function(program, arguments, function, mode, blocks)
    return _check_against_algorithm(program, arguments, mode, blocks)


def _check_against_function(
    program: Program, arguments: Arguments, function: Callable[..., Any] | None, mode: str, blocks: Any
) -> CheckResult:
    total = sum(launch.blocks for launch in program.launches(scalars_of(arguments)))
    if mode in ("auto", "all") and has_gpu():
        run, can_run_whole = _run_on_gpu(program, arguments, total), False
    else:
        chosen, can_run_whole = _blocks_to_check(program, arguments, function, mode, blocks)
        run = _run_on_simulator(program, arguments, chosen, total)
    if function is None:
        return CheckResult(run.device, run.blocks, total, 0, math.nan, "unchecked")
    arrays, expected = arrays_of(arguments), expected_outputs(function, arguments, run.written)
    if unknown := [name for name in expected if name not in run.results]:
        raise ArgumentError(
            f"The reference returned {unknown[0]!r}, but the kernel can write only: {', '.join(run.results)}."
        )
    if can_run_whole and any(_misses_an_end(run.results[name][0], value.size) for name, value in expected.items()):
        run = _run_on_simulator(program, arguments, blocks_of_each_launch(program, arguments, None), total)
    errors = [
        error
        for name, value in expected.items()
        for error in _compare_fields(name, arrays[name].contents.shape, *run.results[name], value.reshape(-1))
    ]
    if not any(map(len, errors)):
        raise WrongResultError("The blocks that ran wrote nothing that the reference describes.")
    return _result(run.device, run.blocks, total, errors)


class _Run(NamedTuple):
    device: str | None
    blocks: int
    results: dict[str, tuple[Array, Array]]  # for each writable array, the positions to compare and their values
    written: list[str]


def _names(arguments: Arguments, *roles: str) -> list[str]:
    return [name for name, argument in arrays_of(arguments).items() if argument.parameter.role in roles]


def _run_on_gpu(program: Program, arguments: Arguments, total: int) -> _Run:
    call = GpuCall(program, arguments, on_copies=True)
    call.run()
    arrays, outputs = arrays_of(arguments), _names(arguments, "output")
    results = {name: _all_of(call.download(name)) for name in _names(arguments, *_WRITABLE)}
    written = [name for name in outputs if results[name][1].tobytes() != arrays[name].source.whole().tobytes()]
    return _Run(call.gpu.name, total, results, written or outputs)


def _run_on_simulator(program: Program, arguments: Arguments, chosen: Mapping[int, Sequence[int]], total: int) -> _Run:
    trace = simulate(program, arguments, chosen, _OPTIONS)
    raise_on_findings(trace)
    ran, outputs = sum(map(len, chosen.values())), _names(arguments, "output")
    results = {
        name: _all_of(trace.arrays[name]) if ran == total else trace._buffers[name].written()
        for name in _names(arguments, *_WRITABLE)
    }
    return _Run(None, ran, results, [name for name in outputs if trace._buffers[name].is_written] or outputs)


def _blocks_to_check(
    program: Program, arguments: Arguments, function: Callable[..., Any] | None, mode: str, blocks: Any
) -> tuple[dict[int, Sequence[int]], bool]:
    """The blocks of each launch, and whether they are a sample of a launch that could be run whole."""
    launches = program.launches(scalars_of(arguments))
    chosen = blocks_of_each_launch(program, arguments, None if mode == "auto" else blocks)
    if mode != "auto" or len(launches) > 1:
        return chosen, False
    probe = simulate(program, arguments, {0: [0]}, _OPTIONS)
    raise_on_findings(probe)
    if function and probe._machine.used_atomics:  # every block shapes the result
        return chosen, False
    steps = probe._machine.steps
    return {0: sample_blocks(launches[0], steps, SAMPLE_WORK)}, _fits(launches[0], steps, _SECOND_LOOK_WORK)


def _misses_an_end(positions: Array, size: int) -> bool:
    """A sample has the first block and the last, so this hints at a short grid or guard. Only a whole run can tell."""
    return not len(positions) or positions.min() > 0 or positions.max() < size - 1


def _compare_fields(name: str, shape: tuple[int, ...], positions: Array, actual: Array, expected: Array) -> list[Array]:
    if actual.dtype.names:
        parts = [(f"{name}.{field}", actual[field], expected[field]) for field in actual.dtype.names]
    elif actual.ndim > 1:
        parts = [(f"{name}[{i}]", actual[:, i], expected[:, i]) for i in range(actual.shape[1])]
    else:
        return [compare(name, shape, positions, actual, with_tolerance(expected, actual.dtype, positions))]
    return [error for label, got, wanted in parts for error in _compare_fields(label, shape, positions, got, wanted)]


def _all_of(array: Array) -> tuple[Array, Array]:
    return np.arange(array.size), array.reshape(-1)


def _check_against_algorithm(program: Program, arguments: Arguments, mode: str, blocks: Any) -> CheckResult:
    assert program.algorithm and program.module
    launches = program.launches(scalars_of(arguments))
    total = sum(launch.blocks for launch in launches)
    reference = Reference(input_sources(arguments))

    if mode in ("auto", "all") and has_gpu():
        call = GpuCall(program, _with_marked_outputs(arguments), on_copies=True)
        call.run()
        errors = []
        for output in program.algorithm.outputs:
            positions = _positions_to_compare(output, _GPU_REFERENCE_TERMS if mode == "auto" else math.inf)
            actual = call.download(output.name).reshape(-1)[positions]
            errors.append(compare(output.name, output.shape, positions, actual, reference.at(output, positions)))
        return _result(call.gpu.name, total, total, errors)

    functions = program.module.functions
    if mode == "auto":
        budget = SAMPLE_WORK / len(launches)
        chosen = [sample_blocks(x, count_steps(f.body), budget) for f, x in zip(functions, launches, strict=True)]
    else:
        chosen = list(blocks_of_each_launch(program, arguments, blocks).values())

    errors = []
    for position, function in enumerate(functions):
        # Each launch is checked alone, on true inputs, so that sampling one does not starve the next.
        own, output = stage_arguments(function, arguments, reference), function.output
        given = {name: argument.contents for name, argument in own.items() if name != output.name}
        positions, actual = _written_by(program, {**own}, position, chosen[position], output.name)
        launch = launches[position]
        is_suspect = mode == "auto" and len(chosen[position]) < launch.blocks and _misses_an_end(positions, output.size)
        if is_suspect and _fits(launch, count_steps(function.body), _SECOND_LOOK_WORK):
            chosen[position] = range(launch.blocks)
            positions, actual = _written_by(program, {**own}, position, chosen[position], output.name)
        if len(chosen[position]) == launches[position].blocks and len(positions) < output.size:
            raise WrongResultError(
                f"The kernel wrote only {len(positions):,} of the {output.size:,} elements of {output.name}."
            )
        errors.append(compare(output.name, output.shape, positions, actual, Reference(given).at(output, positions)))
    return _result(None, sum(map(len, chosen)), total, errors)


def _written_by(
    program: Program, arguments: Arguments, position: int, blocks: Sequence[int], name: str
) -> tuple[Array, Array]:
    trace = simulate(program, arguments, {position: blocks}, _OPTIONS)
    raise_on_findings(trace)
    return trace._buffers[name].written()


def _fits(launch: Launch, steps: int, budget: float) -> bool:
    threads = launch.blocks * launch.threads
    return launch_work(steps, launch.blocks, launch.threads) <= budget and threads <= _WHOLE_THREADS


def sample_blocks(launch: Launch, steps: int, budget: float) -> Sequence[int]:
    """All blocks if `budget` allows. Otherwise the first, the last, one inside, one on each edge, and random ones."""
    if _fits(launch, steps, budget):
        return range(launch.blocks)
    strides = (1, launch.grid[0], launch.grid[0] * launch.grid[1])
    middle = [extent // 2 for extent in launch.grid]
    inner = sum(m * stride for m, stride in zip(middle, strides, strict=True))
    edges = [inner + (extent - 1 - m) * stride for extent, m, stride in zip(launch.grid, middle, strides, strict=True)]
    wanted = dict.fromkeys([0, launch.blocks - 1, inner, *edges])
    count = len(wanted)
    while 2 * count * launch.threads <= _SAMPLE_THREADS and launch_work(steps, 2 * count, launch.threads) <= budget:
        count *= 2
    random = np.random.default_rng(0).choice(launch.blocks, min(count, launch.blocks), replace=False).tolist()
    return sorted(list({**wanted, **dict.fromkeys(random)})[:count])


def compare(name: str, shape: tuple[int, ...], positions: Array, actual: Array, expected: Estimate) -> Array:
    """Each element's error. Raises if one is beyond what rounding explains."""
    with np.errstate(all="ignore"):
        is_integer = actual.dtype.kind in "iub" and expected.value.dtype.kind in "iub"
        got = actual if is_integer else actual.astype(np.float64)
        same = (got == expected.value) | ((got != got) & (expected.value != expected.value))
        # Distinct 64-bit integers can be equal as floats.
        error = np.where(same, 0, np.maximum(np.abs(got.astype(np.float64) - expected.value), float(is_integer)))
        wrong = ~(same | (error <= expected.error) | np.isposinf(expected.error))
    if wrong.any():
        first = int(wrong.argmax())
        index = ", ".join(str(i) for i in np.unravel_index(positions[first], shape)) if shape else "()"
        raise WrongResultError(
            f"{name} differs from NumPy in {np.count_nonzero(wrong):,} of {counted(len(wrong), 'element')}. "
            f"The first is {name}[{index}] = {got[first]!s}, where {expected.value[first]!s} was expected, to within "
            f"{np.broadcast_to(expected.error, wrong.shape)[first]:.2g}."
        )
    return error


def _result(device: str | None, blocks: int, total: int, errors: list[Array]) -> CheckResult:
    largest = max(float(np.max(error, initial=0, where=np.isfinite(error))) for error in errors)
    return CheckResult(device, blocks, total, sum(map(len, errors)), largest)


def _with_marked_outputs(arguments: Arguments) -> Arguments:
    """Outputs start with every bit set (NaN, or -1), so that an element that is never written shows."""
    marked = dict(arguments)
    for name, argument in arrays_of(arguments).items():
        if argument.parameter.role != "input":
            dtype, shape = argument.contents.dtype, argument.contents.shape
            filler = np.full(dtype.itemsize, 0xFF, np.uint8).view(dtype)[0]
            marked[name] = ArrayArgument(argument.parameter, GivenArray.of(np.broadcast_to(filler, shape)))
    return marked


def _positions_to_compare(output: Buffer, terms: float) -> Array:
    """All positions, or, where NumPy would take too long, both ends and random ones."""
    if output.size * terms_per_element(output) <= terms:
        return np.arange(output.size)
    count = min(output.size, max(1, int(terms) // terms_per_element(output) // 4))
    ends = np.arange(count)
    return np.unique([ends, output.size - 1 - ends, *np.random.default_rng(0).integers(0, output.size, (2, count))])

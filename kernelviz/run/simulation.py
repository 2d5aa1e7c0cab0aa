"""Run a program's launches on the simulator."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from time import monotonic
from typing import Any

from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, KernelFault, counted
from kernelviz.program.program import Program
from kernelviz.run.arguments import ArrayArgument, check_writable, contents_of
from kernelviz.run.call import KernelCall
from kernelviz.run.seeded_values import findings_to_report
from kernelviz.run.trace import TRACE_RECORDERS, SimulationResult, Trace
from kernelviz.sim.flow.cooperating_blocks import with_cooperating_blocks
from kernelviz.sim.flow.launcher import choose_blocks, run_launch
from kernelviz.sim.machine.events import Recorder
from kernelviz.sim.machine.findings import Finding
from kernelviz.sim.machine.machine import Machine, Options, StopLaunch
from kernelviz.sim.machine.memory import GlobalBuffer
from kernelviz.sim.machine.pace import StartAgain, watched_by
from kernelviz.sim.machine.sources import ArraySource, GivenArray

Recorders = Sequence[Callable[[], Recorder]]  # classes or functions, since a run that starts again needs new ones

CHECKED = Options()

_QUIET_SECONDS = 5
_MAX_QUOTED_FINDINGS = 5
_MAX_COPIED_BYTES = 2**24  # copying a larger array could take longer than simulating a few of its blocks


def chosen_engine(program: Program, engine: str | None, optimize: bool) -> str | None:
    """Return "ir" or "ptx" for a user's options, or None where the program may choose."""
    if engine is None:
        return "ptx" if optimize else None
    kind = str(engine).strip().lower()
    if kind not in ("ir", "ptx"):
        raise ArgumentError(f'engine is "ir" or "ptx", not {engine!r}.')
    why_not_ir = "optimize=True runs the compiled code" if optimize else program.why_not_ir
    if kind == "ir" and why_not_ir:
        raise ArgumentError(f'engine="ir" cannot be used: {why_not_ir}. Use engine="ptx".')
    return kind


def blocks_of_each_launch(call: KernelCall, blocks: Any) -> dict[int, Sequence[int]]:
    """Return the blocks that a user's `blocks=` selects, by the position of each launch.

    They are chosen from the last launch. Earlier launches run whole, so that the last reads the right values.
    """
    launches = call.launches
    return {p: choose_blocks(blocks if p == len(launches) - 1 else None, launch) for p, launch in enumerate(launches)}


def simulate(
    call: KernelCall,
    blocks: Mapping[int, Sequence[int]],
    options: Options = CHECKED,
    recorders: Recorders = (),
    engine: str | None = None,
) -> SimulationResult:
    """Run some blocks of each launch in `blocks`, by its position, on copies of a completed call's arrays.

    The other blocks of a chosen block's cluster or cooperative grid run too. Nothing is raised for a finding.
    """
    program = call.program
    launches = call.launches
    blocks = {position: with_cooperating_blocks(launches[position], chosen) for position, chosen in blocks.items()}
    most_read = _most_elements_read(program, launches, blocks)
    arrays = call.arrays
    # An array that is passed twice gets one buffer, named after its first parameter.
    sources = {argument.contents: (name, argument.source) for name, argument in reversed(arrays.items())}
    unfilled = [name for name, argument in arrays.items() if type(argument.contents) is ArraySource]
    undefined = program.undefined_arrays(blocks, unfilled)
    while True:
        active_recorders = [make() for make in recorders]
        machine = Machine(options, active_recorders)
        distinct = {
            contents: GlobalBuffer(name, source, sparse=contents.size > most_read, starts_undefined=name in undefined)
            for contents, (name, source) in sources.items()
        }
        buffers = {name: distinct[argument.contents] for name, argument in arrays.items()}
        values = {**call.arguments, **buffers}
        try:
            with suppress(StopLaunch):
                for position, chosen in blocks.items():
                    front_end = program.engine(position, launches[position], machine, values, engine)
                    run_launch(machine, front_end, launches[position], chosen)
                    for buffer in (*buffers.values(), *machine.variables.values()):
                        buffer.end_launch()
        except StartAgain as restart:  # a check needs records that this run did not keep
            options = replace(options, needs={*options.needs, *restart.args})
            continue
        findings = machine.reporter.findings
        if program.python:
            findings = list(map(program.python.reworded, findings))
        return SimulationResult(
            source=program.source,
            launches=[launches[position] for position in blocks],
            blocks=list(blocks.values()),
            buffers=buffers,
            findings=findings_to_report(program, contents_of(call.arguments), findings),
            recorders={type(recorder): recorder for recorder in active_recorders},
            steps=machine.steps,
            is_optimized=not options.check,
            is_cut_short=machine.is_cut_short,
            used_atomics=machine.used_atomics,
            widening=machine.widening,
        )


def _most_elements_read(program: Program, launches: Sequence[Launch], blocks: Mapping[int, Sequence[int]]) -> float:
    """Return a bound on the elements that the blocks read. A larger array is loaded only where it is accessed."""
    if any(chosen != range(launches[position].blocks) for position, chosen in blocks.items()):
        return 0
    return sum((program.thread_steps(n) or math.inf) * launches[n].blocks * launches[n].threads for n in blocks)


def call_after(result: SimulationResult, call: KernelCall) -> KernelCall:
    """Return `call` with each array that the simulation wrote as the simulation left it."""
    # By buffer, so that an array given twice stays one array.
    left = {buffer: GivenArray.of(buffer.to_array()) for buffer in set(result.buffers.values()) if buffer.is_written}
    changed = {
        name: ArrayArgument(argument.parameter, left[result.buffers[name]])
        for name, argument in call.arrays.items()
        if result.buffers[name] in left
    }
    return replace(call, arguments={**call.arguments, **changed})


def _with_quoted_line(finding: Finding, lines: Sequence[str]) -> str:
    label = str(finding.line) if finding.python_line is None else f"CUDA line {finding.line}"
    return f"{finding}\n  {label} | {''.join(lines[finding.line - 1 : finding.line]).strip()}"


def fault_of(source: str, findings: Sequence[Finding], trace: Trace) -> KernelFault:
    """Return the error that quotes these findings, each with its line of `source`."""
    lines = source.split("\n")
    quoted = [_with_quoted_line(finding, lines) for finding in findings[:_MAX_QUOTED_FINDINGS]]
    more = len(findings) - len(quoted)
    if more:
        quoted.append(f"Pass strict=False for {counted(more, 'more finding')}.")
    return KernelFault("\n".join(quoted), findings, trace)


def trace_call(call: KernelCall, blocks: Any, options: Options, engine: str | None, *, strict: bool) -> Trace:
    """Simulate a completed call for a user: print what it prints, and write its results to the user's arrays.

    With `strict`, a finding raises KernelFault and nothing is written.
    """
    call.program.check_resources(call.scalars)
    chosen = blocks_of_each_launch(call, blocks)
    with progress_bar("Simulating"):
        result = simulate(call, chosen, options, TRACE_RECORDERS, engine)
    for buffer in set(result.buffers.values()):
        if buffer.nbytes <= _MAX_COPIED_BYTES:
            buffer.detach()
    trace = Trace(result)
    print(trace.printed, end="")
    if strict and result.findings:
        raise fault_of(result.source, result.findings, trace)
    check_writable(call.arguments, lambda name: result.buffers[name].is_written)
    for name, argument in call.arrays.items():
        if result.buffers[name].is_written:
            argument.store(*result.buffers[name].written())
    return trace


@contextmanager
def progress_bar(description: str) -> Iterator[None]:
    """Show a bar if the simulations in this block take more than a few seconds."""
    started = monotonic()
    bar = None
    with ExitStack() as stack:

        def show(share: float) -> None:
            nonlocal bar
            if bar is None and monotonic() - started > _QUIET_SECONDS:
                from tqdm import tqdm

                layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"
                bar = stack.enter_context(tqdm(total=1, desc=description, bar_format=layout, leave=False, miniters=0))
            if bar is not None:
                bar.n = share
                bar.update(0)

        stack.enter_context(watched_by(show))
        yield

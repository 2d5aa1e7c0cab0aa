"""Run a program's launches on the simulator."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from time import monotonic
from typing import Any

from kernelviz.api.trace import Trace
from kernelviz.cuda.launch import Launch
from kernelviz.errors import KernelFault, counted
from kernelviz.program.program import Program
from kernelviz.run.arguments import Arguments, ArrayArgument, arrays_of, check_writable, contents_of, scalars_of
from kernelviz.run.python_findings import in_python
from kernelviz.run.seeded_values import own_findings
from kernelviz.sim.flow.launcher import choose_blocks, run_launch
from kernelviz.sim.flow.teams import with_teammates
from kernelviz.sim.ir.steps import count_steps
from kernelviz.sim.machine.findings import Finding
from kernelviz.sim.machine.machine import Machine, Options, StopLaunch
from kernelviz.sim.machine.memory import GlobalBuffer
from kernelviz.sim.machine.pace import watched_by
from kernelviz.sim.machine.restart import StartAgain
from kernelviz.sim.machine.sources import ArraySource, GivenArray

_QUIET_SECONDS = 5
_MAX_QUOTED_FINDINGS = 5


def blocks_of_each_launch(program: Program, arguments: Arguments, blocks: Any) -> dict[int, Sequence[int]]:
    """What `blocks=` means for each launch, by position.

    It chooses from the last launch. Earlier ones run whole, so that the last reads true values.
    """
    launches = program.launches(scalars_of(arguments))
    return {p: choose_blocks(blocks if p == len(launches) - 1 else None, launch) for p, launch in enumerate(launches)}


def simulate(
    program: Program,
    arguments: Arguments,
    blocks: Mapping[int, Sequence[int]],
    options: Options,
    engine: str | None = None,
) -> Trace:
    """Run the launches in `blocks` on copies of the arguments. A block brings along those that it may wait for."""
    launches = program.launches(scalars_of(arguments))
    blocks = {position: with_teammates(launches[position], chosen) for position, chosen in blocks.items()}
    most_read = _most_elements_read(program, launches, blocks)
    arrays = arrays_of(arguments)
    sources = {argument.contents: (name, argument.source) for name, argument in reversed(arrays.items())}
    undefined = _undefined_arrays(program, arguments, blocks)
    while True:
        machine = Machine(options)
        distinct = {
            contents: GlobalBuffer(name, source, sparse=contents.size > most_read, starts_undefined=name in undefined)
            for contents, (name, source) in sources.items()
        }
        buffers = {name: distinct[argument.contents] for name, argument in arrays.items()}
        try:
            with suppress(StopLaunch):
                for position, chosen in blocks.items():
                    runner = program.engine(position, launches[position], machine, {**arguments, **buffers}, engine)
                    run_launch(machine, runner, launches[position], chosen)
                    for buffer in (*buffers.values(), *machine.variables.values()):
                        buffer.end_launch()
        except StartAgain as restart:
            (need,) = restart.args
            if need.what == "switch between threads" and engine is None and program.code.is_available:
                engine = "ptx"
            else:
                options = replace(options, needs={*options.needs, need})
            continue
        ran = [launches[position] for position in blocks]
        trace = Trace(program.source, ran, list(blocks.values()), buffers, machine)
        python_lines = program.module.python_lines if program.module else {}
        findings = [in_python(finding, python_lines) for finding in trace.findings]
        trace.findings = own_findings(program, contents_of(arguments), findings)
        return trace


def _undefined_arrays(program: Program, arguments: Arguments, positions: Iterable[int]) -> set[str]:
    """What these launches of a schedule compute, or else the scratch arrays that no earlier launch has filled."""
    if program.algorithm and program.module:
        return {program.module.functions[position].output.name for position in positions}
    arrays = arrays_of(arguments).items()
    return {
        name for name, array in arrays if array.parameter.role == "intermediate" and type(array.contents) is ArraySource
    }


def _most_elements_read(program: Program, launches: Sequence[Launch], blocks: Mapping[int, Sequence[int]]) -> float:
    """An array with more elements than this is touched only in part, so it is not brought into memory whole."""
    if any(chosen != range(launches[position].blocks) for position, chosen in blocks.items()):
        return 0
    if not (program.module and program.is_scheduled):
        return math.inf
    functions = program.module.functions
    return sum(count_steps(functions[n].body) * launches[n].blocks * launches[n].threads for n in blocks)


def arguments_after(trace: Trace, arguments: Arguments) -> Arguments:
    """Return `arguments` with each array that the simulation wrote as it left it."""
    # By buffer, so that an array given twice stays one array.
    left = {buffer: GivenArray.of(buffer.to_array()) for buffer in set(trace._buffers.values()) if buffer.is_written}
    changed = {
        name: ArrayArgument(argument.parameter, left[trace._buffers[name]])
        for name, argument in arrays_of(arguments).items()
        if trace._buffers[name] in left
    }
    return {**arguments, **changed}


def _with_its_cuda(finding: Finding, lines: Sequence[str]) -> str:
    label = str(finding.line) if finding.python_line is None else f"CUDA line {finding.line}"
    return f"{finding}\n  {label} | {''.join(lines[finding.line - 1 : finding.line]).strip()}"


def raise_on_findings(trace: Trace) -> None:
    if not trace.findings:
        return
    lines = trace.source.split("\n")
    quoted = [_with_its_cuda(finding, lines) for finding in trace.findings[:_MAX_QUOTED_FINDINGS]]
    if (more := len(trace.findings) - len(quoted)) > 0:
        quoted.append(f"Pass strict=False for {counted(more, 'more finding')}.")
    raise KernelFault("\n".join(quoted), trace.findings, trace)


def write_back(trace: Trace, arguments: Arguments) -> None:
    check_writable(arguments, lambda name: trace._buffers[name].is_written)
    for name, argument in arrays_of(arguments).items():
        if trace._buffers[name].is_written:
            argument.store(*trace._buffers[name].written())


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

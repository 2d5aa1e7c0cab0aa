"""`check`: choose where a kernel runs and which of its blocks, and hand what they wrote to the comparison."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from kernelviz.api.trace import Trace
from kernelviz.check.comparison import CheckResult, Comparison, GivenTolerance, Output, Status
from kernelviz.check.outputs import at_most, has_changed, run_on_gpu, simulated_output, with_whole_inputs
from kernelviz.check.rounding import Run
from kernelviz.check.tolerance import ByAlgorithm, ByFunction
from kernelviz.check.user_reference import UserReference
from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, SimulationLimitError, counted, suggest
from kernelviz.gpu.device import has_gpu
from kernelviz.program.program import Program
from kernelviz.program.resource_limits import check_resources
from kernelviz.run import sampling
from kernelviz.run.arguments import Arguments, arrays_of, scalars_of
from kernelviz.run.on_gpu import GpuCall
from kernelviz.run.sampling import run_blocks
from kernelviz.run.simulation import arguments_after, blocks_of_each_launch
from kernelviz.run.stages import Stage, StageInputs, input_sources, sampled_stages, values_per_element
from kernelviz.sim.flow.endless import WaitsForOtherBlocks
from kernelviz.sim.machine.memory import MAX_ARRAY_BYTES
from kernelviz.sim.machine.sources import GivenArray

_MODES = ("auto", "all", "sample")
_NO_REFERENCE = "Give with_args(..., reference=) a NumPy function to compare them with."
_WORK_TOGETHER = "Its blocks work together through atomics or flags, so no value is final until all of them have run."
_WAITS = "Its blocks wait for one another, so none of them can finish in a sample."
_HOW_TO_SHRINK = 'To check every block, use a smaller size. check(blocks="sample") looks at some blocks of this one.'
_SMALL_LAUNCH_THREADS = 2**18  # up to here, a refusal costs too little to be worth foreseeing


@dataclass(frozen=True)
class Check:
    """A call to check. `function` is the user's reference; without one, a schedule is held to its algorithm."""

    program: Program
    arguments: Arguments
    function: Callable[..., Any] | None
    tolerance: GivenTolerance | None = None

    def run(self, blocks: Any) -> CheckResult:
        """Check as `Kernel.check` does."""
        mode = _mode_of(blocks)
        if mode in ("auto", "all") and has_gpu():
            return self.on_gpu(compares_all=mode == "all")[0]
        return self.on_simulator(blocks)

    def on_simulator(self, blocks: Any, *, is_quick: bool = False) -> CheckResult:
        """With `is_quick`, a sample is smaller, and a block that would take long raises SimulationLimitError."""
        mode = _mode_of(blocks)
        check_resources(self.program, scalars_of(self.arguments))
        if mode == "auto" and self.program.is_legal_by_construction:
            return self._sample("ok", sampling.QUICK_BUDGET if is_quick else sampling.BUDGET, is_limited=True)
        chosen = blocks_of_each_launch(self.program, self.arguments, blocks if mode == "chosen" else None)
        try:
            if mode == "sample":
                return self._sample("sampled", sampling.QUICK_BUDGET, is_limited=is_quick)
            if mode == "chosen" and len(chosen[len(chosen) - 1]) < self._launches[-1].blocks:
                return self._blocks(chosen)
        except WaitsForOtherBlocks:
            return self._result(Comparison(None), Run(self.program, self.arguments, {}), "sampled", _WAITS)
        self._refuse_if_too_large()
        try:
            return self._blocks(blocks_of_each_launch(self.program, self.arguments, None))
        except SimulationLimitError as error:
            raise SimulationLimitError(f"{error} {_HOW_TO_SHRINK}") from None

    def within_budget(self) -> CheckResult:
        """Check on the simulator in a few seconds: every block if they allow it, and otherwise a sample."""
        check_resources(self.program, scalars_of(self.arguments))
        try:
            return self._sample("sampled", sampling.BUDGET, is_limited=True)
        except WaitsForOtherBlocks:
            return self._result(Comparison(None), Run(self.program, self.arguments, {}), "sampled", _WAITS)

    def of_trace(self, trace: Trace) -> CheckResult:
        """Compare a simulation of every block that is already at hand with the user's reference."""
        return self._by_function(trace, self.arguments, dict(enumerate(trace._blocks)), "ok")

    def on_gpu(self, *, compares_all: bool = False) -> tuple[CheckResult, GpuCall]:
        """Return the result, and the call that earned it, ready to be timed."""
        arguments = with_whole_inputs(self.arguments)
        call, outputs = run_on_gpu(self.program, arguments)
        run = Run(self.program, arguments, blocks_of_each_launch(self.program, arguments, None), call.gpu.name)
        comparison = Comparison(self.tolerance)
        note = ""
        if self.function:
            written = [name for name in self._names("output") if has_changed(outputs(name), arguments)]
            self._compare_with_function(comparison, run, written, outputs)
        elif self.program.has_reference:
            assert self.program.algorithm
            tensors = {tensor.name: tensor for tensor in self.program.algorithm.outputs}
            expectation = ByAlgorithm(run, tensors, input_sources(arguments))
            values = math.inf if compares_all else sampling.BUDGET * sampling.VALUES_PER_STEP / len(tensors)
            for name, tensor in tensors.items():
                output = at_most(outputs(name), values / values_per_element(tensor))
                comparison.add(output, expectation)
                if len(output.positions) < tensor.size:
                    note = 'NumPy would take long to work out the other elements. check("all") compares them too.'
        else:
            return self._result(comparison, run, "unchecked", _NO_REFERENCE), call
        return self._result(comparison, run, "ok", note), call

    @cached_property
    def _launches(self) -> Sequence[Launch]:
        return self.program.launches(scalars_of(self.arguments))

    def _names(self, *roles: str) -> list[str]:
        return [name for name, argument in arrays_of(self.arguments).items() if argument.parameter.role in roles]

    def _result(self, comparison: Comparison, run: Run, status: Status, note: str = "") -> CheckResult:
        total = sum(launch.blocks for launch in self._launches)
        return comparison.result(run.device, sum(map(len, run.blocks.values())), total, status, note)

    def _blocks(self, blocks: dict[int, Sequence[int]]) -> CheckResult:
        """Check these blocks. Only the last launch may lack some."""
        if self.program.has_reference and not self.function:
            inputs = StageInputs(self.program, self.arguments, is_compared=True)
            assert self.program.module
            stages = (
                Stage(self.program, position, inputs.of(function), blocks[position])
                for position, function in enumerate(self.program.module.functions)
            )
            return self._by_algorithm(stages, "sampled")
        last = len(blocks) - 1
        before = self.arguments
        if len(blocks[last]) == self._launches[last].blocks:
            return self.of_trace(run_blocks(self.program, before, blocks))
        if last:
            before = arguments_after(run_blocks(self.program, before, {n: blocks[n] for n in range(last)}), before)
        return self._by_function(run_blocks(self.program, before, {last: blocks[last]}), before, blocks, "sampled")

    def _sample(self, status: Status, budget: float, *, is_limited: bool) -> CheckResult:
        """Check the blocks that `budget` pays for. `status` is what that earns if they are not all."""
        if self.program.has_reference and not self.function:
            stages = sampled_stages(self.program, self.arguments, budget, is_limited=is_limited)
            return self._by_algorithm(stages, status)
        if status == "ok":
            self._refuse_if_slow()
            if len(self._launches) > 1:  # the reference describes only what the last launch leaves
                return self._blocks(blocks_of_each_launch(self.program, self.arguments, None))
            budget *= sampling.PATIENCE  # here the user's own formula is on trial, so every block is worth a wait
        reach = sampling.reach_of(self.program, self.arguments, budget, sampling.LONG_BUDGET if is_limited else None)
        position = reach.position
        last = len(self._launches) - 1
        blocks = {n: range(self._launches[n].blocks) for n in range(position)} | {position: reach.sample.blocks}
        if position == last and len(blocks[last]) == self._launches[last].blocks:
            return self._blocks(blocks)
        trace = run_blocks(self.program, reach.arguments, {position: blocks[position]})
        return self._by_function(trace, reach.arguments, blocks, status)

    def _by_algorithm(self, stages: Iterable[Stage], status_of_sample: Status) -> CheckResult:
        """Each launch is checked alone, so that a sample of one does not starve the next."""
        comparison = Comparison(self.tolerance)
        blocks = {}
        notes = []
        for stage in stages:
            run = Run(stage.program, stage.arguments, {stage.position: stage.blocks})
            trace = run_blocks(run.program, run.arguments, dict(run.blocks))
            output = simulated_output(trace, run, stage.output.name)
            if status_of_sample == "ok" and _deserves_whole_run(stage, output, trace):
                run = run._replace(blocks={stage.position: range(trace.launches[0].blocks)})
                trace = run_blocks(run.program, run.arguments, dict(run.blocks))
                output = simulated_output(trace, run, stage.output.name)
            blocks[stage.position] = trace._blocks[0]
            if sampling.needs_other_blocks(trace):
                notes.append(_WORK_TOGETHER)
                continue
            tensor = stage.output
            given = {name: array.contents for name, array in arrays_of(run.arguments).items() if name != tensor.name}
            comparison.add(output, ByAlgorithm(run, {tensor.name: tensor}, given))
            notes += [stage.note] if stage.note else []
        is_whole = not notes and all(len(blocks[n]) == launch.blocks for n, launch in enumerate(self._launches))
        status = "ok" if is_whole else status_of_sample
        note = " ".join(dict.fromkeys(notes))
        return self._result(comparison, Run(self.program, self.arguments, blocks), status, note)

    def _by_function(
        self, trace: Trace, before: Arguments, blocks: Mapping[int, Sequence[int]], status: Status
    ) -> CheckResult:
        """Compare the `trace` of the last of `blocks`, or of all of them, which started from the arrays `before`."""
        comparison = Comparison(self.tolerance)
        run = Run(self.program, self.arguments, {**blocks, len(blocks) - 1: trace._blocks[-1]})
        if len(blocks) == len(self._launches) and sampling.is_whole(trace):
            status = "ok"
        if not self.function:
            return self._result(comparison, run, "unchecked", _NO_REFERENCE)
        if reason := self._why_not_comparable(trace, len(blocks)):
            return self._result(comparison, run, "sampled", reason)
        changed_before = [name for name in before if before[name] is not self.arguments[name]]
        written = [name for name in self._names("output") if trace._buffers[name].is_written or name in changed_before]
        self._compare_with_function(comparison, run, written, partial(simulated_output, trace, run))
        return self._result(comparison, run, status)

    def _why_not_comparable(self, trace: Trace, launches_run: int) -> str | None:
        if launches_run < len(self._launches):
            return f"The launches after {trace.launches[-1].name} need all its blocks, so no values were compared."
        if sampling.is_whole(trace):
            return None
        if sampling.needs_other_blocks(trace):
            return _WORK_TOGETHER
        if not any(buffer.is_written for buffer in trace._buffers.values()):
            return "These blocks wrote nothing."
        if self._work_of_seeding() > sampling.LONG_BUDGET:
            return "The arrays are too large to give to the reference, so no values were compared."
        return None

    def _compare_with_function(
        self, comparison: Comparison, run: Run, written: Sequence[str], outputs: Callable[[str], Output]
    ) -> None:
        assert self.function
        reference = UserReference(self.function, run.arguments, written or self._names("output"))
        expected = reference.as_given
        writable = self._names("output", "intermediate", "variable")
        if unknown := [name for name in expected if name not in writable]:
            raise ArgumentError(
                f"The reference returned {unknown[0]!r}, but the kernel can write only: {', '.join(writable)}."
            )
        expectation = ByFunction(run, reference)
        for name in expected:
            comparison.add(outputs(name)._replace(is_intermediate=False), expectation)

    def _work_of_seeding(self) -> float:
        """The work of making the arrays that the user did not give, which a reference needs whole."""
        made = [array.contents for array in arrays_of(self.arguments).values()]
        return sum(array.size for array in made if not isinstance(array, GivenArray)) / sampling.VALUES_PER_STEP

    def _refuse_if_slow(self) -> None:
        """Refuse to compare a schedule with a reference unasked, if that needs huge arrays or large whole launches."""
        work = self._work_of_seeding()
        for position, launch in enumerate(self._launches):
            cost = sampling.measure_cost(self.program, self.arguments, position)
            work += cost.of_smallest_sample(launch) if len(self._launches) == 1 else cost.of(launch, launch.blocks)
        if work > sampling.LONG_BUDGET:
            raise SimulationLimitError(
                "At this size, comparing the schedule with reference= would take more than a few seconds. Use a "
                'smaller size, leave out reference= to hold it to its own algorithm, or wait for check("all").'
            )

    def _refuse_if_too_large(self) -> None:
        """Refuse from one block, before any array is made whole."""
        for name, argument in arrays_of(self.arguments).items():
            if (nbytes := argument.contents.size * argument.contents.dtype.itemsize) > MAX_ARRAY_BYTES:
                raise SimulationLimitError(
                    f"{name} has {nbytes:,} bytes, above the {MAX_ARRAY_BYTES:,} that can be simulated whole. "
                    f"{_HOW_TO_SHRINK}"
                )
        for position, launch in enumerate(self._launches):
            # What a later launch of CUDA source costs may depend on what the launches before it leave.
            if not self.program.is_scheduled and (position or launch.blocks * launch.threads <= _SMALL_LAUNCH_THREADS):
                continue
            steps = sampling.measure_cost(self.program, self.arguments, position).steps
            if 0 < (most := sampling.most_blocks(launch, steps)) < launch.blocks:
                raise SimulationLimitError(
                    f"{launch.name} has {counted(launch.blocks, 'block')}, and the simulator can run about {most:,} "
                    f"of them. {_HOW_TO_SHRINK}"
                )


def _deserves_whole_run(stage: Stage, output: Output, trace: Trace) -> bool:
    """A sample has the first and the last block, so an unwritten end of the output hints at a short guard."""
    positions = output.positions
    (launch,) = trace.launches
    has_both_ends = len(positions) and positions[0] == 0 and positions[-1] == stage.output.size - 1
    return not has_both_ends and sampling.Cost(trace._machine.steps).of(launch, launch.blocks) <= sampling.LONG_BUDGET


def _mode_of(blocks: Any) -> str:
    if not isinstance(blocks, str):
        return "all" if blocks is None else "chosen"
    if (mode := blocks.strip().lower()) not in _MODES:
        raise ArgumentError(
            f"blocks={blocks!r} is neither a list of blocks nor a known word. {suggest(mode, _MODES, 'words')}"
        )
    return mode

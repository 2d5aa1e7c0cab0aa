"""`check`: choose where a kernel runs and which of its blocks, and hand what they wrote to the comparison."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from kernelviz.check.comparison import CheckResult, Comparison, GivenTolerance, Output, Status
from kernelviz.check.outputs import at_most, has_changed, run_on_gpu, simulated_output, with_whole_inputs
from kernelviz.check.rounding import Run
from kernelviz.check.stages import StageInputs, StageSample, input_sources, sampled_stages, values_per_element
from kernelviz.check.tolerance import ByAlgorithm, ByFunction
from kernelviz.check.user_reference import UserReference
from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, SimulationLimitError, counted, suggest
from kernelviz.gpu.device import current_gpu, has_gpu
from kernelviz.gpu.timing import Timing, TimingOptions
from kernelviz.run import sampling
from kernelviz.run.call import KernelCall
from kernelviz.run.on_gpu import GpuCall
from kernelviz.run.sampling import run_blocks
from kernelviz.run.simulation import blocks_of_each_launch, call_after
from kernelviz.run.trace import SimulationResult
from kernelviz.run.work import work_of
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
    """A completed call to check. Without the user's reference, a schedule is checked against its algorithm."""

    call: KernelCall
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
        self.call.program.check_resources(self.call.scalars)
        if mode == "auto" and self.call.program.is_legal_by_construction:
            return self._sample("ok", sampling.QUICK_BUDGET if is_quick else sampling.BUDGET, is_limited=True)
        chosen = blocks_of_each_launch(self.call, blocks if mode == "chosen" else None)
        try:
            if mode == "sample":
                return self._sample("sampled", sampling.QUICK_BUDGET, is_limited=is_quick)
            if mode == "chosen" and len(chosen[len(chosen) - 1]) < self._launches[-1].blocks:
                return self._blocks(chosen)
        except WaitsForOtherBlocks:
            return self._result(Comparison(None), Run(self.call, {}), "sampled", _WAITS)
        self._refuse_if_too_large()
        try:
            return self._blocks(blocks_of_each_launch(self.call, None))
        except SimulationLimitError as error:
            raise SimulationLimitError(f"{error} {_HOW_TO_SHRINK}") from None

    def within_budget(self) -> CheckResult:
        """Check on the simulator in a few seconds: every block if they allow it, and otherwise a sample."""
        self.call.program.check_resources(self.call.scalars)
        try:
            return self._sample("sampled", sampling.BUDGET, is_limited=True)
        except WaitsForOtherBlocks:
            return self._result(Comparison(None), Run(self.call, {}), "sampled", _WAITS)

    def of_simulation(self, simulated: SimulationResult) -> CheckResult:
        """Compare a simulation of every block that is already at hand with the user's reference."""
        return self._by_function(simulated, self.call, dict(enumerate(simulated.blocks)), "ok")

    def on_gpu(self, *, compares_all: bool = False) -> tuple[CheckResult, GpuCall]:
        """Return the result, and the call that earned it, ready to be timed."""
        call = with_whole_inputs(self.call)
        loaded, outputs = run_on_gpu(call)
        run = Run(call, blocks_of_each_launch(call, None), loaded.gpu.name)
        comparison = Comparison(self.tolerance)
        note = ""
        if self.call.reference:
            written = [name for name in self._names("output") if has_changed(outputs(name), call)]
            self._compare_with_function(comparison, run, written, outputs)
        elif self.call.program.has_reference:
            assert self.call.program.algorithm
            tensors = {tensor.name: tensor for tensor in self.call.program.algorithm.outputs}
            expectation = ByAlgorithm(run, tensors, input_sources(call.arguments))
            values = math.inf if compares_all else sampling.BUDGET * sampling.VALUES_PER_STEP / len(tensors)
            for name, tensor in tensors.items():
                output = at_most(outputs(name), values / values_per_element(tensor))
                comparison.add(output, expectation)
                if len(output.positions) < tensor.size:
                    note = 'NumPy would take long to work out the other elements. check("all") compares them too.'
        else:
            return self._result(comparison, run, "unchecked", _NO_REFERENCE), loaded
        return self._result(comparison, run, "ok", note), loaded

    def timed(self, options: TimingOptions, earlier: CheckResult | None) -> tuple[Timing, CheckResult]:
        """Check the call on the GPU, unless the `earlier` check ran on this GPU, and then time it."""
        gpu = current_gpu()
        if earlier is not None and earlier.device == gpu.name:
            verdict = earlier
            loaded = GpuCall(self.call, on_copies=True)
            loaded.run()
        else:
            verdict, loaded = self.on_gpu()
        work = work_of(self.call)
        timing = replace(
            loaded.time(options),
            bytes_moved=work.bytes_moved,
            flops=work.flops,
            tensor_cores=self.call.program.uses_tensor_cores,
            checked=verdict.status == "ok",
        )
        return timing, verdict

    @cached_property
    def _launches(self) -> Sequence[Launch]:
        return self.call.launches

    @property
    def _is_against_algorithm(self) -> bool:
        return self.call.program.has_reference and not self.call.reference

    def _names(self, *roles: str) -> list[str]:
        return [name for name, argument in self.call.arrays.items() if argument.parameter.role in roles]

    def _result(self, comparison: Comparison, run: Run, status: Status, note: str = "") -> CheckResult:
        total = sum(launch.blocks for launch in self._launches)
        return comparison.result(run.device, sum(map(len, run.blocks.values())), total, status, note)

    def _blocks(self, blocks: dict[int, Sequence[int]]) -> CheckResult:
        """Check these blocks. Only the last launch may lack some."""
        if self._is_against_algorithm:
            inputs = StageInputs(self.call, is_compared=True)
            stages = (StageSample(inputs.call_for(position), position, chosen) for position, chosen in blocks.items())
            return self._by_algorithm(stages, "sampled")
        last = len(blocks) - 1
        before = self.call
        if len(blocks[last]) == self._launches[last].blocks:
            return self.of_simulation(run_blocks(before, blocks))
        if last:
            before = call_after(run_blocks(before, {n: blocks[n] for n in range(last)}), before)
        return self._by_function(run_blocks(before, {last: blocks[last]}), before, blocks, "sampled")

    def _sample(self, status: Status, budget: float, *, is_limited: bool) -> CheckResult:
        """Check the blocks that `budget` pays for. `status` is what that earns if they are not all."""
        if self._is_against_algorithm:
            stages = sampled_stages(self.call, budget, is_limited=is_limited)
            return self._by_algorithm(stages, status)
        if status == "ok":
            self._refuse_if_slow()
            if len(self._launches) > 1:  # the reference describes only what the last launch leaves
                return self._blocks(blocks_of_each_launch(self.call, None))
            budget *= sampling.PATIENCE  # here the user's own formula is on trial, so every block is worth a wait
        reach = sampling.reach_of(self.call, budget, sampling.LONG_BUDGET if is_limited else None)
        position = reach.position
        last = len(self._launches) - 1
        blocks = {n: range(self._launches[n].blocks) for n in range(position)} | {position: reach.sample.blocks}
        if position == last and len(blocks[last]) == self._launches[last].blocks:
            return self._blocks(blocks)
        simulated = run_blocks(reach.call, {position: blocks[position]})
        return self._by_function(simulated, reach.call, blocks, status)

    def _by_algorithm(self, stages: Iterable[StageSample], status_of_sample: Status) -> CheckResult:
        """Each launch is checked alone, so that a sample of one does not starve the next."""
        comparison = Comparison(self.tolerance)
        blocks = {}
        notes = []
        for stage in stages:
            run = Run(stage.call, {stage.position: stage.blocks})
            simulated = run_blocks(run.call, run.blocks)
            output = simulated_output(simulated, run, stage.output.name)
            if status_of_sample == "ok" and _deserves_whole_run(stage, output, simulated):
                run = run._replace(blocks={stage.position: range(simulated.launches[0].blocks)})
                simulated = run_blocks(run.call, run.blocks)
                output = simulated_output(simulated, run, stage.output.name)
            blocks[stage.position] = simulated.blocks[0]
            if simulated.needs_other_blocks:
                notes.append(_WORK_TOGETHER)
                continue
            tensor = stage.output
            given = {name: array.contents for name, array in run.call.arrays.items() if name != tensor.name}
            comparison.add(output, ByAlgorithm(run, {tensor.name: tensor}, given))
            notes += [stage.note] if stage.note else []
        is_whole = not notes and all(len(blocks[n]) == launch.blocks for n, launch in enumerate(self._launches))
        status = "ok" if is_whole else status_of_sample
        note = " ".join(dict.fromkeys(notes))
        return self._result(comparison, Run(self.call, blocks), status, note)

    def _by_function(
        self, simulated: SimulationResult, before: KernelCall, blocks: Mapping[int, Sequence[int]], status: Status
    ) -> CheckResult:
        """Compare the `simulated` of the last of `blocks`, or of all of them, which started from the call `before`."""
        comparison = Comparison(self.tolerance)
        run = Run(self.call, {**blocks, len(blocks) - 1: simulated.blocks[-1]})
        if len(blocks) == len(self._launches) and simulated.is_whole:
            status = "ok"
        if not self.call.reference:
            return self._result(comparison, run, "unchecked", _NO_REFERENCE)
        if reason := self._why_not_comparable(simulated, len(blocks)):
            return self._result(comparison, run, "sampled", reason)
        changed_before = [name for name, array in before.arrays.items() if array is not self.call.arguments[name]]
        written = [
            name for name in self._names("output") if simulated.buffers[name].is_written or name in changed_before
        ]
        self._compare_with_function(comparison, run, written, partial(simulated_output, simulated, run))
        return self._result(comparison, run, status)

    def _why_not_comparable(self, simulated: SimulationResult, launches_run: int) -> str | None:
        if launches_run < len(self._launches):
            return f"The launches after {simulated.launches[-1].name} need all its blocks, so no values were compared."
        if simulated.is_whole:
            return None
        if simulated.needs_other_blocks:
            return _WORK_TOGETHER
        if not any(buffer.is_written for buffer in simulated.buffers.values()):
            return "These blocks wrote nothing."
        if self._work_of_seeding() > sampling.LONG_BUDGET:
            return "The arrays are too large to give to the reference, so no values were compared."
        return None

    def _compare_with_function(
        self, comparison: Comparison, run: Run, written: Sequence[str], outputs: Callable[[str], Output]
    ) -> None:
        assert self.call.reference
        reference = UserReference(self.call.reference, run.call.arguments, written or self._names("output"))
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
        made = [array.contents for array in self.call.arrays.values()]
        return sum(array.size for array in made if not isinstance(array, GivenArray)) / sampling.VALUES_PER_STEP

    def _refuse_if_slow(self) -> None:
        """Refuse to compare a schedule with a reference unasked, if that needs huge arrays or large whole launches."""
        work = self._work_of_seeding()
        for position, launch in enumerate(self._launches):
            cost = sampling.measure_cost(self.call, position)
            work += cost.of_smallest_sample(launch) if len(self._launches) == 1 else cost.of(launch, launch.blocks)
        if work > sampling.LONG_BUDGET:
            raise SimulationLimitError(
                "At this size, comparing the schedule with reference= would take more than a few seconds. Use a "
                'smaller size, leave out reference= to hold it to its own algorithm, or wait for check("all").'
            )

    def _refuse_if_too_large(self) -> None:
        """Refuse from one block, before any array is made whole."""
        for name, argument in self.call.arrays.items():
            if (nbytes := argument.contents.size * argument.contents.dtype.itemsize) > MAX_ARRAY_BYTES:
                raise SimulationLimitError(
                    f"{name} has {nbytes:,} bytes, above the {MAX_ARRAY_BYTES:,} that can be simulated whole. "
                    f"{_HOW_TO_SHRINK}"
                )
        for position, launch in enumerate(self._launches):
            # What a later launch of CUDA source costs may depend on what the launches before it leave.
            is_small = launch.blocks * launch.threads <= _SMALL_LAUNCH_THREADS
            if self.call.program.thread_steps(position) is None and (position or is_small):
                continue
            steps = sampling.measure_cost(self.call, position).steps
            if 0 < (most := sampling.most_blocks(launch, steps)) < launch.blocks:
                raise SimulationLimitError(
                    f"{launch.name} has {counted(launch.blocks, 'block')}, and the simulator can run about {most:,} "
                    f"of them. {_HOW_TO_SHRINK}"
                )


def _deserves_whole_run(stage: StageSample, output: Output, simulated: SimulationResult) -> bool:
    """A sample has the first and the last block, so an unwritten end of the output hints at a short guard."""
    positions = output.positions
    (launch,) = simulated.launches
    has_both_ends = len(positions) and positions[0] == 0 and positions[-1] == stage.output.size - 1
    return not has_both_ends and sampling.Cost(simulated.steps).of(launch, launch.blocks) <= sampling.LONG_BUDGET


def _mode_of(blocks: Any) -> str:
    if not isinstance(blocks, str):
        return "all" if blocks is None else "chosen"
    if (mode := blocks.strip().lower()) not in _MODES:
        raise ArgumentError(
            f"blocks={blocks!r} is neither a list of blocks nor a known word. {suggest(mode, _MODES, 'words')}"
        )
    return mode

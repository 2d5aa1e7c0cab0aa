"""`Check`: choose where a kernel runs and which of its blocks, and compare what they wrote with a reference."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kernelviz.check.comparison import CheckResult, Evidence, GivenTolerance, Status, compare
from kernelviz.check.evidence import gpu_evidence, seeding_work, simulation_evidence, stage_evidence
from kernelviz.check.stages import StageInputs, StageSample, sampled_stages
from kernelviz.check.widened_runs import CheckedRun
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

_MODES = ("auto", "all", "sample")
_HOW_TO_SHRINK = 'To check every block, use a smaller size. check(blocks="sample") looks at some blocks of this one.'
_SMALL_LAUNCH_THREADS = 2**18  # a launch of this size reaches the simulator's limit too soon to be worth predicting


@dataclass(frozen=True)
class Check:
    """A completed call to check. Without the user's reference, a schedule is checked against its algorithm.

    Every way of checking raises KernelFault on a finding, and WrongResultError on a wrong value.
    """

    call: KernelCall
    tolerance: GivenTolerance | None = None

    def run(self, blocks: Any) -> CheckResult:
        """Check the call on a GPU if there is one and `blocks` means all of them, and otherwise on the simulator."""
        mode = _mode_of(blocks)
        if mode in ("auto", "all") and has_gpu():
            return self.on_gpu(compares_all=mode == "all")[0]
        return self.on_simulator(blocks)

    def on_simulator(self, blocks: Any, *, is_quick: bool = False) -> CheckResult:
        """Check the call on the simulator. `blocks` is "auto", "all", "sample", or blocks of the last launch.

        With `is_quick`, a sample is smaller, and a block that would take long raises SimulationLimitError.
        """
        mode = _mode_of(blocks)
        self.call.program.check_resources(self.call.scalars)
        if mode == "auto" and self.call.program.is_legal_by_construction:
            budget = sampling.QUICK_BUDGET if is_quick else sampling.BUDGET
            return self._check_sample("ok", budget, is_limited=True)
        chosen = blocks_of_each_launch(self.call, blocks if mode == "chosen" else None)
        try:
            if mode == "sample":
                return self._check_sample("sampled", sampling.QUICK_BUDGET, is_limited=is_quick)
            if not self._is_every_block(chosen):
                return self._check_blocks(chosen)
        except WaitsForOtherBlocks:
            return self._cannot_sample()
        self._refuse_if_too_large()
        try:
            return self._check_blocks(blocks_of_each_launch(self.call, None))
        except SimulationLimitError as error:
            raise SimulationLimitError(f"{error} {_HOW_TO_SHRINK}") from None

    def within_budget(self) -> CheckResult:
        """Check the call on the simulator in a few seconds: every block if there is time, and otherwise a sample."""
        self.call.program.check_resources(self.call.scalars)
        try:
            return self._check_sample("sampled", sampling.BUDGET, is_limited=True)
        except WaitsForOtherBlocks:
            return self._cannot_sample()

    def of_simulation(self, simulated: SimulationResult) -> CheckResult:
        """Compare a finished simulation of every block with the user's reference."""
        blocks = dict(enumerate(simulated.blocks))
        return self._compare([simulation_evidence(self.call, self.call, blocks, simulated, "ok")])

    def on_gpu(self, *, compares_all: bool = False) -> tuple[CheckResult, GpuCall]:
        """Check the call on the GPU. Return the result, and the call as it is loaded there, ready to be timed."""
        evidence, loaded = gpu_evidence(self.call, compares_all=compares_all)
        return self._compare([evidence]), loaded

    def timed(self, options: TimingOptions, earlier: CheckResult | None) -> tuple[Timing, CheckResult]:
        """Check the call on the GPU, unless the `earlier` check ran on this GPU, and then time it."""
        gpu = current_gpu()
        if earlier is not None and earlier.device == gpu.name:
            result = earlier
            loaded = GpuCall(self.call, on_copies=True)
            loaded.run()
        else:
            result, loaded = self.on_gpu()
        work = work_of(self.call)
        timing = replace(
            loaded.time(options),
            bytes_moved=work.bytes_moved,
            flops=work.flops,
            tensor_cores=self.call.program.uses_tensor_cores,
            checked=result.status == "ok",
        )
        return timing, result

    def _compare(self, runs: Iterable[Evidence]) -> CheckResult:
        return compare(runs, self.tolerance, sum(launch.blocks for launch in self._launches))

    def _check_blocks(self, blocks: dict[int, Sequence[int]]) -> CheckResult:
        """Check these blocks of each launch. Every launch but the last must have all its blocks."""
        call = self.call
        if self._is_against_algorithm:
            # Each launch runs alone, with NumPy standing in for the launches before it.
            inputs = StageInputs(call, is_compared=True)
            stages = (StageSample(inputs.call_for(position), position, chosen) for position, chosen in blocks.items())
            return self._compare(stage_evidence(stage, "sampled") for stage in stages)
        if self._is_every_block(blocks):
            return self.of_simulation(run_blocks(call, blocks))
        *earlier, last = blocks
        start = call_after(run_blocks(call, {n: blocks[n] for n in earlier}), call) if earlier else call
        simulated = run_blocks(start, {last: blocks[last]})
        return self._compare([simulation_evidence(call, start, blocks, simulated, "sampled")])

    def _check_sample(self, status: Status, budget: float, *, is_limited: bool) -> CheckResult:
        """Check as many blocks as `budget` allows. The result has this `status` if some were left out."""
        call = self.call
        if self._is_against_algorithm:
            stages = sampled_stages(call, budget, is_limited=is_limited)
            return self._compare(stage_evidence(stage, status) for stage in stages)
        if status == "ok":
            self._refuse_if_slow()
            if len(self._launches) > 1:  # the reference describes only what the last launch leaves
                return self._check_blocks(blocks_of_each_launch(call, None))
            budget *= sampling.BUDGET_STRETCH  # the user's own formula is being tested, so more blocks are worth a wait
        position, start, sample = sampling.run_until_sampled(call, budget, sampling.LONG_BUDGET if is_limited else None)
        blocks = {n: range(self._launches[n].blocks) for n in range(position)} | {position: sample.blocks}
        if self._is_every_block(blocks):
            return self._check_blocks(blocks)
        simulated = run_blocks(start, {position: blocks[position]})
        return self._compare([simulation_evidence(call, start, blocks, simulated, status)])

    def _cannot_sample(self) -> CheckResult:
        note = "Its blocks wait for one another, so none of them can finish in a sample."
        return self._compare([Evidence(CheckedRun(self.call, {}), "sampled", note)])

    @cached_property
    def _launches(self) -> Sequence[Launch]:
        return self.call.launches

    @property
    def _is_against_algorithm(self) -> bool:
        return self.call.program.has_reference and not self.call.reference

    def _is_every_block(self, blocks: dict[int, Sequence[int]]) -> bool:
        return list(map(len, blocks.values())) == [launch.blocks for launch in self._launches]

    def _refuse_if_slow(self) -> None:
        """Raise SimulationLimitError if comparing a schedule with `reference=` needs huge arrays or long launches."""
        work = seeding_work(self.call)
        for position, launch in enumerate(self._launches):
            cost = sampling.measure_cost(self.call, position)
            work += cost.of_smallest_sample(launch) if len(self._launches) == 1 else cost.of(launch, launch.blocks)
        if work > sampling.LONG_BUDGET:
            raise SimulationLimitError(
                "At this size, comparing the schedule with reference= would take more than a few seconds. Use a "
                'smaller size, leave out reference= to compare it with its own algorithm, or wait for check("all").'
            )

    def _refuse_if_too_large(self) -> None:
        """Raise SimulationLimitError if the simulator cannot run every block. This runs only one block a launch."""
        for name, argument in self.call.arrays.items():
            nbytes = argument.contents.size * argument.contents.dtype.itemsize
            if nbytes > MAX_ARRAY_BYTES:
                raise SimulationLimitError(
                    f"{name} has {nbytes:,} bytes, above the {MAX_ARRAY_BYTES:,} that can be simulated whole. "
                    f"{_HOW_TO_SHRINK}"
                )
        for position, launch in enumerate(self._launches):
            # The cost of a later launch of CUDA source may depend on what the launches before it leave.
            is_small = launch.blocks * launch.threads <= _SMALL_LAUNCH_THREADS
            if self.call.program.thread_steps(position) is None and (position or is_small):
                continue
            most = sampling.most_blocks(launch, sampling.measure_cost(self.call, position).steps)
            if 0 < most < launch.blocks:
                raise SimulationLimitError(
                    f"{launch.name} has {counted(launch.blocks, 'block')}, and the simulator can run about {most:,} "
                    f"of them. {_HOW_TO_SHRINK}"
                )


def _mode_of(blocks: Any) -> str:
    """Return the word that `blocks=` is, or "chosen" if it lists blocks."""
    if not isinstance(blocks, str):
        return "all" if blocks is None else "chosen"
    mode = blocks.strip().lower()
    if mode not in _MODES:
        raise ArgumentError(
            f"blocks={blocks!r} is neither a list of blocks nor a known word. {suggest(mode, _MODES, 'words')}"
        )
    return mode

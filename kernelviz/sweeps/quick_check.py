"""Check a kernel on the simulator, at a cost that a sweep can pay for each row."""

from __future__ import annotations

from kernelviz.api import check_by_algorithm, check_by_function
from kernelviz.api.comparison import CheckResult
from kernelviz.api.kernel import Kernel
from kernelviz.api.sampling import SAMPLE_WORK, sample_blocks
from kernelviz.api.stages import input_sources
from kernelviz.errors import SimulationLimitError
from kernelviz.sim.ir_steps import count_steps
from kernelviz.sim.launcher import launch_work
from kernelviz.sweeps.counting import Counts

_USUAL_WORK = SAMPLE_WORK // 5
_MOST_WORK = 2 * SAMPLE_WORK
_ELEMENTS_PER_STEP = 10


def check_on_simulator(kernel: Kernel, counts: Counts, *, is_thorough: bool) -> CheckResult:
    """Raises SimulationLimitError where that would be slow. `is_thorough` does as `Kernel.check`, however slow."""
    program, arguments = kernel._call((), {})
    mode, blocks, work = "auto", None, counts.least_check_work
    if program.module and program.is_scheduled:
        steps = [count_steps(function.body) for function in program.module.functions]
        launches = program.module.launches
        work = sum(
            launch_work(n, launch.blocks_together, launch.threads) for n, launch in zip(steps, launches, strict=True)
        )
        if len(launches) > 1:  # NumPy works out the earlier stages, and one block of the last may need all of them
            work += sum(source.size for source in input_sources(arguments).values()) / _ELEMENTS_PER_STEP
        if len(launches) == 1 and not is_thorough and not kernel._reference:
            sample = sample_blocks(launches[0], steps[0], _USUAL_WORK)
            if launch_work(steps[0], len(sample), launches[0].threads) > SAMPLE_WORK:
                sample = [-1]  # it has the ragged edges
            mode, blocks = ("all", None) if len(sample) == launches[0].blocks else ("chosen", sample)
    if work > _MOST_WORK and not is_thorough:
        raise SimulationLimitError("it is too large to simulate quickly")
    if kernel._reference or not program.has_reference:
        return check_by_function.on_simulator(program, arguments, kernel._reference, mode, blocks)
    return check_by_algorithm.on_simulator(program, arguments, mode, blocks)

"""`Kernel`: CUDA source with its launches, ready to simulate, run, time and check."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from kernelviz.api import checking, simulation
from kernelviz.api.arguments import Arguments, complete_arguments, given_arguments
from kernelviz.api.on_gpu import GpuCall
from kernelviz.api.program import Program
from kernelviz.api.trace import Trace
from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, LaunchError, whole_number
from kernelviz.gpu.timing import Timing
from kernelviz.hardware.limits import Dim3
from kernelviz.sim.machine import Options


class Kernel:
    """Comes from `Schedule.build`.

    Arguments go by position or by name; `args={...}` takes a name that clashes with an option. Arrays are
    NumPy's or anything with DLPack, and are written in place. Where shapes are known, an omitted output is
    allocated and an omitted input is seeded random data.
    """

    def __init__(self, program: Program) -> None:
        self._program = program

    @property
    def source(self) -> str:
        """The CUDA text."""
        return self._program.source

    @property
    def launches(self) -> list[Launch]:
        """One for each `__global__` function, in the order that they run."""
        return list(self._program.launches({}))

    @property
    def grid(self) -> Dim3:
        """Blocks along (x, y, z), when there is one launch."""
        return self._only_launch("grid").grid

    @property
    def block(self) -> Dim3:
        """Threads along (x, y, z), when there is one launch."""
        return self._only_launch("block").block

    def simulate(self, /, *args: Any, blocks: Any = None, strict: bool = True, **named: Any) -> Trace:
        """Run on the CPU, checking every access.

        `blocks` chooses some blocks, as numbers or (x, y, z). With `strict`, a finding raises KernelFault
        and the arrays are left as they were.
        """
        arguments = self._arguments(args, named)
        chosen = simulation.blocks_of_each_launch(self._program, arguments, blocks)
        with simulation.progress_bar("Simulating"):
            trace = simulation.simulate(self._program, arguments, chosen, Options())
        if strict:
            simulation.raise_on_findings(trace)
        simulation.write_back(trace, arguments)
        return trace

    def run(self, /, *args: Any, **named: Any) -> Any:
        """Run on the GPU, and return the output, or a tuple of them. Raises NoGPUError without one."""
        call = GpuCall(self._program, self._arguments(args, named), on_copies=False)
        call.run()
        outputs = call.outputs()
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def time(self, /, *args: Any, warmup: int = 10, repeat: int = 50, **named: Any) -> Timing:
        """Time on the GPU, on copies of the arguments. Raises NoGPUError without one."""
        counts = whole_number(warmup, "warmup", ArgumentError, 0), whole_number(repeat, "repeat", ArgumentError)
        return GpuCall(self._program, self._arguments(args, named), on_copies=True).time(*counts)

    def check(self, blocks: Any = "auto") -> checking.CheckResult:
        """Compare with NumPy on seeded inputs, and raise WrongResultError on a difference.

        It runs on the GPU if there is one. On the simulator, "auto" samples a large grid and "all" runs every
        block. A list of blocks always runs on the simulator.
        """
        with nullcontext() if str(blocks) == "auto" else simulation.progress_bar("Checking"):
            return checking.check(self._program, self._arguments((), {}), blocks)

    def _arguments(self, args: tuple[Any, ...], named: dict[str, Any], *, digits: bool = False) -> Arguments:
        return complete_arguments(self._program, given_arguments(self._program, args, named), digits=digits)

    def _only_launch(self, what: str) -> Launch:
        if len(launches := self.launches) > 1:
            raise LaunchError(f"This kernel has {len(launches)} launches, each with its own {what}. See .launches.")
        return launches[0]

    def __repr__(self) -> str:
        return "\n".join([*(f"// {launch}" for launch in self.launches), self.source.rstrip()])

    def _repr_html_(self) -> str:
        from kernelviz.scenes.code import code_html

        return code_html(self.source, "cuda", caption="\n".join(map(str, self.launches)), numbered=True)

"""`Kernel`: CUDA source with its launches, ready to simulate, run, time and check."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

from kernelviz.analysis.size_limit import SizeLimit, max_size_of
from kernelviz.check.checking import Check
from kernelviz.check.comparison import CheckResult, given_tolerance
from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, LaunchError, position_in, suggest, whole_number
from kernelviz.gpu.timing import Timing, TimingOptions
from kernelviz.hardware.devices import optional_device
from kernelviz.hardware.limits import Dim3
from kernelviz.program.compiled import Resources
from kernelviz.program.program import Program
from kernelviz.program.saving import save_program
from kernelviz.run import simulation
from kernelviz.run.call import KernelCall
from kernelviz.run.identity import measurement_of
from kernelviz.run.on_gpu import GpuCall
from kernelviz.run.trace import Trace
from kernelviz.sim.machine.machine import Options


class Kernel:
    """Comes from `Schedule.build`, `@kv.script`, `kv.from_cuda` or `kv.load`.

    Arguments go by position or by name; `args={...}` takes a name that clashes with an option. Arrays are
    NumPy's or anything with DLPack, and are written in place. Where shapes are known, an omitted output is
    allocated and an omitted input is seeded random data.
    """

    def __init__(self, call: KernelCall | Program) -> None:
        self.call = call if isinstance(call, KernelCall) else KernelCall(call)  # for the rest of kernelviz
        self._last_check: CheckResult | None = None  # on the default arguments; spares `time` a second one

    @property
    def source(self) -> str:
        """The CUDA text."""
        return self.call.program.source

    @property
    def launches(self) -> list[Launch]:
        """One for each `__global__` function, in the order that they run."""
        return list(self.call.launches)

    @property
    def grid(self) -> Dim3:
        """Blocks along (x, y, z), when there is one launch."""
        return self._only_launch("grid").grid

    @property
    def block(self) -> Dim3:
        """Threads along (x, y, z), when there is one launch."""
        return self._only_launch("block").block

    def with_args(self, /, *args: Any, reference: Callable[..., Any] | None = None, **named: Any) -> Self:
        """This kernel with default arguments, which are copied and never written to.

        `reference` is a NumPy function for `check`. It takes arguments by the kernel's names, and returns
        the expected output, a tuple of them, or a dict by name.
        """
        return type(self)(self.call.with_defaults(args, named, reference))

    def rewrite_source(self, hook: Callable[[str], str]) -> Kernel:
        """This kernel with `hook(source)` as its CUDA, which is then what is compiled, simulated, timed and saved.

        Its arguments and launches stay, and `check` compares it with the same reference. Simulating it needs NVRTC.
        """
        return Kernel(self.call.with_program(self.call.program.rewritten(hook)))

    def simulate(
        self,
        /,
        *args: Any,
        engine: str | None = None,
        optimize: bool = False,
        blocks: Any = None,
        strict: bool = True,
        max_steps: int | None = None,
        **named: Any,
    ) -> Trace:
        """Run on the CPU, checking every access.

        `engine` is "ir", the default for a built kernel, or "ptx". `optimize` runs the optimised PTX, for its
        values and counters, without the checks for races and undefined values. `blocks` chooses some blocks,
        as numbers or (x, y, z). With `strict`, a finding raises KernelFault and leaves the arrays as they
        were. `max_steps` replaces the limit that stops endless loops.
        """
        kind = simulation.chosen_engine(self.call.program, engine, optimize)
        limit = None if max_steps is None else whole_number(max_steps, "max_steps", ArgumentError)
        call = self.call.with_arguments(args, named).completed()
        return simulation.trace_call(call, blocks, Options(check=not optimize, max_steps=limit), kind, strict=strict)

    def run(self, /, *args: Any, **named: Any) -> Any:
        """Run on the GPU, and return the output, or a tuple of them. Raises NoGPUError without one."""
        loaded = GpuCall(self.call.with_arguments(args, named).completed(), on_copies=False)
        loaded.run()
        outputs = loaded.outputs()
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def time(
        self,
        /,
        *args: Any,
        warmup: int = TimingOptions.warmup,
        repeat: int = TimingOptions.repeat,
        l2: Literal["warm", "cold"] = TimingOptions.l2,
        graph: bool | Literal["auto"] = TimingOptions.graph,
        **named: Any,
    ) -> Timing:
        """Check on the GPU, then time there, on copies of the arguments. Raises NoGPUError without one.

        A wrong result raises WrongResultError. `l2="cold"` evicts the cache before each run. `graph="auto"` times a
        short kernel as many launches in one CUDA graph, which hides what Python spends on a launch.
        """
        options = TimingOptions(warmup, repeat, l2, graph)
        check = Check(self.call.with_arguments(args, named).completed())
        if args or named:
            return check.timed(options, None)[0]
        timing, self._last_check = check.timed(options, self._last_check)
        return timing

    def check(self, blocks: Any = "auto", *, rtol: float | None = None, atol: float | None = None) -> CheckResult:
        """Compare with NumPy, on seeded inputs or those from `with_args`, and raise WrongResultError on a difference.

        "auto" and "all" run on the GPU if there is one. On the simulator, both run every block of a script or of CUDA
        source, and "auto" samples a large schedule. "sample", or a list of blocks, simulates only some. That result is
        "sampled", and false. Each element may differ by this kernel's rounding or, if `rtol` or `atol` is given, by
        `atol + rtol * abs(expected)`. A symbolic size that `with_args` has not set gets a ragged value.
        """
        tolerance = given_tolerance(rtol, atol)
        self._last_check = None
        sized = self.call.with_example_sizes()
        with simulation.progress_bar("Checking"):
            result = Check(sized.completed(), tolerance).run(blocks)
        if sized is self.call:
            self._last_check = result
        return result

    def max_size(self, name: Any = "n") -> SizeLimit:
        """The largest value of a size that launches, the axis that stops it, and the axis order that reaches furthest.

        Other sizes keep their values from `with_args`, or are 1.
        """
        program = self.call.program.general
        names = [parameter.name for parameter in program.parameters if parameter.role == "scalar"]
        if (name := str(name).strip()) not in names:  # a `kv.size` reads as its name
            raise ArgumentError(f"The kernel has no size {name!r}. {suggest(name, names, 'sizes')}")
        return max_size_of(program, name, {**dict.fromkeys(names, 1), **self.call.scalars})

    def resources(self, device: str | None = None, launch: int | None = None) -> Resources:
        """Registers, spills, shared memory and occupancy on `device`, from NVRTC and with no GPU.

        Of several launches it gives the one at position `launch`, or else the one with the lowest occupancy.
        """
        if (target := optional_device(device) or self.call.program.device) is None:
            raise ArgumentError('resources needs a device, such as resources("T4") or resources("sm_90").')
        launches = self.launches
        if launch is not None:
            launches = [launches[position_in(launch, len(launches), "launch")]]
        found = (self.call.program.resources(one, target) for one in launches)
        return min(found, key=lambda resources: resources.occupancy.fraction)

    def save(self, path: str | os.PathLike[str], *, timing: Timing | None = None, ptx: bool = False) -> None:
        """Write the source, with one comment that lets `kv.load` restore the launches and shapes.

        `timing` adds a measured time and its GPU. `ptx` writes `<path>.ptx.json` too, with which the file
        simulates where there is no NVRTC.
        """
        if timing is not None and not isinstance(timing, Timing):
            raise ArgumentError(f"timing= takes a result of Kernel.time(), not {type(timing).__name__}.")
        measured = measurement_of(timing, self.call) if timing else None
        save_program(self.call.program.general, self.call.scalars, Path(path).expanduser(), measured, ptx)

    def _only_launch(self, what: str) -> Launch:
        if len(launches := self.launches) > 1:
            raise LaunchError(f"This kernel has {len(launches)} launches, each with its own {what}. See .launches.")
        return launches[0]

    def __repr__(self) -> str:
        return "\n".join([*(f"// {launch}" for launch in self.launches), self.source.rstrip()])

    def _repr_html_(self) -> str:
        from kernelviz.scenes.code import code_html

        return code_html(self.source, "cuda", caption="\n".join(map(str, self.launches)), numbered=True)

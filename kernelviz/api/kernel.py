"""`Kernel`: CUDA source with its launches, ready to simulate, run, time and check."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

from kernelviz.analysis.size_limit import SizeLimit, max_size_of
from kernelviz.api.trace import Trace
from kernelviz.check.checking import Check
from kernelviz.check.comparison import CheckResult, given_tolerance
from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, LaunchError, position_in, suggest, whole_number
from kernelviz.gpu.device import current_gpu
from kernelviz.gpu.timing import Timing, TimingOptions
from kernelviz.hardware.devices import optional_device
from kernelviz.hardware.limits import Dim3
from kernelviz.hardware.occupancy import occupancy
from kernelviz.program.compiled import Resources
from kernelviz.program.example_sizes import in_whole_clusters
from kernelviz.program.magic_line import MagicLine
from kernelviz.program.program import Program
from kernelviz.program.resource_limits import check_resources
from kernelviz.program.rewriting import rewritten
from kernelviz.program.saving import save_program
from kernelviz.program.shapes import sizes_of
from kernelviz.run import simulation
from kernelviz.run.arguments import Arguments, complete_arguments, detached, given_arguments, scalars_of
from kernelviz.run.on_gpu import GpuCall
from kernelviz.run.work import work_of_call
from kernelviz.sim.machine.machine import Options

_EXAMPLE_SIZES = (1001, 131, 77, 53, 29)


class Kernel:
    """Comes from `Schedule.build`, `@kv.script`, `kv.from_cuda` or `kv.load`.

    Arguments go by position or by name; `args={...}` takes a name that clashes with an option. Arrays are
    NumPy's or anything with DLPack, and are written in place. Where shapes are known, an omitted output is
    allocated and an omitted input is seeded random data.
    """

    def __init__(self, program: Program) -> None:
        self._general = self._program = program  # the second has the sizes of `with_args` filled in
        self._defaults: Arguments = {}
        self._reference: Callable[..., Any] | None = None
        self._last_check: CheckResult | None = None  # on the default arguments; spares `time` a second one
        self._magic_line: MagicLine | None = None  # if it came from a `%%kernelviz` cell

    @property
    def source(self) -> str:
        """The CUDA text."""
        return self._program.source

    @property
    def launches(self) -> list[Launch]:
        """One for each `__global__` function, in the order that they run."""
        return list(self._program.launches(scalars_of(self._defaults)))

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
        if reference is not None and not callable(reference):
            raise ArgumentError(
                f"reference= takes a function such as `lambda A, B: A @ B`, not {type(reference).__name__}."
            )
        kernel = copy.copy(self)
        kernel._defaults = {**self._defaults, **detached(given_arguments(self._general, args, named))}
        kernel._reference = reference or self._reference
        kernel._last_check = None
        kernel._program = self._general.for_sizes(scalars_of(kernel._defaults))
        kernel._program.launches(scalars_of(kernel._defaults))
        return kernel

    def rewrite_source(self, hook: Callable[[str], str]) -> Kernel:
        """This kernel with `hook(source)` as its CUDA, which is then what is compiled, simulated, timed and saved.

        Its arguments and launches stay, and `check` compares it with the same reference. Simulating it needs NVRTC.
        """
        kernel = Kernel(rewritten(self._general, hook))
        kernel._defaults = self._defaults
        kernel._reference = self._reference
        return kernel.with_args()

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
        kind = None if engine is None and not optimize else self._engine(engine, optimize)
        limit = None if max_steps is None else whole_number(max_steps, "max_steps", ArgumentError)
        program, arguments = self._call(args, named)
        check_resources(program, scalars_of(arguments))
        chosen = simulation.blocks_of_each_launch(program, arguments, blocks)
        with simulation.progress_bar("Simulating"):
            trace = simulation.simulate(program, arguments, chosen, Options(not optimize, max_steps=limit), kind)
        print(trace.printed, end="")
        if strict:
            simulation.raise_on_findings(trace)
        simulation.write_back(trace, arguments)
        return trace

    def run(self, /, *args: Any, **named: Any) -> Any:
        """Run on the GPU, and return the output, or a tuple of them. Raises NoGPUError without one."""
        call = GpuCall(*self._call(args, named), on_copies=False)
        call.run()
        outputs = call.outputs()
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
        (program, arguments) = self._call(args, named)
        gpu = current_gpu()
        verdict = None if args or named else self._last_check
        if verdict is not None and verdict.device == gpu.name:
            call = GpuCall(program, arguments, on_copies=True)
            call.run()
        else:
            verdict, call = Check(program, arguments, self._reference).on_gpu()
            self._last_check = self._last_check if args or named else verdict
        work = work_of_call(program, arguments)
        return replace(
            call.time(options),
            bytes_moved=work.bytes_moved,
            flops=work.flops,
            tensor_cores=program.uses_tensor_cores,
            checked=verdict.status == "ok",
        )

    def check(self, blocks: Any = "auto", *, rtol: float | None = None, atol: float | None = None) -> CheckResult:
        """Compare with NumPy, on seeded inputs or those from `with_args`, and raise WrongResultError on a difference.

        "auto" and "all" run on the GPU if there is one. On the simulator, both run every block of a script or of CUDA
        source, and "auto" samples a large schedule. "sample", or a list of blocks, simulates only some. That result is
        "sampled", and false. Each element may differ by this kernel's rounding or, if `rtol` or `atol` is given, by
        `atol + rtol * abs(expected)`. A symbolic size that `with_args` has not set gets a ragged value.
        """
        tolerance = given_tolerance(rtol, atol)
        sized = self._with_example_sizes()
        sized._last_check = None
        with simulation.progress_bar("Checking"):
            sized._last_check = Check(*sized._call((), {}), self._reference, tolerance).run(blocks)
        return sized._last_check

    def max_size(self, name: Any = "n") -> SizeLimit:
        """The largest value of a size that launches, the axis that stops it, and the axis order that reaches furthest.

        Other sizes keep their values from `with_args`, or are 1.
        """
        names = [parameter.name for parameter in self._general.parameters if parameter.role == "scalar"]
        if (name := str(name).strip()) not in names:  # a `kv.size` reads as its name
            raise ArgumentError(f"The kernel has no size {name!r}. {suggest(name, names, 'sizes')}")
        return max_size_of(self._general, name, {**dict.fromkeys(names, 1), **scalars_of(self._defaults)})

    def resources(self, device: str | None = None, launch: int | None = None) -> Resources:
        """Registers, spills, shared memory and occupancy on `device`, from NVRTC and with no GPU.

        Of several launches it gives the one at position `launch`, or else the one with the lowest occupancy.
        """
        if (target := optional_device(device) or self._program.device) is None:
            raise ArgumentError('resources needs a device, such as resources("T4") or resources("sm_90").')
        found = []
        for one in (
            self.launches if launch is None else [self.launches[position_in(launch, len(self.launches), "launch")]]
        ):
            registers, spill_bytes, static_bytes = self._program.code.usage(one.name, target)
            shared_bytes = static_bytes + one.shared_bytes
            fit = occupancy(target, one.threads, registers, shared_bytes)
            found.append(Resources(one.name, registers, spill_bytes, shared_bytes, fit))
        return min(found, key=lambda resources: resources.occupancy.fraction)

    def save(self, path: str | os.PathLike[str], *, timing: Timing | None = None, ptx: bool = False) -> None:
        """Write the source, with one comment that lets `kv.load` restore the launches and shapes.

        `timing` adds a measured time and its GPU. `ptx` writes `<path>.ptx.json` too, with which the file
        simulates where there is no NVRTC.
        """
        if timing is not None and not isinstance(timing, Timing):
            raise ArgumentError(f"timing= takes a result of Kernel.time(), not {type(timing).__name__}.")
        save_program(self._general, scalars_of(self._defaults), Path(path).expanduser(), timing, ptx)

    def _engine(self, engine: str | None, optimize: bool) -> str:
        can_use_ir = not self._program.why_not_ir and not optimize
        kind = (
            (self._program.default_engine if can_use_ir else "ptx") if engine is None else str(engine).strip().lower()
        )
        if kind not in ("ir", "ptx"):
            raise ArgumentError(f'engine is "ir" or "ptx", not {engine!r}.')
        if kind == "ir" and not can_use_ir:
            why = "optimize=True runs the compiled code" if optimize else self._program.why_not_ir
            raise ArgumentError(f'engine="ir" cannot be used: {why}. Use engine="ptx".')
        return kind

    def _arguments(self, args: tuple[Any, ...], named: dict[str, Any], *, digits: bool = False) -> Arguments:
        return self._call(args, named, digits=digits)[1]

    def _call(self, args: tuple[Any, ...], named: dict[str, Any], *, digits: bool = False) -> tuple[Program, Arguments]:
        given = {**self._defaults, **given_arguments(self._general, args, named)}
        is_as_fixed = scalars_of(given) == scalars_of(self._defaults)
        program = self._program if is_as_fixed else self._general.for_sizes(scalars_of(given))
        return program, complete_arguments(program, given, digits=digits)

    def _with_example_sizes(self) -> Self:
        """This kernel with a ragged value for each symbolic size that has none."""
        if not self._general.code.is_available and not self._general.module:
            return self
        names = [size.name for size in self._general.sizes] or sizes_of(self._general.parameters)
        if not (unset := [name for name in names if name not in self._defaults]):
            return self
        sizes = dict(zip(unset, itertools.cycle(_EXAMPLE_SIZES[len(names) > 1 :]), strict=False))
        return self.with_args(args=in_whole_clusters(self._general.launch_shapes(), scalars_of(self._defaults), sizes))

    def _only_launch(self, what: str) -> Launch:
        if len(launches := self.launches) > 1:
            raise LaunchError(f"This kernel has {len(launches)} launches, each with its own {what}. See .launches.")
        return launches[0]

    def __repr__(self) -> str:
        return "\n".join([*(f"// {launch}" for launch in self.launches), self.source.rstrip()])

    def _repr_html_(self) -> str:
        from kernelviz.scenes.code import code_html

        return code_html(self.source, "cuda", caption="\n".join(map(str, self.launches)), numbered=True)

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
from kernelviz.program.saving import save_program
from kernelviz.run import simulation
from kernelviz.run.call import KernelCall
from kernelviz.run.identity import measurement_of
from kernelviz.run.on_gpu import GpuCall
from kernelviz.run.trace import Trace
from kernelviz.sim.machine.machine import Options


class Kernel:
    """CUDA source with its launches, ready to simulate, check, run and time.

    Get one from `Schedule.build`, `@kv.script`, `kv.from_cuda` or `kv.load`. Its methods leave it unchanged.

    `simulate`, `run`, `time` and `with_args` take the kernel's arguments by position or by name. If a name clashes with
    an option, pass it as `args={"blocks": 4}`. An array is NumPy's or any other that supports DLPack. Where an array's
    shape is known, you may omit it: an output is then allocated, and an input is filled with seeded random data.

    Attributes:
        call: The program and its default arguments, for kernelviz's own use. It may change between releases.

    Example:
        >>> kernel = kv.examples.vector_add(1000, threads=256).build()
        >>> kernel.grid, kernel.block
        ((4, 1, 1), (256, 1, 1))
        >>> kernel.check().status
        'ok'
    """

    def __init__(self, call: KernelCall) -> None:
        self.call = call
        self._last_check: CheckResult | None = None  # of the default arguments, so that `time` need not repeat it

    @property
    def source(self) -> str:
        """The CUDA source, as text."""
        return self.call.program.source

    @property
    def launches(self) -> list[Launch]:
        """A `Launch` for each `__global__` function, in the order in which they run."""
        return list(self.call.launches)

    @property
    def grid(self) -> Dim3:
        """The number of blocks along (x, y, z). Raises LaunchError if the kernel has several launches."""
        return self._only_launch("grid").grid

    @property
    def block(self) -> Dim3:
        """The number of threads in a block along (x, y, z). Raises LaunchError if there are several launches."""
        return self._only_launch("block").block

    def with_args(self, /, *args: Any, reference: Callable[..., Any] | None = None, **named: Any) -> Self:
        """Return a copy of this kernel with default arguments, or with a reference for `check`.

        Args:
            *args: Default arguments, by position. Arrays are copied, so no later run writes to them.
            reference: A NumPy function that computes what the kernel should. It takes the kernel's arguments by their
                names, or else its inputs in order. It returns the expected output, a tuple of outputs, or a dict of
                them by name.
            **named: Default arguments, by name. A symbolic size is an argument too.

        Returns:
            The new kernel. It keeps any earlier defaults and reference that this call does not replace.

        Raises:
            ArgumentError: If an argument has an unknown name, or the wrong type or shape.
            LaunchError: If a launch with these arguments exceeds the device's limits.

        Example:
            >>> kernel = kv.examples.vector_add(4).build()
            >>> ones = np.ones(4, "float32")
            >>> kernel.with_args(ones, ones).simulate().arrays["C"].tolist()
            [2.0, 2.0, 2.0, 2.0]
            >>> kernel.with_args(reference=lambda A, B: A + B).check().status
            'ok'
        """
        return type(self)(self.call.with_defaults(args, named, reference))

    def rewrite_source(self, hook: Callable[[str], str]) -> Kernel:
        """Return a copy of this kernel with edited CUDA, which is then what is compiled, simulated, timed and saved.

        Args:
            hook: A function from the old source to the new. It must keep each `__global__` function's name, parameters
                and `[thread_extent]` comments.

        Returns:
            A kernel with the same arguments, launches and reference. Simulating it needs NVRTC.

        Raises:
            SourceError: If the new source changes a function's name, parameters or launch.
            ArgumentError: If `hook` does not return text, or if this kernel was itself read from CUDA source.

        Example:
            >>> kernel = kv.examples.vector_add(4).build()
            >>> subtracting = kernel.rewrite_source(lambda source: source.replace("] + B[", "] - B["))
            >>> subtracting.with_args(reference=lambda A, B: A - B).check().status
            'ok'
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
        """Run the kernel on the CPU, and look for bugs such as races and accesses out of bounds.

        Args:
            *args: The kernel's arguments, by position. Results are written to these arrays in place.
            engine: "ir" runs kernelviz's own representation of a schedule or a script, and is the default for those.
                "ptx" runs the code that NVRTC compiles, and is the only engine for CUDA source.
            optimize: If true, run the optimised PTX, to get its values and counters. Races, undefined values, barriers
                and masks are then not checked.
            blocks: The blocks to run, each as a number or as (x, y, z). None means all. Of several launches, the blocks
                are chosen from the last, and the earlier launches run whole.
            strict: If true, a finding raises KernelFault and leaves the arrays unchanged. If false, the findings are
                returned in the trace.
            max_steps: The most steps that a thread may take, in place of the simulator's limit on long loops.
            **named: The kernel's arguments, by name.

        Returns:
            A `Trace` with the arrays, the findings and the memory counters.

        Raises:
            KernelFault: If `strict` is true and the simulator finds a bug.
            ArgumentError: If an argument is missing, or has the wrong type or shape.
            SimulationLimitError: If the launch is too large to simulate. Choose some of its blocks.

        Example:
            >>> kernel = kv.examples.vector_add(1000, threads=256).build()
            >>> A = np.arange(1000, dtype="float32")
            >>> C = np.zeros(1000, "float32")
            >>> kernel.simulate(A, A, C, blocks=[0])
            Trace of 1 of 4 blocks: 0 findings
            >>> C[254:258].tolist()
            [508.0, 510.0, 0.0, 0.0]
        """
        kind = simulation.chosen_engine(self.call.program, engine, optimize)
        limit = None if max_steps is None else whole_number(max_steps, "max_steps", ArgumentError)
        call = self.call.with_arguments(args, named).completed()
        return simulation.trace_call(call, blocks, Options(check=not optimize, max_steps=limit), kind, strict=strict)

    def run(self, /, *args: Any, **named: Any) -> Any:
        """Run the kernel on the GPU. A GPU reports no races and few accesses out of bounds, so `simulate` it too.

        Args:
            *args: The kernel's arguments, by position. Results are written to these arrays in place.
            **named: The kernel's arguments, by name.

        Returns:
            The output array, or a tuple of them if there are several. An output that was omitted is a CuPy array if any
            argument is on the GPU, and otherwise a NumPy array.

        Raises:
            NoGPUError: If there is no GPU that can be used.
            ArgumentError: If an argument is missing, or has the wrong type or shape.
            KernelFault: If the GPU stops the kernel, as it does for an illegal address.

        Example:
            >>> ones = np.ones(4, "float32")
            >>> kv.examples.vector_add(4).build().run(ones, ones)  # doctest: +SKIP
            array([2., 2., 2., 2.], dtype=float32)
        """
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
        """Check the kernel's results on the GPU, and then time it there.

        Args:
            *args: The kernel's arguments, by position. They are copied, and never written to.
            warmup: The number of runs before those that are timed.
            repeat: The number of timed runs. A slow kernel gets fewer, so that timing takes about two seconds.
            l2: "warm" leaves data in the L2 cache from one run to the next. "cold" empties the cache before each run.
            graph: Whether to launch from a CUDA graph, which leaves out the time that Python spends on a launch. "auto"
                does so for a short kernel on a warm cache.
            **named: The kernel's arguments, by name.

        Returns:
            A `Timing` with the time of each run, and the rates that follow from it.

        Raises:
            NoGPUError: If there is no GPU that can be used.
            WrongResultError: If an output differs from the reference. A wrong kernel gets no time.

        Example:
            >>> timing = kv.examples.vector_add(2**20).build().time(l2="cold")  # doctest: +SKIP
            >>> timing.median_ms > 0  # doctest: +SKIP
            True
        """
        options = TimingOptions(warmup, repeat, l2, graph)
        check = Check(self.call.with_arguments(args, named).completed())
        if args or named:
            return check.timed(options, None)[0]
        timing, self._last_check = check.timed(options, self._last_check)
        return timing

    def check(self, blocks: Any = "auto", *, rtol: float | None = None, atol: float | None = None) -> CheckResult:
        """Compare the kernel's results with NumPy's, on the arguments from `with_args` or else on seeded inputs.

        A schedule is compared with its algorithm, unless `with_args` gave it a reference. A script or CUDA source
        needs a reference, or its values stay unchecked. A symbolic size that has no value gets one that is not a
        multiple of the usual tiles. By default, an element may differ by as much as the kernel's rounding explains.

        Args:
            blocks: "all" runs every block, on the GPU if there is one. "auto" does the same, except that the simulator
                samples a large schedule. "sample", or a list of blocks, simulates only some.
            rtol: If this or `atol` is given, each element may differ by `atol + rtol * abs(expected)`.
            atol: The absolute part of that tolerance.

        Returns:
            A `CheckResult`, which is true only if its status is "ok". The status is "sampled" if you chose only some
            blocks, and "unchecked" if no values could be compared.

        Raises:
            WrongResultError: If an output differs from the reference.
            KernelFault: If the simulator finds a bug.
            SimulationLimitError: If there is no GPU, and the launch is too large to simulate.

        Example:
            >>> kernel = kv.examples.vector_add(1000, threads=256).build()
            >>> kernel.check().status, kernel.check(blocks=[0, -1]).status
            ('ok', 'sampled')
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
        """Find the largest value of a size for which the kernel can be launched.

        Args:
            name: A `kv.size`, or the name of a size or of a scalar parameter. The others keep their values from
                `with_args`, or else are 1.

        Returns:
            A `SizeLimit` with that value, the axis that limits it, and the order of the grid's axes that allows the
            largest.

        Raises:
            ArgumentError: If the kernel has no such size.

        Example:
            >>> n = kv.size("n")
            >>> A = kv.placeholder(n, name="A")
            >>> B = kv.compute(n, lambda i: 2 * A[i], name="B")
            >>> limit = kv.Schedule(B).bind("i", "blockIdx.y").build().max_size(n)
            >>> limit.value, limit.axis
            (65535, 'blockIdx.y')
        """
        program = self.call.program.general
        names = [parameter.name for parameter in program.parameters if parameter.role == "scalar"]
        name = str(name).strip()  # the text of a `kv.size` is its name
        if name not in names:
            raise ArgumentError(f"The kernel has no size {name!r}. {suggest(name, names, 'sizes')}")
        return max_size_of(program, name, {**dict.fromkeys(names, 1), **self.call.scalars})

    def resources(self, device: str | None = None, launch: int | None = None) -> Resources:
        """Return the registers, spills, shared memory and occupancy of a launch. This needs NVRTC, but no GPU.

        Args:
            device: The GPU to compile for, such as "T4" or "sm_90". By default it is the kernel's own device.
            launch: A position in `launches`. By default it is the launch with the lowest occupancy.

        Returns:
            The launch's `Resources`.

        Raises:
            ArgumentError: If neither this call nor the kernel names a device.
            LaunchError: If the kernel uses a feature that the device lacks.
            SourceError: If NVRTC is not installed, or cannot compile the source.

        Example:
            >>> kv.examples.vector_add(1000, threads=256).build().resources("T4").occupancy.fraction
            1.0
        """
        target = optional_device(device) or self.call.program.device
        if target is None:
            raise ArgumentError('resources needs a device, such as resources("T4") or resources("sm_90").')
        launches = self.launches
        if launch is not None:
            launches = [launches[position_in(launch, len(launches), "launch")]]
        found = (self.call.program.resources(one, target) for one in launches)
        return min(found, key=lambda resources: resources.occupancy.fraction)

    def save(self, path: str | os.PathLike[str], *, timing: Timing | None = None, ptx: bool = False) -> None:
        """Write the source to a `.cu` file, with one comment from which `kv.load` restores the launches and shapes.

        Scalar arguments from `with_args` are saved too. Arrays and the reference are not.

        Args:
            path: The file to write. An existing file is replaced.
            timing: A result of `time`, or a time from a sweep, to record in a comment with the name of its GPU.
            ptx: If true, write `<path>.ptx.json` too, with which the file can be simulated where there is no NVRTC.

        Raises:
            SourceError: If the file cannot be written, or if `ptx` is true and the source cannot be compiled.
            ArgumentError: If `timing` is a sweep's time for another kernel, or if the launch's shape is a Python
                function of arguments that have no values.

        Example:
            >>> kernel = kv.examples.vector_add(1000).build()
            >>> kernel.save("add.cu")
            >>> kv.load("add.cu").launches == kernel.launches
            True
        """
        if timing is not None and not isinstance(timing, Timing):
            raise ArgumentError(f"timing= takes a result of Kernel.time(), not {type(timing).__name__}.")
        measured = measurement_of(timing, self.call) if timing else None
        save_program(self.call.program.general, self.call.scalars, Path(path).expanduser(), measured, ptx)

    def _only_launch(self, what: str) -> Launch:
        launches = self.launches
        if len(launches) > 1:
            raise LaunchError(f"This kernel has {len(launches)} launches, each with its own {what}. See .launches.")
        return launches[0]

    def __repr__(self) -> str:
        return "\n".join([*(f"// {launch}" for launch in self.launches), self.source.rstrip()])

    def _repr_html_(self) -> str:
        from kernelviz.scenes.code import code_html

        return code_html(self.source, "cuda", caption="\n".join(map(str, self.launches)), numbered=True)

"""Run and time a program on the GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kernelviz.errors import ArgumentError
from kernelviz.gpu.device import Gpu, cuda_errors, current_gpu
from kernelviz.gpu.exclusive import exclusively
from kernelviz.gpu.launcher import Launcher, as_parameter, download, upload, zeros
from kernelviz.gpu.timing import Timing, TimingOptions, measure
from kernelviz.ir.bits import unpack
from kernelviz.run.arguments import (
    ArrayArgument,
    NullPointer,
    arguments_wanted,
    arrays_of,
    check_writable,
    scalars_of,
)
from kernelviz.run.call import KernelCall
from kernelviz.run.work import work_of
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.sources import ArraySource


class GpuCall:
    """A program loaded on the GPU, with its arguments there. With `on_copies`, the caller's arrays stay untouched."""

    def __init__(self, call: KernelCall, *, on_copies: bool) -> None:
        program = call.program
        arguments = call.arguments
        program.check_resources(call.scalars)
        self.gpu = current_gpu()
        self._arrays = call.arrays
        launches = call.launches
        self._launcher = Launcher(self.gpu, *program.cubin(self.gpu.arch), launches)
        # CuPy takes only NumPy's own scalar types.
        nulls = {name: np.uint64(0) for name, value in arguments.items() if isinstance(value, NullPointer)}
        self._values = {**arguments, **nulls, **_on_device(self.gpu, self._arrays, on_copies)}
        with _copying(self.gpu):
            for name, symbol in program.variable_symbols().items():
                initial = self._values[name]
                self._values[name] = self._launcher.variable(symbol, initial)
                self._values[name][...] = initial
        self._parameters = [
            tuple(
                as_parameter(size, {at: self._values[name] for at, name in members.items()})
                for size, members in layouts
            )
            for layouts in map(program.layouts, launches)
        ]

    def run(self) -> None:
        self._launcher.run(self._parameters)

    def time(self, options: TimingOptions) -> Timing:
        return measure(self.gpu, lambda: self._launcher.enqueue(self._parameters), options, "the kernel")

    def download(self, name: str) -> Array:
        contents = self._arrays[name].contents
        with _copying(self.gpu):
            return download(self._values[name], contents.dtype, contents.shape)

    def outputs(self) -> list[Any]:
        """Return each output, after writing it to the caller's array if there is one.

        An output that was omitted is a CuPy array if any argument is on the GPU, and otherwise a NumPy array.
        """
        stays_on_device = any(argument.device is not None for argument in self._arrays.values())
        check_writable(self._arrays, self._has_changed)
        names = [name for name, argument in self._arrays.items() if argument.parameter.role == "output"]
        return [self._output(name, stays_on_device) for name in names]

    def _output(self, name: str, stays_on_device: bool) -> Any:
        argument = self._arrays[name]
        contents = argument.contents
        value = self._values[name]
        if argument.host is not None:
            if not argument.is_read_only:
                argument.host[...] = unpack(self.download(name), contents.dtype)
            return argument.host
        if argument.device is not None:
            if not _is_usable_in_place(argument.device):
                with _copying(self.gpu):
                    argument.device[...] = value
            return argument.device
        if stays_on_device and value.dtype == contents.dtype:
            return value.reshape(contents.shape)
        return unpack(self.download(name), contents.dtype)

    def _has_changed(self, name: str) -> bool:
        argument = self._arrays[name]
        may_change = argument.parameter.role == "output"
        return may_change and self.download(name).tobytes() != argument.contents.whole().tobytes()


def time_function(call: KernelCall, function: Callable[..., Any], options: TimingOptions) -> Timing:
    """Time a baseline, such as `lambda A, B: A @ B`, as `kernel.time()` would time the kernel.

    It gets the kernel's arguments that it names, or else its inputs in order, with arrays as CuPy's. Its result is not
    checked, and its rates count the kernel's work.
    """
    if not callable(function):
        raise ArgumentError(f"A baseline is a function such as `lambda A, B: A @ B`, not {type(function).__name__}.")
    gpu = current_gpu()
    arguments = call.completed().arguments
    arrays = arrays_of(arguments)
    written = [name for name, argument in arrays.items() if argument.parameter.role != "input"]
    positional, keywords = arguments_wanted(function, arguments, written, "baseline")
    wanted = {name: argument for name, argument in arrays.items() if name in (*positional, *keywords)}
    copies = _on_device(gpu, wanted, is_copy=True)
    values = scalars_of(arguments) | {name: _as_declared(copies[name], wanted[name]) for name in wanted}
    enqueue = partial(function, *(values[name] for name in positional), **{name: values[name] for name in keywords})
    with exclusively(gpu), cuda_errors(gpu, "The baseline", runs_kernel=True):
        enqueue()  # a first call may compile
        timing = measure(gpu, enqueue, options, "the baseline")
    work = work_of(call)
    return replace(timing, bytes_moved=work.bytes_moved, flops=work.flops)


@contextmanager
def _copying(gpu: Gpu) -> Iterator[None]:
    """Hold the GPU's lock while arrays are copied, and wait for the copies to end."""
    with exclusively(gpu), cuda_errors(gpu, "Copying the arguments"):
        yield
        gpu.cupy.cuda.get_current_stream().synchronize()  # otherwise a copy could overlap another caller's timing


def _on_device(gpu: Gpu, arrays: Mapping[str, ArrayArgument], is_copy: bool) -> dict[str, Any]:
    """Return each argument's array on the GPU. An array that is passed under two names has one copy."""
    distinct = {argument.contents: argument for argument in arrays.values()}
    copies = {contents: _device_array(gpu, argument, is_copy) for contents, argument in distinct.items()}
    return {name: copies[argument.contents] for name, argument in arrays.items()}


def _device_array(gpu: Gpu, argument: ArrayArgument, is_copy: bool) -> Any:
    contents = argument.contents
    given = argument.device
    if given is not None:
        if _is_usable_in_place(given) and not is_copy:
            return given
        with _copying(gpu):
            return given.copy(order="C")
    on_host = None if type(contents) is ArraySource else contents.whole()  # slow, so done before taking the lock
    with _copying(gpu):
        return zeros(gpu, contents.size, contents.dtype) if on_host is None else upload(gpu, on_host)


def _as_declared(array: Any, argument: ArrayArgument) -> Any:
    """Return an array in its own type and shape. Types such as bfloat16 are uploaded as flat integers."""
    name = argument.parameter.name
    contents = argument.contents
    try:
        return (array if array.dtype == contents.dtype else array.view(contents.dtype)).reshape(contents.shape)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"A baseline cannot take {name}: CuPy has no {contents.dtype} arrays.") from error


def _is_usable_in_place(array: Any) -> bool:
    """Return whether a kernel can take a CuPy array's address: it must be contiguous, and aligned for vectors."""
    return bool(array.flags.c_contiguous and array.data.ptr % 16 == 0)

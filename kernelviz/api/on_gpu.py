"""Run and time a program on the GPU."""

from __future__ import annotations

from typing import Any

from kernelviz.api.arguments import Arguments, ArrayArgument, arrays_of, scalars_of
from kernelviz.api.program import Program
from kernelviz.gpu.device import cuda_errors, current_gpu
from kernelviz.gpu.launcher import Launcher, as_parameter, download, upload, zeros
from kernelviz.gpu.timing import Timing, measure
from kernelviz.sim.lanes import Array
from kernelviz.sim.sources import Source


class GpuCall:
    """A program loaded on the GPU, with its arguments there. With `on_copies`, the caller's arrays stay untouched."""

    def __init__(self, program: Program, arguments: Arguments, *, on_copies: bool) -> None:
        self.gpu = current_gpu()
        self._arrays = arrays_of(arguments)
        launches = program.launches(scalars_of(arguments))
        self._launcher = Launcher(self.gpu, *program.cubin(self.gpu.arch), launches)
        with cuda_errors(self.gpu, "Copying the arguments"):
            distinct = {argument.contents: argument for argument in self._arrays.values()}
            copies = {contents: self._on_device(argument, on_copies) for contents, argument in distinct.items()}
            self._values = {**arguments, **{name: copies[argument.contents] for name, argument in self._arrays.items()}}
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

    def time(self, warmup: int, repeat: int) -> Timing:
        self.run()
        return measure(self.gpu, lambda: self._launcher.enqueue(self._parameters), warmup, repeat)

    def download(self, name: str) -> Array:
        contents = self._arrays[name].contents
        return download(self._values[name], contents.dtype, contents.shape)

    def outputs(self) -> list[Any]:
        """Each output, written to the caller's array if there is one. A new one is CuPy's if any argument is."""
        stays_on_device = any(argument.device is not None for argument in self._arrays.values())
        results = []
        for name, argument in self._arrays.items():
            if argument.parameter.role != "output":
                continue
            value, contents = self._values[name], argument.contents
            if argument.host is not None:
                argument.host[...] = self.download(name)
                results.append(argument.host)
            elif argument.device is not None:
                if not _is_usable_in_place(argument.device):
                    argument.device[...] = value
                results.append(argument.device)
            else:
                is_cupy = stays_on_device and value.dtype == contents.dtype
                results.append(value.reshape(contents.shape) if is_cupy else self.download(name))
        return results

    def _on_device(self, argument: ArrayArgument, is_copy: bool) -> Any:
        contents, given = argument.contents, argument.device
        if given is not None:
            return given if _is_usable_in_place(given) and not is_copy else given.copy(order="C")
        if type(contents) is Source:
            return zeros(self.gpu, contents.size, contents.dtype)
        return upload(self.gpu, contents.whole())


def _is_usable_in_place(array: Any) -> bool:
    """A kernel gets only an address, and its vector accesses take that to be aligned. Other views are copied."""
    return bool(array.flags.c_contiguous and array.data.ptr % 16 == 0)

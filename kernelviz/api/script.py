"""`@script` and `device_function`: kernels, and the functions that they call, written in Python."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, cast, overload

from kernelviz.api.kernel import Kernel
from kernelviz.cuda.read.user_function import read_user_function
from kernelviz.errors import AlgorithmError
from kernelviz.hardware.devices import optional_device
from kernelviz.lang.script.device_functions import CudaFunction, DeviceFunction
from kernelviz.lang.script.kernels import trace_script
from kernelviz.lang.script.source import ScriptSource
from kernelviz.program.scripted import ScriptProgram, script_program
from kernelviz.run.call import KernelCall


class Script(Kernel):
    """Comes from `@kv.script`. It is a `Kernel`, whose arguments are the function's parameters."""

    def build(self, device: str | None = None) -> Script:
        """The same script and default arguments, held to the limits and features of another GPU."""
        traced = cast(ScriptProgram, self.call.program.general).traced
        return Script(self.call.with_program(script_program(traced, optional_device(device))))


@overload
def script(function: Callable[..., None], /) -> Script: ...
@overload
def script(
    *, device: str | None = None, reference: Callable[..., Any] | None = None
) -> Callable[[Callable[..., None]], Script]: ...


def script(
    function: Callable[..., None] | None = None,
    /,
    *,
    device: str | None = None,
    reference: Callable[..., Any] | None = None,
) -> Any:
    """Make a kernel of a Python function, for what `compute` cannot say.

        @kv.script
        def double(X: kv.array(1000), Y: kv.array(1000)):
            for block in kv.thread_binding(4, "blockIdx.x"):
                for thread in kv.thread_binding(256, "threadIdx.x"):
                    i = block * 256 + thread
                    if i < 1000:
                        Y[i] = 2 * X[i]

    `device` is as in `Schedule.build`, and `reference` as in `Kernel.with_args`.
    """
    if function is None:
        return functools.partial(script, device=device, reference=reference)
    source = ScriptSource(function, "@kv.script", sys._getframe(1).f_locals)
    defaults = {name: p.default for name, p in source.signature.parameters.items() if p.default is not p.empty}
    program = script_program(trace_script(source), optional_device(device))
    return Script(KernelCall(program)).with_args(reference=reference, args=defaults)


def device_function(
    function: str | Callable[..., Any], /, *, name: str | None = None, numpy: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """A `__device__` function, which is printed once however often it is called.

    Above a `def`, it makes one that scripts can call. Given CUDA text, it makes one that `compute` can call too:
    `name` chooses among several, and `numpy` does the same on arrays, for `check` and for the simulator with no NVRTC.
    """
    if isinstance(function, str):
        if numpy is not None and not callable(numpy):
            raise AlgorithmError(f"numpy= takes a function such as `lambda x: x * x`, not {type(numpy).__name__}.")
        return CudaFunction(read_user_function(function, name, numpy))
    if name or numpy:
        raise AlgorithmError("name= and numpy= are for a device function that is given as CUDA text.")
    return DeviceFunction(ScriptSource(function, "@kv.device_function", sys._getframe(1).f_locals))

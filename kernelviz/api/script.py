"""`@script` and `device_function`: kernels, and the functions that they call, written in Python."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, overload

from kernelviz.api.kernel import Kernel
from kernelviz.cuda.read.user_function import read_user_function
from kernelviz.errors import AlgorithmError
from kernelviz.hardware.devices import optional_device
from kernelviz.lang.script.device_functions import CudaFunction, DeviceFunction
from kernelviz.lang.script.kernels import trace_script
from kernelviz.lang.script.source import ScriptSource
from kernelviz.program.scripted import script_program
from kernelviz.run.call import KernelCall


class Script(Kernel):
    """A `Kernel` that `@kv.script` made from a Python function. Its arguments are the function's parameters.

    It has every method of a `Kernel`, and its findings name the lines of the Python function.

    Example:
        >>> @kv.script
        ... def squares(Y: kv.array(4, "int32")):
        ...     for t in kv.thread_binding(4, "threadIdx.x"):
        ...         Y[t] = t * t
        >>> isinstance(squares, kv.Script), squares.block
        (True, (4, 1, 1))
    """

    def build(self, device: str | None = None) -> Script:
        """Return this script with the limits and features of another GPU.

        Args:
            device: The GPU, such as "T4", "H100" or "sm_90". None means the limits that all GPUs share.

        Returns:
            A script with the same default arguments and reference.

        Raises:
            LaunchError: If a launch exceeds the device's limits, or needs a feature that it lacks.

        Example:
            >>> @kv.script
            ... def clear(Y: kv.array(256)):
            ...     for t in kv.thread_binding(256, "threadIdx.x"):
            ...         Y[t] = 0
            >>> clear.build("T4").resources().occupancy.blocks_per_sm
            4
        """
        return Script(self.call.with_program(self.call.program.general.for_device(optional_device(device))))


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
    """Make a kernel from a Python function that says what each thread does.

    Use it as `@kv.script`, or with options as `@kv.script(device="T4")`. Annotate each array parameter with
    `kv.array`, and loop over blocks and threads with `kv.thread_binding`.

    Args:
        function: The function. Its source must be in a file or a notebook cell. Its parameters' default values become
            the kernel's default arguments.
        device: The GPU whose limits and features apply, such as "T4" or "sm_90". None means the limits that all GPUs
            share.
        reference: A NumPy function for `check` to compare with. It takes the kernel's arguments by their names, and
            returns the expected output, a tuple of outputs, or a dict of them by name.

    Returns:
        The `Script`, or a decorator if there is no `function`.

    Raises:
        AlgorithmError: If the function does something that a kernel cannot. The message quotes the line.
        LaunchError: If a launch exceeds the device's limits.

    Example:
        >>> @kv.script(reference=lambda X: 2 * X)
        ... def double(X: kv.array(1000), Y: kv.array(1000)):
        ...     for block in kv.thread_binding(4, "blockIdx.x"):
        ...         for thread in kv.thread_binding(256, "threadIdx.x"):
        ...             i = block * 256 + thread
        ...             if i < 1000:
        ...                 Y[i] = 2 * X[i]
        >>> double.check().status
        'ok'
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
    """Make a `__device__` function, which appears once in a kernel's CUDA however often it is called.

    Args:
        function: A Python function, when this is used as a decorator, or the CUDA text of a `__device__` function.
        name: For CUDA text that defines several functions, the one to call. By default it is the last.
        numpy: For CUDA text, a function that computes the same on NumPy arrays. `check` compares with it, and the
            simulator runs it where there is no NVRTC.

    Returns:
        A function that scripts can call. `kv.compute` can also call one that was made from CUDA text.

    Raises:
        AlgorithmError: If the function cannot be read, or if `name` or `numpy` is given with a Python function.

    Example:
        >>> @kv.device_function
        ... def cube(x):
        ...     return x * x * x
        >>> halve = kv.device_function("__device__ float halve(float x) { return x / 2; }", numpy=lambda x: x / 2)
        >>> @kv.script
        ... def both(X: kv.array(2), Y: kv.array(2)):
        ...     for t in kv.thread_binding(2, "threadIdx.x"):
        ...         Y[t] = halve(cube(X[t]))
        >>> both.simulate(np.float32([2, 4])).arrays["Y"].tolist()
        [4.0, 32.0]
    """
    if isinstance(function, str):
        if numpy is not None and not callable(numpy):
            raise AlgorithmError(f"numpy= takes a function such as `lambda x: x * x`, not {type(numpy).__name__}.")
        return CudaFunction(read_user_function(function, name, numpy))
    if name or numpy:
        raise AlgorithmError("name= and numpy= are for a device function that is given as CUDA text.")
    return DeviceFunction(ScriptSource(function, "@kv.device_function", sys._getframe(1).f_locals))

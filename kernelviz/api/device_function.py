"""`device_function`: a function that kernels call, written in Python or in CUDA."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from kernelviz.cuda.read.user_function import read_user_function
from kernelviz.errors import AlgorithmError
from kernelviz.lang.script.device_functions import DeviceFunction
from kernelviz.lang.script.source import Source
from kernelviz.lang.user_calls import CudaFunction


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
    return DeviceFunction(Source(function, "@kv.device_function", sys._getframe(1).f_locals))

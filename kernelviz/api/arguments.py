"""Match a call's arguments to a kernel's parameters, and check them."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from kernelviz.api.program import Parameter, Program
from kernelviz.errors import ArgumentError, counted, suggest
from kernelviz.gpu.device import current_gpu
from kernelviz.sim.lanes import Array
from kernelviz.sim.seeded import seeded_input
from kernelviz.sim.sources import GivenArray, Source

_DLPACK_HOST_MEMORY = (1, 3)  # plain and pinned


@dataclass(frozen=True, eq=False)
class ArrayArgument:
    """An array for one parameter. `host` or `device` is the caller's own, to be written in place."""

    parameter: Parameter
    contents: Source
    host: Array | None = None
    device: Any = None

    @property
    def source(self) -> Source:
        return self.contents if self.device is None else GivenArray.of(self.device.get())

    def store(self, positions: Array, values: Array) -> None:
        """Write elements back to the caller's array, if there is one."""
        if self.host is not None:
            (self.host.reshape(-1) if self.host.flags.c_contiguous else self.host.flat)[positions] = values
        elif self.device is not None:
            array = np.array(self.device.get(), order="C")
            array.reshape(-1)[positions] = values
            self.device[...] = current_gpu().cupy.asarray(array)


Arguments: TypeAlias = dict[str, ArrayArgument | np.generic]


def scalars_of(arguments: Arguments) -> dict[str, Any]:
    return {name: value.item() for name, value in arguments.items() if not isinstance(value, ArrayArgument)}


def arrays_of(arguments: Arguments) -> dict[str, ArrayArgument]:
    return {name: value for name, value in arguments.items() if isinstance(value, ArrayArgument)}


def given_arguments(program: Program, positional: Sequence[Any], named: Mapping[str, Any]) -> Arguments:
    """The arguments that a call gives. The name `args` holds those whose names clash with an option."""
    parameters = {p.name: p for p in program.parameters if p.role != "intermediate"}
    if len(positional) > len(parameters):
        raise ArgumentError(
            f"The kernel takes {counted(len(parameters), 'argument')} ({', '.join(parameters)}), "
            f"but got {len(positional)}."
        )
    values = dict(zip(parameters, positional, strict=False))
    keywords = dict(named)
    clashing = keywords.pop("args") if isinstance(keywords.get("args"), Mapping) else {}
    for name, value in (*keywords.items(), *clashing.items()):
        if name not in parameters:
            raise ArgumentError(f"The kernel has no parameter {name!r}. {suggest(name, parameters, 'parameters')}")
        if name in values:
            raise ArgumentError(f"{name} is given twice. The order is: {', '.join(parameters)}.")
        values[name] = value

    arguments: Arguments = {}
    for name, value in values.items():
        if value is not None:
            parameter = parameters[name]
            arguments[name] = _scalar(parameter, value) if parameter.role == "scalar" else _array(parameter, value)
    _check_overlap(arguments)
    return arguments


def complete_arguments(program: Program, given: Arguments, *, digits: bool = False) -> Arguments:
    """`given`, with seeded inputs and zeroed outputs for what it leaves out."""
    arguments: Arguments = {}
    for parameter in program.parameters:
        name, dtype, shape = parameter.name, parameter.dtype, parameter.shape
        if name in given:
            arguments[name] = given[name]
        elif shape is None:
            missing = [p.name for p in program.parameters if p.shape is None and p.name not in given]
            raise ArgumentError(
                f"The kernel needs a value for {', '.join(missing)}: its source does not give them. "
                "Pass them to this call, or once with with_args()."
            )
        elif parameter.role == "input":
            arguments[name] = ArrayArgument(
                parameter, seeded_input(name, dtype, shape, program.algorithm, digits=digits)
            )
        else:
            arguments[name] = ArrayArgument(parameter, Source(dtype, shape))
    return arguments


def detached(arguments: Arguments) -> Arguments:
    """Copies, which are never written back."""
    return {
        name: ArrayArgument(value.parameter, GivenArray.of(value.source.whole().reshape(value.contents.shape).copy()))
        if isinstance(value, ArrayArgument)
        else value
        for name, value in arguments.items()
    }


def _scalar(parameter: Parameter, value: Any) -> np.generic:
    name, dtype = parameter.name, parameter.dtype
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, np.generic) and value.dtype == dtype:
        return value
    if not isinstance(value, numbers.Real | np.bool_):
        raise ArgumentError(f"{name} is a {dtype} scalar, but got {type(value).__name__}.")
    if dtype.kind in "iub":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        number: Any = value
        if not low <= number <= high or number != int(number):
            raise ArgumentError(f"{name} is a {dtype}, which holds whole numbers from {low} to {high}; got {value}.")
    with np.errstate(over="ignore"):
        return dtype.type(value)  # type: ignore[no-any-return]


def _array(parameter: Parameter, value: Any) -> ArrayArgument:
    name = parameter.name
    if not isinstance(value, np.ndarray) and not hasattr(value, "__dlpack__"):
        raise ArgumentError(
            f"{name} must be an array (NumPy, CuPy, PyTorch or any with DLPack), but got {type(value).__name__}. "
            f"Use np.asarray(..., dtype='{parameter.dtype}')."
        )
    is_on_host = isinstance(value, np.ndarray) or value.__dlpack_device__()[0] in _DLPACK_HOST_MEMORY
    try:
        array = (
            value if isinstance(value, np.ndarray) else (np if is_on_host else current_gpu().cupy).from_dlpack(value)
        )
    except (BufferError, RuntimeError, TypeError) as error:
        raise ArgumentError(f"{name} cannot be shared through DLPack: {error}") from error
    if array.dtype != parameter.dtype:
        raise ArgumentError(
            f"{name} must have dtype {parameter.dtype}, but has {array.dtype}. "
            f"Convert it with .astype('{parameter.dtype}')."
        )
    if parameter.shape is not None and tuple(array.shape) != parameter.shape:
        raise ArgumentError(f"{name} must have shape {parameter.shape}, but has {tuple(array.shape)}.")
    if not is_on_host:
        return ArrayArgument(parameter, Source(array.dtype, tuple(array.shape)), device=array)
    if parameter.role == "output" and not array.flags.writeable:
        raise ArgumentError(f"{name} is an output, but the array is read-only. Pass a copy.")
    return ArrayArgument(parameter, GivenArray.of(np.asarray(array)), host=array)


def _check_overlap(arguments: Arguments) -> None:
    for (first, a), (second, b) in itertools.combinations(arrays_of(arguments).items(), 2):
        if "output" in (a.parameter.role, b.parameter.role) and _overlap(a, b):
            raise ArgumentError(
                f"{first} and {second} share memory, and one of them is written, so the result would depend on "
                "the order of the threads. Pass a copy for one."
            )


def _overlap(a: ArrayArgument, b: ArrayArgument) -> bool:
    if a.host is not None and b.host is not None:
        return bool(np.shares_memory(a.host, b.host))
    return a.device is not None and b.device is not None and bool(current_gpu().cupy.shares_memory(a.device, b.device))

"""Match a call's arguments to a kernel's parameters, and check them."""

from __future__ import annotations

import inspect
import itertools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from kernelviz.errors import ArgumentError, counted, suggest
from kernelviz.gpu.device import current_gpu
from kernelviz.ir.bits import pack, packed_type, unpack
from kernelviz.ir.dtypes import OTHER_E4M3, DType
from kernelviz.ir.float_formats import FORMATS, round_as_cuda
from kernelviz.program.parameters import Parameter, infer_sizes, shape_matches, shape_of, sizes_of, sizes_suffix
from kernelviz.program.program import Program
from kernelviz.program.seeded_inputs import seeded_input
from kernelviz.run import dlpack
from kernelviz.run.seeded_values import indices_in_range
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.sources import ArraySource, GivenArray, SeededRandom


class NullPointer(np.uint64):
    """The argument for a pointer that was given None. A kernel gets the address 0, and Python code gets None."""

    def item(self, *_: Any) -> Any:
        return None

    def tolist(self) -> Any:
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return NullPointer, (0,)


@dataclass(frozen=True, eq=False)
class ArrayArgument:
    """The array for one parameter. `host` or `device` is the caller's own array, which is written in place."""

    parameter: Parameter
    contents: ArraySource
    host: Array | None = None
    device: Any = None

    @property
    def source(self) -> ArraySource:
        """The contents in host memory. An array on the GPU is downloaded each time."""
        return self.contents if self.device is None else GivenArray.of(self.device.get())

    @property
    def is_read_only(self) -> bool:
        return self.host is not None and not self.host.flags.writeable

    def store(self, positions: Array, values: Array) -> None:
        """Write elements back to the caller's array, if there is one."""
        if self.host is not None:
            if packed_type(self.contents.dtype):
                positions = (2 * positions[:, None] + [0, 1]).ravel()
                values = unpack(values, self.contents.dtype)
            (self.host.reshape(-1) if self.host.flags.c_contiguous else self.host.flat)[positions] = values
        elif self.device is not None:
            array = np.array(self.device.get(), order="C")
            array.reshape(-1)[positions] = values
            self.device[...] = current_gpu().cupy.asarray(array)


Arguments: TypeAlias = dict[str, ArrayArgument | np.generic]


def scalars_of(arguments: Arguments) -> dict[str, Any]:
    """Return the scalar arguments, as Python values."""
    return {name: value.item() for name, value in arguments.items() if not isinstance(value, ArrayArgument)}


def contents_of(arguments: Arguments) -> dict[str, ArraySource | np.generic]:
    """Return the arguments with each array replaced by its contents."""
    return {name: value.contents if isinstance(value, ArrayArgument) else value for name, value in arguments.items()}


def arrays_of(arguments: Arguments) -> dict[str, ArrayArgument]:
    return {name: value for name, value in arguments.items() if isinstance(value, ArrayArgument)}


def check_writable(arguments: Mapping[str, object], is_written: Callable[[str], bool]) -> None:
    """Raise ArgumentError if a kernel that ran on copies wrote to a read-only array. Call it before storing any."""
    for name, argument in arguments.items():
        if isinstance(argument, ArrayArgument) and argument.is_read_only and is_written(name):
            raise ArgumentError(
                f"The kernel writes to {name}, but that array is read-only, so no result was stored. Pass a copy."
            )


def given_arguments(program: Program, positional: Sequence[Any], named: Mapping[str, Any]) -> Arguments:
    """Return the checked arguments of one call, with the sizes that its arrays' shapes imply.

    `named["args"]` may be a dict of the arguments whose names clash with an option.
    """
    parameters = {p.name: p for p in program.parameters if p.role != "intermediate"}
    in_order = program.argument_order
    if len(positional) > len(in_order):
        raise ArgumentError(
            f"The kernel takes {counted(len(in_order), 'argument')} ({', '.join(in_order)}), but got {len(positional)}."
        )
    keywords = dict(named)
    clashing = keywords.pop("args") if isinstance(keywords.get("args"), Mapping) else {}
    pending = [*zip(in_order, positional, strict=False), *keywords.items(), *clashing.items()]
    arguments: Arguments = {}
    while pending:
        name, value = pending.pop(0)
        if name in arguments:
            raise ArgumentError(f"{name} is given twice. The order is: {', '.join(in_order)}.")
        parameter = parameters.get(name)
        if parameter is None:
            pending += _struct_fields(name, value, parameters)
        elif value is not None:
            arguments[name] = _scalar(parameter, value) if parameter.role == "scalar" else _array(parameter, value)
        elif parameter.role in ("input", "output") and parameter.shape is None:  # with a shape, None means omitted
            arguments[name] = NullPointer(0)
    _share_overlapping(arguments, is_allowed=program.allows_aliasing)
    shapes = [(argument.parameter, argument.contents.shape) for argument in arrays_of(arguments).values()]
    sizes = infer_sizes(shapes, scalars_of(arguments))
    return arguments | {name: _scalar(parameters[name], size) for name, size in sizes.items()}


def _struct_fields(name: str, value: Any, parameters: Mapping[str, Parameter]) -> list[tuple[str, Any]]:
    """Return the name and value of each field given for a struct that holds pointers, if `name` is such a struct."""
    fields = [other for other in parameters if other.startswith(f"{name}.")]
    if not fields:
        raise ArgumentError(f"The kernel has no parameter {name!r}. {suggest(name, parameters, 'parameters')}")
    if not isinstance(value, Mapping):
        raise ArgumentError(f"{name} is a struct that holds pointers. Give a dict of its fields: {', '.join(fields)}.")
    return [(f"{name}.{field}", member) for field, member in value.items()]


def missing_arguments(program: Program, given: Arguments) -> list[str]:
    """Return the names of the arguments that are not given and cannot be made up, since they have no known shape."""
    return [p.name for p in program.parameters if p.shape is None and p.name not in given]


def complete_arguments(program: Program, given: Arguments, *, digits: bool = False) -> Arguments:
    """Return `given` with seeded inputs and zeroed outputs for the arrays that it leaves out."""
    if missing := missing_arguments(program, given):
        raise ArgumentError(
            f"The kernel needs a value for {', '.join(missing)}: its source does not give them. "
            "Pass them to this call, or once with with_args()."
        )
    arguments: Arguments = {}
    scalars = scalars_of(given)
    for parameter in program.parameters:
        name = parameter.name
        shape = shape_of(parameter, scalars)
        argument = given.get(name)
        if argument is None:
            argument = ArrayArgument(parameter, _default_contents(program, parameter, shape, digits))
        elif (
            isinstance(argument, ArrayArgument) and sizes_of([argument.parameter]) and argument.contents.shape != shape
        ):
            raise ArgumentError(
                f"{name} must have shape {shape}{sizes_suffix(argument.parameter, scalars)}, "
                f"but has {argument.contents.shape}."
            )
        arguments[name] = argument
    indices = indices_in_range(program, contents_of(arguments))
    return arguments | {name: replace(arrays_of(arguments)[name], contents=source) for name, source in indices.items()}


def _default_contents(program: Program, parameter: Parameter, shape: tuple[int, ...], digits: bool) -> ArraySource:
    if digits and parameter.role == "input" and (program.algorithm or _may_be_digits(parameter)):
        return seeded_input(parameter.name, parameter.dtype, shape, program.algorithm, digits=True)
    default = parameter.default or ArraySource(parameter.dtype, shape)
    return default if default.shape == shape else replace(default, shape=shape)


def _may_be_digits(parameter: Parameter) -> bool:
    """Return whether an input may hold 1 to 9. Integers that are seeded in a narrower range may be indices."""
    seeded = parameter.default
    return isinstance(seeded, SeededRandom) and (parameter.dtype.kind == "f" or (seeded.low <= 1 and seeded.high >= 10))


def with_copied_arrays(arguments: Arguments) -> Arguments:
    """Return the arguments with a copy of each array, which no run writes back to the caller's."""
    arrays = arrays_of(arguments)
    copies = {a.contents: GivenArray.of(a.source.whole().reshape(a.contents.shape).copy()) for a in arrays.values()}
    return {**arguments, **{name: ArrayArgument(a.parameter, copies[a.contents]) for name, a in arrays.items()}}


def arguments_wanted(
    reference: Callable[..., Any], arguments: Arguments, written: Sequence[str], role: str = "reference"
) -> tuple[list[str], list[str]]:
    """Return the names of the arguments that a user's function takes by position, and of those it takes by keyword.

    They go by name where the function uses the kernel's names. Otherwise it gets those that are only read, in order.
    """
    unwritten = [name for name in arguments if name not in written]
    if isinstance(reference, np.ufunc):
        return _in_order(reference.nin, arguments, unwritten, role), []
    try:
        parameters = list(inspect.signature(reference).parameters.values())
    except ValueError:  # a function written in C
        return [name for name in unwritten if isinstance(arguments[name], ArrayArgument)], []
    kinds = {p.kind for p in parameters}
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        return unwritten, []
    required = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.KEYWORD_ONLY)]
    is_by_name = all(name in arguments for name in required)
    positional = required if is_by_name else _in_order(len(required), arguments, unwritten, role)
    # The options of NumPy's own functions, such as `out` and `n`, are not the kernel's.
    keywords = [p.name for p in parameters if p.name in arguments] if inspect.isfunction(reference) else []
    if is_by_name and inspect.Parameter.VAR_KEYWORD in kinds:
        keywords += unwritten
    return positional, [name for name in dict.fromkeys(keywords) if name not in required]


def _in_order(count: int, arguments: Arguments, unwritten: list[str], role: str) -> list[str]:
    """Return the names of `count` arguments for a function that does not use the kernel's names."""
    if count > len(arguments):
        raise ArgumentError(f"The {role} takes {count} arguments, but the kernel has only: {', '.join(arguments)}.")
    only_arrays = [name for name in unwritten if isinstance(arguments[name], ArrayArgument)]
    return next((names for names in (only_arrays, unwritten) if len(names) == count), list(arguments)[:count])


def _scalar(parameter: Parameter, value: Any) -> np.generic:
    """Return `value` in the parameter's type. Raises ArgumentError if that type cannot hold it."""
    name = parameter.name
    dtype = parameter.dtype
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, np.generic) and value.dtype == dtype:
        return value
    if dtype.names is not None or dtype.shape:
        return _struct(parameter, value)
    if not isinstance(value, numbers.Real | np.generic) or isinstance(value, np.character | np.complexfloating):
        raise ArgumentError(f"{name} is a {dtype} scalar, but got {type(value).__name__}.")
    number: Any = value
    if dtype.kind in "iub":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not low <= number <= high or number != int(number):
            raise ArgumentError(f"{name} is a {dtype}, which holds whole numbers from {low} to {high}; got {value}.")
    if dtype in FORMATS:
        return round_as_cuda(np.float64(number), dtype)  # type: ignore[no-any-return]
    with np.errstate(over="ignore"):
        return dtype.type(number if dtype.kind in "iub" else float(number))  # type: ignore[no-any-return]


def _struct(parameter: Parameter, value: Any) -> np.generic:
    fields = parameter.dtype.names or ()
    try:
        members = [value[field] for field in fields] if isinstance(value, Mapping) else list(value)
        return np.array(tuple(members), parameter.dtype)[()]  # type: ignore[return-value]
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(
            f"{parameter.name} is a struct. Give a tuple or a dict of its fields ({', '.join(fields)}), not {value!r}."
        ) from error


def _has_dtype(array: Any, parameter: Parameter) -> bool:
    wanted = parameter.dtype
    if wanted.names is not None and array.dtype.names is not None:  # the layout matters, not the fields' names
        layouts = [[field[:2] for field in (dtype.fields or {}).values()] for dtype in (wanted, array.dtype)]
        return bool(wanted.itemsize == array.dtype.itemsize and layouts[0] == layouts[1])
    if array.dtype.kind == "c" and parameter.takes_complex:
        return bool(array.dtype.isnative and array.dtype.itemsize == 2 * wanted.itemsize)
    return bool(array.dtype == wanted or (parameter.takes_any_dtype and array.dtype.kind != "O"))


def _how_to_convert(dtype: np.dtype[Any], parameter: Parameter) -> str:
    """Return advice on converting an array of `dtype` to the parameter's type."""
    wanted = parameter.dtype
    if wanted.names:
        return "Make it with that dtype."
    if dtype.kind == "c" and wanted in (np.float32, np.float64):  # astype alone would drop the imaginary parts
        paired = np.dtype(f"c{2 * wanted.itemsize}")
        conversion = "" if dtype == paired else f".astype('{paired}')"
        view = "" if parameter.takes_complex else f".view('{wanted}')"
        return f"To give it the real and imaginary parts interleaved, use {conversion}{view}."
    if dtype.kind == "c":
        return "Choose its .real or .imag part, and convert that."
    advice = f"Convert it with .astype('{wanted}')."
    return f"{advice} {OTHER_E4M3}" if dtype.name == "float8_e4m3" else advice


def _array(parameter: Parameter, value: Any) -> ArrayArgument:
    """Return the argument for an array, without copying it. Raises ArgumentError if its type or shape is wrong."""
    name = parameter.name
    if not isinstance(value, np.ndarray) and not hasattr(value, "__dlpack__"):
        raise ArgumentError(
            f"{name} must be an array (NumPy, CuPy, PyTorch or any with DLPack), but got {type(value).__name__}. "
            f"Use np.asarray(..., dtype='{packed_type(parameter.dtype) or parameter.dtype}')."
        )
    is_on_host = isinstance(value, np.ndarray) or value.__dlpack_device__()[0] in dlpack.HOST_MEMORY
    try:
        share = dlpack.host_array if is_on_host else current_gpu().cupy.from_dlpack
        array = value if isinstance(value, np.ndarray) else share(value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise ArgumentError(f"{name} cannot be shared through DLPack: {error}") from error
    host = array
    if packed := packed_type(parameter.dtype):
        array = _packed_bytes(array, parameter, packed, is_on_host)
    if not _has_dtype(array, parameter):
        advice = _how_to_convert(array.dtype, parameter)
        raise ArgumentError(f"{name} must have dtype {parameter.dtype}, but has {array.dtype}. {advice}")
    if sizes_of([parameter]) and not array.size:
        raise ArgumentError(f"{name} is empty, with shape {tuple(array.shape)}. Every size must be at least 1.")
    is_flat_variable = parameter.role == "variable" and array.size == math.prod(parameter.shape or ())
    if parameter.shape is not None and not shape_matches(tuple(array.shape), parameter.shape) and not is_flat_variable:
        raise ArgumentError(f"{name} must have shape {parameter.shape}, but has {tuple(array.shape)}.")
    if not is_on_host:
        return ArrayArgument(parameter, ArraySource(array.dtype, tuple(array.shape)), device=array)
    # A declared output is sure to be written. For any other pointer without const, only a run can tell.
    if parameter.role == "output" and parameter.shape is not None and not host.flags.writeable:
        raise ArgumentError(f"{name} is an output, but the array is read-only. Pass a copy.")
    is_written_back = parameter.role != "variable"  # as with cudaMemcpyToSymbol, a variable gets a copy
    return ArrayArgument(parameter, GivenArray.of(np.asarray(array)), host if is_written_back else None)


def _packed_bytes(array: Any, parameter: Parameter, packed: DType, is_on_host: bool) -> Any:
    """Return the bytes of a 4-bit tensor, which may be given as its values or already packed."""
    *outer, last = parameter.shape or (0,)
    as_values = (*outer, 2 * last if isinstance(last, int) else f"2 * ({last})")
    if array.dtype == np.uint8 and shape_matches(array.shape, (*outer, last)):
        return array.view(np.dtype(np.uint8))
    if (
        is_on_host
        and array.dtype.name == packed.name
        and shape_matches(array.shape, as_values)
        and array.shape[-1] % 2 == 0
    ):
        return pack(array, packed)
    raise ArgumentError(
        f"{parameter.name} holds {packed}, but got {array.dtype} with shape {tuple(array.shape)}. Give its values, "
        f"with shape {as_values} and .astype(ml_dtypes.{packed}); or uint8 with shape {parameter.shape}, two to a byte "
        "and the first in the low bits."
    )


def _share_overlapping(arguments: Arguments, is_allowed: bool) -> None:
    """Give an array that is passed twice one `contents`. Raises ArgumentError for any other overlap of an output."""
    for first, second in itertools.combinations(arrays_of(arguments), 2):
        arrays = arrays_of(arguments)  # an earlier pair may have replaced one
        a, b = arrays[first], arrays[second]
        may_be_written = any(one.parameter.role == "output" and not one.is_read_only for one in (a, b))
        if not may_be_written or not _overlap(a, b):
            continue
        if not is_allowed or _memory_layout(a) != _memory_layout(b):
            raise ArgumentError(
                f"{first} and {second} share memory, and one of them is written, so the result would depend on "
                "the order of the threads. Pass a copy for one."
            )
        arguments[second] = replace(a, parameter=b.parameter)


def _memory_layout(argument: ArrayArgument) -> object:
    if argument.host is not None:
        return argument.host.__array_interface__, argument.host.dtype
    return argument.device.data.ptr, argument.device.shape, argument.device.strides


def _overlap(a: ArrayArgument, b: ArrayArgument) -> bool:
    if a.host is not None and b.host is not None:
        return bool(np.shares_memory(a.host, b.host))
    if a.device is None or b.device is None:
        return False
    cupy = current_gpu().cupy  # its exact test sorts an address for every element, so the cheap one goes first
    return bool(cupy.may_share_memory(a.device, b.device) and cupy.shares_memory(a.device, b.device))

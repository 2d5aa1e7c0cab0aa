"""Call the user's NumPy reference, and match its results to the kernel's arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernelviz.check.widened_runs import with_complex_as_struct
from kernelviz.errors import ArgumentError, counted
from kernelviz.ir.bits import pack, packed_type, unpack
from kernelviz.ir.dtypes import DTYPES
from kernelviz.run.arguments import Arguments, ArrayArgument, arguments_wanted, arrays_of
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.sources import ArraySource

FLOATS = frozenset(dtype.numpy for dtype in DTYPES.values() if dtype.is_float)


class WideResults(NamedTuple):
    """What a reference gives for wider copies of the arguments."""

    arrays: Mapping[str, Array]
    # Whether it combined a copy with narrower floats of its own, such as a closure's. Those may have been rounded.
    mixes_types: bool = False


class UserReference:
    """A user's `reference=`, for a run that started from `arguments` and wrote the arrays named in `written`.

    `as_given` has its results for the arguments as they are, by the name of the array.
    """

    def __init__(self, function: Callable[..., Any], arguments: Arguments, written: Sequence[str]) -> None:
        self._function = function
        self._arguments = arguments
        self._written = written
        self.as_given = _expected_outputs(function, arguments, written)

    @cached_property
    def in_float64(self) -> WideResults:
        return self.on_copies(np.float64) or WideResults(self.as_given)

    @cached_property
    def in_long_double(self) -> WideResults:
        """The results in long double. This is slow, since BLAS lacks that type, which may be only float64."""
        return self.on_copies(np.longdouble) or self.in_float64

    def on_copies(self, float_type: type, disturbance: float = 0, seed: int = 0) -> WideResults | None:
        """Return the results for copies in `float_type`, each float times a random 1 ± `disturbance`.

        Return None if that changes no argument, or if the reference works only on the kernel's own types.
        """
        arguments = dict(self._arguments)
        operand_types = set[np.dtype[Any]]()
        for number, (name, array) in enumerate(arrays_of(arguments).items()):
            dtype = widened_type(array.contents.dtype, float_type)
            if dtype != array.contents.dtype or disturbance:
                source = _WideCopy(dtype, array.contents.shape, array, disturbance, (seed, number), operand_types)
                arguments[name] = ArrayArgument(array.parameter, source)
        if all(arguments[name] is given for name, given in self._arguments.items()):
            return None
        try:
            results = _expected_outputs(self._function, arguments, self._written)
        except Exception:  # it has already run on the true arguments, so this is no fault of its own
            return None
        mixes_types = any(dtype in FLOATS and dtype.itemsize < 8 for dtype in operand_types)
        return WideResults(results, mixes_types) if results.keys() == self.as_given.keys() else None


@dataclass(frozen=True, eq=False)
class _WideCopy(ArraySource):
    """An array argument in a wider type, which is made only if the reference asks for it."""

    argument: ArrayArgument
    disturbance: float
    seed: tuple[int, int]
    operand_types: set[np.dtype[Any]]

    def whole(self) -> Array:
        values = self.argument.source.whole().astype(self.dtype)
        if self.disturbance and self.dtype.kind in "fc":
            values *= 1 + self.disturbance * np.random.default_rng(self.seed).uniform(-1, 1, len(values))
        if self.dtype.kind != "f" or self.argument.contents.dtype.itemsize == 8:
            return values
        watched = values.view(_StaysWide)
        watched.operand_types = self.operand_types
        return watched


class _StaysWide(np.ndarray[Any, Any]):
    """A wide copy of narrower floats, on which `.astype("float32")` does nothing, since it was meant to widen.

    This array, and those computed from it, add the types of the other operands to `operand_types`.
    """

    operand_types: set[np.dtype[Any]]

    def __array_finalize__(self, origin: Any) -> None:
        self.operand_types = getattr(origin, "operand_types", set())

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        self._note_types(context[1] if context else ())
        return super().__array_wrap__(array, context)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        self._note_types(args)
        result = super().__array_function__(function, types, args, options)
        return super().__array_wrap__(result) if type(result) is np.ndarray else result  # as from np.where

    def _note_types(self, operands: Iterable[Any]) -> None:
        self.operand_types.update(operand.dtype for operand in operands if isinstance(operand, np.ndarray | np.generic))

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        is_skipped = self.dtype.kind == "f" and self.itemsize >= 8 and np.dtype(dtype) == np.float32
        return super().astype(self.dtype if is_skipped else dtype, *args, **options)


def widened_type(dtype: np.dtype[Any], float_type: type = np.float64) -> np.dtype[Any]:
    """Return `dtype` with `float_type` for each float in it."""
    if dtype.names:
        fields = [(name, widened_type(dtype[name].base, float_type), dtype[name].shape) for name in dtype.names]
        return np.dtype(fields) if any(wide != dtype[name].base for name, wide, _ in fields) else dtype
    if dtype.kind == "c":
        return np.result_type(float_type, dtype)
    return np.dtype(float_type) if dtype in FLOATS else dtype


def _expected_outputs(reference: Callable[..., Any], arguments: Arguments, written: Sequence[str]) -> dict[str, Array]:
    """Call `reference` on copies of the arguments, and match its results to the arrays that were `written`."""
    positional, keywords = arguments_wanted(reference, arguments, written)
    names = [*positional, *keywords]
    result = reference(*(_copy_of(arguments[n]) for n in positional), **{n: _copy_of(arguments[n]) for n in keywords})
    arrays = arrays_of(arguments)
    if result is None:
        raise ArgumentError("The reference returned None. It must return the expected output.")
    if result is ...:
        raise ArgumentError("The reference still has its dots. Put NumPy for the expected output in their place.")
    if not isinstance(result, Mapping):
        is_ragged = isinstance(result, list) and len({np.shape(part) for part in result}) > 1  # so it is not one array
        results = result if isinstance(result, tuple) or is_ragged else (result,)
        result = dict(zip(_targets(len(results), arrays, written, names), results, strict=True))
    if not result:
        raise ArgumentError("The reference returned an empty dict. It must return the expected output.")
    if unknown := [name for name in result if name not in arrays]:
        raise ArgumentError(f"The reference returned {unknown[0]!r}, but the kernel's arrays are: {', '.join(arrays)}.")
    return {name: _flat(name, np.asarray(value), arrays[name].contents) for name, value in result.items()}


def _targets(
    count: int, arrays: Mapping[str, ArrayArgument], written: Sequence[str], reference_parameters: Sequence[str]
) -> Sequence[str]:
    """Return the names of the arrays that `count` unnamed results are for."""
    outputs = [name for name, argument in arrays.items() if argument.parameter.role == "output"]
    new = [name for name in written if name not in reference_parameters]
    other_outputs = [name for name in outputs if name not in reference_parameters]
    if len(new) == count:
        return new
    # A kernel that overwrites an input, beside untouched zeros of that shape, has likely stored to the wrong array.
    if not new and len(other_outputs) == len(written) == count:
        pairs = ((arrays[a].contents, arrays[b].source) for a, b in zip(written, other_outputs, strict=True))
        if all((a.shape, a.dtype) == (b.shape, b.dtype) and not b.whole().tobytes().strip(b"\0") for a, b in pairs):
            return other_outputs
    # The last two are for a kernel that should have written more arrays than it did.
    for names in (written, other_outputs, outputs):
        if len(names) == count:
            return names
    raise ArgumentError(
        f"The reference returned {counted(count, 'array')}, but the kernel writes "
        f"{', '.join(written) or 'nothing'}. Return a dict from parameter names to expected values."
    )


def _flat(name: str, value: Array, array: ArraySource) -> Array:
    """Return a result as the flat elements of the kernel's array `name`. Raise ArgumentError if it does not fit."""
    fields = array.dtype.names
    if fields and value.dtype.names != fields:
        raise ArgumentError(f"{name} holds structs, so the reference must give the fields {', '.join(fields)}.")
    if value.dtype.kind in "OSU" or (value.dtype.kind == "c" and array.dtype.kind != "c"):
        raise ArgumentError(f"The reference gives {value.dtype.name} values for {name}, which holds {array.dtype}.")
    packed = packed_type(array.dtype) if value.size != array.size else None  # 4-bit values, not yet packed
    shape = (*array.shape[:-1], 2 * array.shape[-1]) if packed else array.shape
    if not _shapes_agree(value.shape, shape):
        advice = " Transpose or reshape its result, so that each element is where the kernel should put it."
        if value.size != math.prod(shape):
            is_dot_product = not value.shape and len(shape) == 1
            advice = " Of flat arrays, A @ B is one number: use A.reshape(n, n)." if is_dot_product else ""
        raise ArgumentError(f"The reference gives shape {value.shape} for {name}, which has shape {shape}.{advice}")
    if packed:
        return np.asarray(pack(value.reshape(-1), packed))
    if array.dtype.kind == "c":
        value = value.astype(np.result_type(value, np.complex64))
    return with_complex_as_struct(value.reshape(-1))


def _shapes_agree(given: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Return whether two shapes agree, apart from axes of length 1. A flat array needs only the same size."""
    if len(wanted) <= 1:
        return math.prod(given) == math.prod(wanted)
    return [extent for extent in given if extent != 1] == [extent for extent in wanted if extent != 1]


def _copy_of(argument: Any) -> Any:
    if isinstance(argument, ArrayArgument):
        return unpack(argument.source.whole().reshape(argument.contents.shape).copy(), argument.contents.dtype)
    return argument if isinstance(argument, np.void) else argument.item()

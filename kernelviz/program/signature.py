"""The parameters of CUDA that we did not write: types from its debug information, shapes from its comments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernelviz.cuda.read import c_arithmetic
from kernelviz.cuda.read.extents import Signature
from kernelviz.errors import KernelvizError, SourceError, whole_number
from kernelviz.ir.bits import packed_type
from kernelviz.ir.dtypes import DTYPES, PAIR_OF, as_dtype
from kernelviz.program.parameters import Layout, PairPointer, Parameter, Role, sizes_of
from kernelviz.program.seeded_inputs import seeded_input
from kernelviz.sim.machine.sources import SeededRandom
from kernelviz.sim.ptx.read.debug_info import CType, component_type

_RANDOM_FIELDS: dict[str, Any] = {"low": float, "high": float, "whole_numbers": bool, "skip_zero": bool}


def members_of(name: str, c_type: CType, offset: int = 0) -> Iterator[tuple[int, Parameter]]:
    """What a caller gives for one C parameter, by byte offset."""
    target = c_type.target
    if c_type.holds_pointers and (c_type.shape or (target and target.holds_pointers)):
        raise SourceError(
            f"Parameter {name} leads to pointers in an array, which no NumPy array can hold. Pass offsets instead."
        )
    if target:
        kind = PairPointer if _is_pair_of_floats(target) else Parameter
        role: Role = "input" if target.is_const else "output"
        yield offset, kind(name, component_type(target.dtype), role, takes_any_dtype=target.is_void)
    elif c_type.holds_pointers:
        for field in c_type.fields:
            yield from members_of(f"{name}.{field.name}", field.type, offset + field.offset)
    else:
        yield (
            offset,
            Parameter(name, np.dtype((c_type.dtype, c_type.shape)) if c_type.shape else c_type.dtype, "scalar"),
        )


def _is_pair_of_floats(c_type: CType) -> bool:
    component = component_type(c_type.dtype)
    return component in (np.float32, np.float64) and c_type.nbytes == 2 * component.itemsize


def layout_of(name: str, c_type: CType) -> Layout:
    return Layout(c_type.nbytes, {offset: parameter.name for offset, parameter in members_of(name, c_type)})


def combine(compiled: Sequence[Parameter], declared: Sequence[Parameter]) -> list[Parameter]:
    """One parameter for each name, however many kernels take it. Those that comments declare come first."""
    by_name: dict[str, Parameter] = {}
    for parameter in compiled:
        first = by_name.setdefault(parameter.name, parameter)
        if first.dtype != parameter.dtype or (first.role == "scalar") != (parameter.role == "scalar"):
            raise SourceError(
                f"Two kernels have a parameter {parameter.name}, with different types. Kernels in one file share "
                "arguments by name: rename one, or choose one kernel with name=."
            )
        if parameter.role == "output":
            by_name[parameter.name] = parameter
    result = []
    for parameter in declared:
        found = by_name.pop(parameter.name, parameter)
        if found.role == "scalar" or (found.dtype != parameter.dtype and not found.takes_any_dtype):
            raise SourceError(
                f"A comment declares {parameter.name} as an array of {parameter.dtype}, but the kernel takes "
                f"{'a scalar' if found.role == 'scalar' else 'an array'} of {found.dtype}. "
                "Correct or delete the comment."
            )
        result.append(parameter)
    if unknown := [size for size in sizes_of(result) if size not in by_name or by_name[size].role != "scalar"]:
        raise SourceError(f"A comment gives a shape in terms of {unknown[0]}, which is not a scalar parameter.")
    return [*result, *by_name.values()]


def declared_by_antares(whole: Signature | None, by_kernel: Sequence[Signature]) -> list[Parameter]:
    """Without a GLOBALS line, what no kernel writes is an input and the rest are outputs."""
    read, written = ([t for signature in by_kernel for t in getattr(signature, side)] for side in ("inputs", "outputs"))
    results = {tensor.name for tensor in written}
    inputs, outputs = (whole.inputs, whole.outputs) if whole else ([t for t in read if t.name not in results], written)
    used = {tensor.name for tensor in (*read, *written)}
    groups: dict[Role, Any] = {"input": inputs, "output": outputs, "intermediate": (*written, *read)}
    parameters: dict[str, Parameter] = {}
    for role, tensors in groups.items():
        for tensor in tensors:
            try:
                if (dtype := as_dtype(tensor.dtype)) in PAIR_OF:
                    raise SourceError(f"{dtype} is packed two to a byte. Declare those bytes, as uint8.")
                parameter = Parameter(tensor.name, dtype.numpy, role, tensor.shape)
            except KernelvizError as error:
                raise SourceError(f"The comment that declares {tensor.name}: {error}") from None
            first = parameters.setdefault(tensor.name, parameter)
            if first.dtype != parameter.dtype or _squeezed(first.shape) != _squeezed(parameter.shape):
                raise SourceError(
                    f"The comments declare {tensor.name} as both {first.dtype}{list(first.shape or ())} "
                    f"and {parameter.dtype}{list(tensor.shape)}."
                )
    return [_seeded(p) for p in parameters.values() if p.name in used or not by_kernel or p.role == "input"]


def _squeezed(shape: tuple[int, ...] | None) -> list[int]:
    """An axis of length 1 changes no element's address, and generators add and drop them freely."""
    return [extent for extent in shape or () if extent != 1]


def _seeded(parameter: Parameter) -> Parameter:
    if parameter.role != "input" or parameter.shape is None:
        return parameter
    return replace(parameter, default=seeded_input(parameter.name, parameter.dtype, parameter.shape, None))


def to_record(parameters: Sequence[Parameter]) -> list[dict[str, Any]]:
    """The parameters whose shapes are known. That of a 4-bit tensor counts its bytes."""
    return [
        {"name": p.name, "dtype": (packed_type(p.dtype) or p.dtype).name, "role": p.role, "shape": p.shape}
        | ({"random": _random_record(p.default)} if isinstance(p.default, SeededRandom) else {})
        for p in parameters
        if p.shape is not None and p.role != "variable"
    ]


def from_record(entries: Sequence[Mapping[str, Any]]) -> list[Parameter]:
    parameters = []
    for entry in entries:
        name = str(entry["name"])
        element = DTYPES[entry["dtype"]]
        dtype = PAIR_OF.get(element, element).numpy
        shape = tuple(_saved_extent(extent, name) for extent in entry["shape"])
        role: Any = {"input": "input", "output": "output", "intermediate": "intermediate"}[entry["role"]]
        default = _random(dtype, shape, name, entry["random"]) if "random" in entry else None
        parameters.append(Parameter(name, dtype, role, shape, default))
    return parameters


def _saved_extent(extent: object, name: str) -> Any:
    """A number, or C arithmetic on the kernel's sizes."""
    if isinstance(extent, str) and c_arithmetic.names_in(extent):
        return extent
    return whole_number(extent, f"An extent of {name}", SourceError)


def _random_record(source: SeededRandom) -> dict[str, Any]:
    return {field: kind(getattr(source, field)) for field, kind in _RANDOM_FIELDS.items()}


def _random(dtype: np.dtype[Any], shape: tuple[int, ...], name: str, record: Mapping[str, Any]) -> SeededRandom:
    return SeededRandom(dtype, shape, name, *(kind(record[field]) for field, kind in _RANDOM_FIELDS.items()))


def for_one_launch(parameters: Sequence[Parameter], names: Sequence[str]) -> list[Parameter]:
    """The parameters of one of a saved kernel's functions, which reads all its arrays but the last."""
    used = [parameter for parameter in parameters if parameter.name in names]
    written = max(used, key=lambda parameter: names.index(parameter.name), default=None)
    roles: list[Role] = ["output" if parameter is written else "input" for parameter in used]
    return [p if p.role == role else _seeded(replace(p, role=role)) for p, role in zip(used, roles, strict=True)]

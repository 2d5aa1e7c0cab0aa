"""The parameters of a user's CUDA source: their types from its debug information, their shapes from its comments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernelviz.cuda.read.extents import Signature
from kernelviz.errors import KernelvizError, SourceError
from kernelviz.ir.dtypes import PAIR_OF, as_dtype
from kernelviz.program.parameters import Parameter, ParameterLayout, Role, sizes_of
from kernelviz.program.seeded_inputs import seeded_input
from kernelviz.sim.ptx.read.debug_info import CType, component_type


def members_of(name: str, c_type: CType, offset: int = 0) -> Iterator[tuple[int, Parameter]]:
    """Yield the byte offset and the parameter of each argument that a caller gives for one C parameter."""
    target = c_type.target
    if c_type.holds_pointers and (c_type.shape or (target and target.holds_pointers)):
        raise SourceError(
            f"Parameter {name} leads to pointers in an array, which no NumPy array can hold. Pass offsets instead."
        )
    if target:
        dtype = component_type(target.dtype)
        role: Role = "input" if target.is_const else "output"
        is_pair = dtype in (np.float32, np.float64) and target.nbytes == 2 * dtype.itemsize
        yield offset, Parameter(name, dtype, role, takes_any_dtype=target.is_void, takes_complex=is_pair)
    elif c_type.holds_pointers:
        for field in c_type.fields:
            yield from members_of(f"{name}.{field.name}", field.type, offset + field.offset)
    else:
        dtype = np.dtype((c_type.dtype, c_type.shape)) if c_type.shape else c_type.dtype
        yield offset, Parameter(name, dtype, "scalar")


def layout_of(name: str, c_type: CType) -> ParameterLayout:
    return ParameterLayout(c_type.nbytes, {offset: parameter.name for offset, parameter in members_of(name, c_type)})


def merge_parameters(compiled: Sequence[Parameter], declared: Sequence[Parameter]) -> list[Parameter]:
    """Return one parameter for each name, however many kernels take it. Those declared in comments come first."""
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
    """Return the arrays that comments in the format of the Antares compiler declare.

    `whole` is the file's GLOBALS comment. Without one, the arrays that some kernel writes are the outputs, and the
    others are the inputs.
    """
    read = [tensor for signature in by_kernel for tensor in signature.inputs]
    written = [tensor for signature in by_kernel for tensor in signature.outputs]
    written_names = {tensor.name for tensor in written}
    inputs = whole.inputs if whole else [tensor for tensor in read if tensor.name not in written_names]
    outputs = whole.outputs if whole else written
    used = {tensor.name for tensor in (*read, *written)}
    groups: dict[Role, Any] = {"input": inputs, "output": outputs, "intermediate": (*written, *read)}
    parameters: dict[str, Parameter] = {}
    for role, tensors in groups.items():
        for tensor in tensors:
            try:
                dtype = as_dtype(tensor.dtype)
                if dtype in PAIR_OF:
                    raise SourceError(f"{dtype} is packed two to a byte. Declare those bytes, as uint8.")
                parameter = Parameter(tensor.name, dtype.numpy, role, tensor.shape)
            except KernelvizError as error:
                raise SourceError(f"The comment that declares {tensor.name}: {error}") from None
            first = parameters.setdefault(tensor.name, parameter)
            if first.dtype != parameter.dtype or _squeezed(first.shape) != _squeezed(parameter.shape):
                raise SourceError(
                    f"The comments declare {tensor.name} as both {first.dtype}{list(first.shape or ())} "
                    f"and {parameter.dtype}{list(tensor.shape)}. Correct one of them."
                )
    return [_seeded(p) for p in parameters.values() if p.name in used or not by_kernel or p.role == "input"]


def _squeezed(shape: tuple[int, ...] | None) -> list[int]:
    """Return `shape` without its axes of length 1, which change no address and which generators add freely."""
    return [extent for extent in shape or () if extent != 1]


def _seeded(parameter: Parameter) -> Parameter:
    """Return `parameter` with seeded random contents, if it is an input whose shape is known."""
    if parameter.role != "input" or parameter.shape is None:
        return parameter
    return replace(parameter, default=seeded_input(parameter.name, parameter.dtype, parameter.shape, None))


def for_one_launch(parameters: Sequence[Parameter], names: Sequence[str]) -> list[Parameter]:
    """Return the parameters of a saved kernel's launch that takes `names`. It writes only its last array."""
    used = [parameter for parameter in parameters if parameter.name in names]
    written = max(used, key=lambda parameter: names.index(parameter.name), default=None)
    roles: list[Role] = ["output" if parameter is written else "input" for parameter in used]
    return [p if p.role == role else _seeded(replace(p, role=role)) for p, role in zip(used, roles, strict=True)]

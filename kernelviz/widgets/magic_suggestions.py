"""Guess corrections for a `%%kernelviz` line that is wrong or incomplete."""

from __future__ import annotations

import difflib
import math
import numbers
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernelviz.api.kernel import Kernel
from kernelviz.cuda.read.scanner import find_kernels, split_list, without_comments
from kernelviz.program.parameters import Parameter

_CHEVRONS = re.compile(r"(?:(\w+)\s*)?<<<(.*?)>>>(?:\s*\((.*)\)\s*(?:;|$))?")
_DIM3 = re.compile(r"\bdim3\s*(?=\()")
_LITERAL_SHAPE = re.compile(r"\d+|\([\d, ]+\)")
_FALLBACK_LENGTH = 1024


def without_c_syntax(line: str, source: str) -> str:
    """Return the line with `grid=4 block=(16, 16) x=a` for `<<<4, dim3(16, 16)>>>(a)`."""

    def as_options(found: re.Match[str]) -> str:
        kernels = sorted(find_kernels(source), key=lambda kernel: kernel.name != found[1])
        options = list(zip(("grid", "block", "shared_bytes"), split_list(found[2]), strict=False))
        if kernels and found[3]:
            options += zip(kernels[0].parameters, split_list(found[3]), strict=False)
        return " ".join([found[1] or "", *(f"{name}={text.strip()}" for name, text in options)]).strip()

    return _DIM3.sub("", _CHEVRONS.sub(as_options, line))


def suggested_launch(source: str, values: Mapping[str, Any]) -> dict[str, str]:
    """Return expressions for the name, the grid and the block, where the line lacks them or has fractions."""
    kernels = find_kernels(source)
    suggested = {}
    if "name" not in values and kernels and (len(kernels) > 1 or kernels[0].template_parameters is not None):
        instance = "" if kernels[0].template_parameters is None else "<...>"
        suggested["name"] = f'"{kernels[0].name}{instance}"'
    launch = _CHEVRONS.search(without_comments(source))
    in_host_code = [_DIM3.sub("", text).strip() for text in split_list(launch[2])] if launch else []
    defaults = {"grid": "(2, 2)", "block": "(16, 16)"} if "threadIdx.y" in source else {"grid": "2", "block": "32"}
    for part, written in zip(defaults, [*in_host_code, "", ""], strict=False):
        if part in values:
            suggested |= _rounded_up(part, values[part])
        elif kernels and "[thread_extent]" not in source:
            suggested[part] = written if _LITERAL_SHAPE.fullmatch(written) else defaults[part]
    return suggested


def _rounded_up(part: str, shape: Any) -> dict[str, str]:
    """Return `{part: expression}` with the extents of `shape` rounded up, or nothing if none is a float."""
    extents = shape if isinstance(shape, tuple | list) else [shape]
    are_numbers = all(isinstance(extent, numbers.Real) and math.isfinite(extent) for extent in extents)
    if not are_numbers or not any(isinstance(extent, float) for extent in extents):
        return {}
    whole = tuple(map(math.ceil, extents))
    return {part: str(whole if len(whole) > 1 else whole[0])}


def corrected_arguments(kernel: Kernel, expressions: Mapping[str, str], arguments: Mapping[str, Any]) -> dict[str, str]:
    """Return `expressions` with misspelt parameters renamed, and with arrays converted to their parameters' types."""
    parameters = {parameter.name: parameter for parameter in kernel.call.program.parameters}
    unused = {name.lower(): name for name in parameters if name not in arguments}
    corrected = {}
    for given, text in expressions.items():
        name = given
        is_unknown = given in arguments and given not in (*parameters, "args", "reference")
        if is_unknown and (close := difflib.get_close_matches(given.lower(), unused, n=1)):
            name = unused.pop(close[0])
        is_argument = given in arguments and name in parameters
        corrected[name] = _converted(text, arguments[given], parameters[name]) if is_argument else text
    if isinstance(arguments.get("reference"), np.ndarray | numbers.Number):
        corrected["reference"] = f"lambda: {expressions['reference']}"
    return corrected


def _converted(text: str, value: Any, parameter: Parameter) -> str:
    """Return the expression `text`, whose value is `value`, made into an array of the parameter's type."""
    if parameter.role == "scalar" or parameter.takes_any_dtype or not _has_numpy_type(parameter):
        return text
    if type(value) is int:
        return f'np.zeros({text}, "{parameter.dtype}")'
    if isinstance(value, list | tuple | range):
        return f'np.array({text}, "{parameter.dtype}")'
    if isinstance(value, np.ndarray) and value.dtype.kind in "iufb" and value.dtype != parameter.dtype:
        is_one_term = re.fullmatch(r"[\w.]+(\([^()]*\))?", text)
        term = text if is_one_term else f"({text})"
        return f'{term}.astype("{parameter.dtype}")'
    return text


def missing_arguments(kernel: Kernel, notebook: Mapping[str, Any]) -> dict[str, str]:
    """Return an expression for each argument that has no value: the notebook's variable of its name, or an example."""
    launch = kernel.launches[0]
    parameters = kernel.call.program.parameters
    threads = launch.blocks * launch.threads if launch.is_known else _FALLBACK_LENGTH
    size = int(launch.grid[0]) * int(launch.block[0]) if launch.is_known else _FALLBACK_LENGTH
    if launch.block[1] == 1:  # an example size must not overrun the notebook's own arrays
        arrays = [notebook.get(p.name) for p in parameters if p.role != "scalar"]
        size = min([size, *(array.size for array in arrays if isinstance(array, np.ndarray))])
    found = {}
    for parameter in parameters:
        name = parameter.name
        dtype = parameter.dtype
        if parameter.shape is not None or name in kernel.call.arguments:
            continue
        if isinstance(notebook.get(name), numbers.Real if parameter.role == "scalar" else np.ndarray):
            found[name] = _converted(name, notebook[name], parameter)
        elif not _has_numpy_type(parameter):
            found[name] = "..."
        elif parameter.role == "scalar":
            found[name] = {"f": "2.0", "b": "True"}.get(dtype.kind, str(min(size, np.iinfo(np.int32).max)))
        else:
            is_result = parameter.role == "output" and _is_only_assigned(name, kernel.source)
            found[name] = f'np.{"zeros" if is_result else "arange"}({threads}, dtype="{dtype}")'
    return found


def _has_numpy_type(parameter: Parameter) -> bool:
    return parameter.dtype.kind in "iufb" and parameter.dtype.isbuiltin == 1


def _is_only_assigned(array: str, source: str) -> bool:
    """Return whether every subscript of `array` is assigned to. Its type cannot tell: inputs often lack `const`."""
    uses = re.findall(rf"\b{re.escape(array)}\s*\[[^]]*\]\s*(=(?!=))?", without_comments(source))
    return bool(uses) and all(uses)

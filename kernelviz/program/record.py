"""The fields of the `// [kernelviz]` comment, from which a saved file's launches and parameters are restored."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from kernelviz.cuda.read import c_arithmetic, saved
from kernelviz.errors import KernelvizError, SourceError, whole_number
from kernelviz.hardware.devices import Feature, optional_device
from kernelviz.hardware.limits import as_dim3
from kernelviz.ir.bits import packed_type
from kernelviz.ir.dtypes import DTYPES, PAIR_OF
from kernelviz.program.launch_shape import PARTS
from kernelviz.program.parameters import Parameter, Role
from kernelviz.sim.machine.sources import SeededRandom

_RANDOM_FIELDS: dict[str, Any] = {"low": float, "high": float, "whole_numbers": bool, "skip_zero": bool}
_ROLES: dict[str, Role] = {"input": "input", "output": "output", "intermediate": "intermediate"}


class SavedLaunch:
    """One launch's entry in a saved record. Its attributes mean what those of `LaunchShape` do."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        self.arguments = tuple(map(str, entry.get("arguments", ())))
        self.shared_bytes = whole_number(entry.get("shared_bytes", 0), "shared_bytes", SourceError, 0)
        self.extents = {part: as_dim3(entry[part], part) for part in ("grid", "block") if part in entry}
        self.replaced_comments = {part: list(entry.get(f"{part}_replaces", ())) for part in self.extents}
        self.computed_for = {part: dict(entry[f"{part}_for"]) for part in PARTS if f"{part}_for" in entry}


class SavedRecord:
    """The checked fields of the comment in `source`. Any may be missing, and a damaged one raises SourceError."""

    def __init__(self, fields: Mapping[str, Any], source: str) -> None:
        try:
            self.launches = {str(entry["name"]): SavedLaunch(entry) for entry in fields.get("launches", ())}
            self.parameters = [_parameter_of(entry) for entry in fields.get("parameters", ())]
            self.defines = checked_defines(fields.get("defines", {}))
            self.scalars = dict(fields.get("scalars", {}))
            self.headers = {name: str(text) for name, text in fields.get("headers", {}).items()}
            self.device = optional_device(fields.get("device"))
            is_edited = fields.get("features_of") != saved.code_digest(source)
            features = {} if is_edited else fields.get("features", {})  # edited code may no longer need them
            self.features = [Feature(name, whole_number(n, name, SourceError)) for name, n in features.items()]
        except (AttributeError, KeyError, TypeError, ValueError, KernelvizError) as error:
            raise SourceError(
                f"The [kernelviz] comment is damaged ({error!r}). Delete it, or save the kernel again."
            ) from None


def parameter_entries(parameters: Sequence[Parameter]) -> list[dict[str, Any]]:
    """Return the record's entry for each array whose shape is known. The shape of a 4-bit tensor counts its bytes."""
    return [_entry_of(p) for p in parameters if p.shape is not None and p.role != "variable"]


def checked_defines(defines: Mapping[str, Any]) -> dict[str, str]:
    """Return the text of each macro. Raises SourceError unless each is an identifier with one line of text."""
    if not isinstance(defines, Mapping):
        raise SourceError(f'defines= takes a dict such as {{"TILE": 16}}, not {type(defines).__name__}.')
    checked = {}
    for name, value in defines.items():
        text = "1" if value is None else str(int(value) if isinstance(value, bool) else value).strip()
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII) or not text.isprintable():
            raise SourceError(f"defines= maps macro names to one line of text, but has {name!r}: {value!r}.")
        checked[name] = text
    return checked


def _entry_of(parameter: Parameter) -> dict[str, Any]:
    dtype = packed_type(parameter.dtype) or parameter.dtype
    entry: dict[str, Any] = {
        "name": parameter.name,
        "dtype": dtype.name,
        "role": parameter.role,
        "shape": parameter.shape,
    }
    if isinstance(parameter.default, SeededRandom):
        entry["random"] = {field: kind(getattr(parameter.default, field)) for field, kind in _RANDOM_FIELDS.items()}
    return entry


def _parameter_of(entry: Mapping[str, Any]) -> Parameter:
    name = str(entry["name"])
    element = DTYPES[entry["dtype"]]
    dtype = PAIR_OF.get(element, element).numpy
    shape = tuple(_checked_extent(extent, name) for extent in entry["shape"])
    default = None
    if "random" in entry:
        options = {field: kind(entry["random"][field]) for field, kind in _RANDOM_FIELDS.items()}
        default = SeededRandom(dtype, shape, name, **options)
    return Parameter(name, dtype, _ROLES[entry["role"]], shape, default)


def _checked_extent(extent: object, name: str) -> Any:
    """Return a saved extent, which must be a whole number or C arithmetic on the kernel's sizes."""
    if isinstance(extent, str) and c_arithmetic.names_in(extent):
        return extent
    return whole_number(extent, f"An extent of {name}", SourceError)

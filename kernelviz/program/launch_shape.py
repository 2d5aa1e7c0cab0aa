"""A launch whose shape may depend on the scalar arguments."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kernelviz.cuda.launch import Extents, Launch
from kernelviz.cuda.read import c_arithmetic
from kernelviz.errors import LaunchError, whole_number
from kernelviz.hardware.attributes import LaunchAttributes
from kernelviz.hardware.limits import as_dim3


@dataclass(frozen=True)
class LaunchShape:
    """`grid`, `block` and `shared_bytes` are numbers, C expressions or functions of the scalar arguments."""

    name: str
    grid: Any
    block: Any
    shared_bytes: Any
    arguments: tuple[str, ...]
    attributes: LaunchAttributes = field(default_factory=LaunchAttributes)
    has_given_names: bool = False  # whether `arguments` come from a comment, and not from the signature
    # For "grid" or "block", where the caller gave it: the extent comments that it stands in for.
    replaces: Mapping[str, list[str]] = field(default_factory=dict)

    def resolve(self, scalars: Mapping[str, Any], least: int | None = 1) -> Launch:
        """An extent below `least` is an error."""
        shared = _called(self.shared_bytes, scalars) if callable(self.shared_bytes) else self.shared_bytes
        shared_bytes = 0 if shared is None else whole_number(shared, "shared_bytes", LaunchError, 0)
        grid, block = _extents(self.grid, "grid", scalars, least), _extents(self.block, "block", scalars, least)
        return Launch(self.name, grid, block, shared_bytes, self.arguments).declaring(self.attributes)

    @property
    def scalars_needed(self) -> list[str]:
        """The arguments that its functions must be given."""
        functions = [given for given in (self.grid, self.block, self.shared_bytes) if callable(given)]
        return [name for function in functions for name in _required(function)]

    @property
    def scalars_used(self) -> list[str]:
        """Those, and the names in its C expressions."""
        texts = [e for given in (self.grid, self.block) if not callable(given) for e in given if isinstance(e, str)]
        return [*self.scalars_needed, *(name for text in texts for name in c_arithmetic.names_in(text))]


def _required(function: Any) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]


def _called(function: Any, scalars: Mapping[str, Any]) -> Any:
    """The function's result, or None while an argument that it needs is unknown."""
    parameters = inspect.signature(function).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    if not set(_required(function)) <= scalars.keys() or (takes_all and not scalars):
        return None
    return function(**{name: value for name, value in scalars.items() if takes_all or name in parameters})


def _extents(given: Any, what: str, scalars: Mapping[str, Any], least: int | None) -> Extents:
    if callable(given):
        result = _called(given, scalars)
        return (f"{what}({', '.join(_required(given))})", 1, 1) if result is None else as_dim3(result, what, least)
    x, y, z = (_worked_out(extent, what, scalars, least) if isinstance(extent, str) else extent for extent in given)
    return x, y, z


def _worked_out(text: str, what: str, scalars: Mapping[str, Any], least: int | None) -> int | str:
    names = c_arithmetic.names_in(text)
    if not set(names) <= scalars.keys():
        return text
    values = {name: whole_number(scalars[name], f"{name}, in the extent {text},", LaunchError, None) for name in names}
    where = f"The {what} extent {text}, with {', '.join(f'{name} = {value}' for name, value in values.items())},"
    try:
        return whole_number(c_arithmetic.evaluate(text, values), where, LaunchError, least)
    except (ZeroDivisionError, ValueError) as error:
        raise LaunchError(f"{where} has no value: {error}.") from None

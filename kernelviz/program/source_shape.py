"""The launch shape of CUDA source, whose Python functions a saved file can hold only as their results."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, LaunchError
from kernelviz.program.launch_shape import LaunchShape

PARTS = ("grid", "block", "shared_bytes")


@dataclass(frozen=True)
class SourceShape(LaunchShape):
    # For each part that was a function when its file was saved: the arguments that its number was worked out from.
    worked_out_for: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def resolve(self, scalars: Mapping[str, Any], least: int | None = 1) -> Launch:
        for part, saved in self.worked_out_for.items():
            for name, value in saved.items():
                if name in scalars and _as_saved(scalars[name]) != value:
                    raise LaunchError(
                        f"The {part}= of {self.name} was a Python function, and its file holds only the result for "
                        f"{name} = {value}. To run with {name} = {scalars[name]}, give the function again: "
                        f"kv.load(path, {part}=...)."
                    )
        return super().resolve(scalars, least)

    def holds_only_for(self, scalars: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
        """Return the `worked_out_for` of a file that is saved with these scalar arguments."""
        functions = {part: getattr(self, part) for part in PARTS if callable(getattr(self, part))}
        taken = {part: _arguments_taken(function, scalars) for part, function in functions.items()}
        return {**self.worked_out_for, **{part: values for part, values in taken.items() if values}}


def _arguments_taken(function: Callable[..., Any], scalars: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    if takes_all and not scalars:
        raise ArgumentError(
            "The launch shape is a Python function of the scalar arguments, which a file cannot hold. Write it as a "
            "[thread_extent] comment, or fix their values first, with with_args()."
        )
    defaults = {name: p.default for name, p in parameters.items() if isinstance(p.default, int | float)}
    given = {name: value for name, value in scalars.items() if takes_all or name in parameters}
    return {name: _as_saved(value) for name, value in {**defaults, **given}.items()}


def _as_saved(value: Any) -> Any:
    """A number stays one, and anything else, such as a struct, becomes text."""
    plain = value.item() if getattr(value, "shape", None) == () else value
    return plain if isinstance(plain, int | float) else str(plain)

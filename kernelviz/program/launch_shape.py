"""A launch whose shape may depend on the scalar arguments."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernelviz.cuda.launch import Extents, Launch
from kernelviz.cuda.read import c_arithmetic
from kernelviz.errors import ArgumentError, LaunchError, whole_number
from kernelviz.hardware.attributes import LaunchAttributes
from kernelviz.hardware.limits import as_dim3

PARTS = ("grid", "block", "shared_bytes")

_EXAMPLE_SIZES = (1001, 131, 77, 53, 29)  # none is a multiple of a usual tile
_LARGEST_EXAMPLE_SIZE = 2**22
_GROWTH = 1.05  # slow enough to try every number of blocks up to a cluster's and past it


@dataclass(frozen=True)
class LaunchShape:
    """A launch in which `grid`, `block` and `shared_bytes` are numbers, C expressions or functions of the scalars."""

    name: str
    grid: Any
    block: Any
    shared_bytes: Any
    arguments: tuple[str, ...]
    attributes: LaunchAttributes = field(default_factory=LaunchAttributes)
    has_given_names: bool = False  # whether `arguments` come from a comment, and not from the signature
    # For "grid" or "block", if the caller gave it: the extent comments that it overrides.
    replaced_comments: Mapping[str, list[str]] = field(default_factory=dict)
    # For each part that was a function when its file was saved: the arguments that its number was computed from.
    computed_for: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def resolve(self, scalars: Mapping[str, Any], least: int | None = 1) -> Launch:
        """Return the launch for these scalar arguments. Raises LaunchError if an extent is below `least`."""
        for part, saved in self.computed_for.items():
            for name, value in saved.items():
                if name in scalars and _as_saved(scalars[name]) != value:
                    raise LaunchError(
                        f"The {part}= of {self.name} was a Python function, and its file holds only the result for "
                        f"{name} = {value}. To run with {name} = {scalars[name]}, give the function again: "
                        f"kv.load(path, {part}=...)."
                    )
        shared = _called(self.shared_bytes, scalars) if callable(self.shared_bytes) else self.shared_bytes
        shared_bytes = 0 if shared is None else whole_number(shared, "shared_bytes", LaunchError, 0)
        grid = _extents(self.grid, "grid", scalars, least)
        block = _extents(self.block, "block", scalars, least)
        return Launch(self.name, grid, block, shared_bytes, self.arguments).declaring(self.attributes)

    @property
    def scalars_needed(self) -> list[str]:
        """The names of the scalars that this launch shape's Python functions require."""
        return [name for function in self._functions.values() for name in _required_names(function)]

    @property
    def scalars_used(self) -> list[str]:
        """The names of the scalars that this launch shape depends on."""
        texts = [e for given in (self.grid, self.block) if not callable(given) for e in given if isinstance(e, str)]
        return [*self.scalars_needed, *(name for text in texts for name in c_arithmetic.names_in(text))]

    def scalars_to_record(self, scalars: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
        """Return the `computed_for` of a file that is saved with these scalar arguments."""
        taken = {part: _values_used(function, scalars) for part, function in self._functions.items()}
        return {**self.computed_for, **{part: values for part, values in taken.items() if values}}

    @property
    def _functions(self) -> dict[str, Callable[..., Any]]:
        return {part: getattr(self, part) for part in PARTS if callable(getattr(self, part))}


def example_sizes(shapes: Sequence[LaunchShape], names: Sequence[str], fixed: Mapping[str, Any]) -> dict[str, int]:
    """Return a value for each of the sizes `names` that is not `fixed`, such that every grid has whole clusters."""
    examples = _EXAMPLE_SIZES if len(names) == 1 else _EXAMPLE_SIZES[1:]
    chosen = dict(zip((name for name in names if name not in fixed), itertools.cycle(examples), strict=False))
    clustered = [shape for shape in shapes if shape.attributes.cluster]

    def axes_with_partial_clusters(name: str, size: int) -> int:
        launches = (shape.resolve({**fixed, **chosen, name: size}) for shape in clustered)
        pairs = (pair for launch in launches for pair in zip(launch.grid, launch.cluster, strict=True))
        return sum(not isinstance(extent, str) and extent % blocks != 0 for extent, blocks in pairs)

    if not clustered:
        return chosen
    for name in chosen:
        candidates = [chosen[name] + more for more in range(8)]
        while candidates[-1] < _LARGEST_EXAMPLE_SIZE:
            candidates.append(int(candidates[-1] * _GROWTH) + 1)
        chosen[name] = min((axes_with_partial_clusters(name, size), size) for size in candidates)[1]
    return chosen


def _scalars_taken(function: Callable[..., Any], scalars: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the scalars that `function` accepts, or None if it takes `**scalars` and none is known yet."""
    parameters = inspect.signature(function).parameters
    if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return dict(scalars) or None
    return {name: value for name, value in scalars.items() if name in parameters}


def _values_used(function: Callable[..., Any], scalars: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that `function` is called with, including its own numeric defaults, as a file holds them."""
    given = _scalars_taken(function, scalars)
    if given is None:
        raise ArgumentError(
            "The launch shape is a Python function of the scalar arguments, which a file cannot hold. Write it as a "
            "[thread_extent] comment, or fix their values first, with with_args()."
        )
    parameters = inspect.signature(function).parameters
    defaults = {name: p.default for name, p in parameters.items() if isinstance(p.default, int | float)}
    return {name: _as_saved(value) for name, value in (defaults | given).items()}


def _as_saved(value: Any) -> Any:
    """Return a scalar as a file holds it: a number as itself, and anything else, such as a struct, as text."""
    plain = value.item() if getattr(value, "shape", None) == () else value
    return plain if isinstance(plain, int | float) else str(plain)


def _required_names(function: Any) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]


def _called(function: Any, scalars: Mapping[str, Any]) -> Any:
    """Return the function's result, or None if a scalar that it needs is not known yet."""
    given = _scalars_taken(function, scalars)
    if given is None or not set(_required_names(function)) <= given.keys():
        return None
    return function(**given)


def _extents(given: Any, what: str, scalars: Mapping[str, Any], least: int | None) -> Extents:
    """Return the (x, y, z) of a "grid" or a "block". An extent that needs a missing scalar stays as text."""
    if callable(given):
        result = _called(given, scalars)
        return (
            (f"{what}({', '.join(_required_names(given))})", 1, 1) if result is None else as_dim3(result, what, least)
        )
    x, y, z = (_evaluated(extent, what, scalars, least) if isinstance(extent, str) else extent for extent in given)
    return x, y, z


def _evaluated(text: str, what: str, scalars: Mapping[str, Any], least: int | None) -> int | str:
    """Return the value of an extent's C expression, or the text itself if a scalar in it is missing."""
    names = c_arithmetic.names_in(text)
    if not set(names) <= scalars.keys():
        return text
    values = {name: whole_number(scalars[name], f"{name}, in the extent {text},", LaunchError, None) for name in names}
    where = f"The {what} extent {text}, with {', '.join(f'{name} = {value}' for name, value in values.items())},"
    try:
        return whole_number(c_arithmetic.evaluate(text, values), where, LaunchError, least)
    except (ZeroDivisionError, ValueError) as error:
        raise LaunchError(f"{where} has no value: {error}.") from None

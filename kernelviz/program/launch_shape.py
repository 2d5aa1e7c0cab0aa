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
_LARGEST = 2**22
_GROWTH = 1.05  # slow enough to try every number of blocks up to a cluster's and past it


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
        grid, block = _extents(self.grid, "grid", scalars, least), _extents(self.block, "block", scalars, least)
        return Launch(self.name, grid, block, shared_bytes, self.arguments).declaring(self.attributes)

    @property
    def scalars_needed(self) -> list[str]:
        """The arguments that its functions must be given."""
        functions = [given for given in (self.grid, self.block, self.shared_bytes) if callable(given)]
        return [name for function in functions for name in _required(function)]

    @property
    def scalars_used(self) -> list[str]:
        """The names of the scalars that this launch shape depends on."""
        texts = [e for given in (self.grid, self.block) if not callable(given) for e in given if isinstance(e, str)]
        return [*self.scalars_needed, *(name for text in texts for name in c_arithmetic.names_in(text))]

    def holds_only_for(self, scalars: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
        """Return the `computed_for` of a file that is saved with these scalar arguments."""
        functions = {part: getattr(self, part) for part in PARTS if callable(getattr(self, part))}
        taken = {part: _arguments_taken(function, scalars) for part, function in functions.items()}
        return {**self.computed_for, **{part: values for part, values in taken.items() if values}}


def example_sizes(shapes: Sequence[LaunchShape], names: Sequence[str], fixed: Mapping[str, Any]) -> dict[str, int]:
    """Return a value for each of the sizes `names` that is not `fixed`, such that every grid has whole clusters."""
    examples = _EXAMPLE_SIZES if len(names) == 1 else _EXAMPLE_SIZES[1:]
    chosen = dict(zip((name for name in names if name not in fixed), itertools.cycle(examples), strict=False))
    clustered = [shape for shape in shapes if shape.attributes.cluster]

    def partial_axes(name: str, size: int) -> int:
        launches = (shape.resolve({**fixed, **chosen, name: size}) for shape in clustered)
        pairs = (pair for launch in launches for pair in zip(launch.grid, launch.cluster, strict=True))
        return sum(not isinstance(extent, str) and extent % blocks != 0 for extent, blocks in pairs)

    for name in chosen if clustered else ():
        candidates = [chosen[name] + more for more in range(8)]
        while candidates[-1] < _LARGEST:
            candidates.append(int(candidates[-1] * _GROWTH) + 1)
        chosen[name] = min((partial_axes(name, size), size) for size in candidates)[1]
    return chosen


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
    x, y, z = (_evaluated(extent, what, scalars, least) if isinstance(extent, str) else extent for extent in given)
    return x, y, z


def _evaluated(text: str, what: str, scalars: Mapping[str, Any], least: int | None) -> int | str:
    names = c_arithmetic.names_in(text)
    if not set(names) <= scalars.keys():
        return text
    values = {name: whole_number(scalars[name], f"{name}, in the extent {text},", LaunchError, None) for name in names}
    where = f"The {what} extent {text}, with {', '.join(f'{name} = {value}' for name, value in values.items())},"
    try:
        return whole_number(c_arithmetic.evaluate(text, values), where, LaunchError, least)
    except (ZeroDivisionError, ValueError) as error:
        raise LaunchError(f"{where} has no value: {error}.") from None

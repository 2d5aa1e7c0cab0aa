"""Check a sweep's knobs, and list their combinations."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from kernelviz.errors import ArgumentError, is_sequence
from kernelviz.sweeps.table import RESULT_COLUMNS

MAX_COMBINATIONS = 100_000


def combinations_of(make: Callable[..., Any], knobs: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return every choice of one value for each knob. The last knob changes fastest."""
    if not callable(make):
        raise ArgumentError(
            f"sweep takes a function that returns a schedule or a kernel, not a {type(make).__name__}. "
            'For example: kv.sweep(lambda tile: schedule.split("i", tile), {"tile": [8, 16]}).'
        )
    if not isinstance(knobs, Mapping) or not all(isinstance(name, str) for name in knobs):
        raise ArgumentError(f'The knobs are a dict from names to values, such as {{"tile": [8, 16]}}, not {knobs!r}.')
    for name in knobs:
        if name in RESULT_COLUMNS:
            raise ArgumentError(
                f"The knob {name!r} has the name of a column of results. Rename it, to '{name}_' for example. "
                f"The columns are: {', '.join(RESULT_COLUMNS)}."
            )
    _check_signature(make, knobs)
    values = {name: _values(name, given) for name, given in knobs.items()}
    if math.prod(map(len, values.values())) > MAX_COMBINATIONS:
        raise ArgumentError(
            f"The knobs make more than {MAX_COMBINATIONS:,} combinations, which is the limit. Give fewer values."
        )
    return [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())]


def _check_signature(make: Callable[..., Any], names: Iterable[str]) -> None:
    try:
        signature = inspect.signature(make)
    except ValueError:  # a function written in C
        return
    try:
        signature.bind(**dict.fromkeys(names))
    except TypeError as error:
        raise ArgumentError(
            f"The knobs ({', '.join(names)}) do not fit the function, which takes ({', '.join(signature.parameters)}): "
            f"{error}."
        ) from None


def _values(name: str, given: Any) -> list[Any]:
    """Return a knob's values as a list. Past the limit it stops reading, since an iterator may be endless."""
    several = given if is_sequence(given) and not isinstance(given, Mapping | bytes | type) else [given]
    values = [_python_value(value) for value in itertools.islice(several, MAX_COMBINATIONS + 1)]
    if not values:
        raise ArgumentError(f"The knob {name!r} has no values. Give at least one.")
    if isinstance(given, set | frozenset):  # a set's order changes from one process to the next
        values.sort(key=lambda value: (value, "") if isinstance(value, int | float) else (0, repr(value)))
    return values


def _python_value(value: Any) -> Any:
    is_numpy_scalar = isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim)
    return value.item() if is_numpy_scalar else value

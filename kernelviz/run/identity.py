"""The identity of a timed call: its code, launches and arguments, as data that is the same on every machine."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelviz.cuda.read.saved import Measurement
from kernelviz.errors import ArgumentError
from kernelviz.gpu.timing import Timing
from kernelviz.run.arguments import Arguments, ArrayArgument, arrays_of
from kernelviz.run.call import KernelCall

_FINGERPRINT_DIGITS = 16


@dataclass(frozen=True, repr=False, kw_only=True)
class SweepTiming(Timing):
    """A time from a sweep, with its position there and the identity of the call that was timed."""

    identity: Mapping[str, Any] = field(hash=False)
    is_recorded: bool = False  # whether it was read from a results file
    position: int = 1
    sweep_length: int = 1

    def __repr__(self) -> str:
        return f"recorded: {super().__repr__()}" if self.is_recorded else super().__repr__()


def identity_of(call: KernelCall) -> dict[str, Any]:
    """Return the key of a call's stored time. Results files hold it, so its format must never change."""
    return {**_source_and_launches(call), **shapes_and_scalars(call.completed().arguments)}


def _source_and_launches(call: KernelCall) -> dict[str, Any]:
    return {
        "source": call.program.fingerprint,
        "launches": [
            {"name": x.name, "grid": list(x.grid), "block": list(x.block), "shared_bytes": x.shared_bytes}
            for x in call.launches
        ],
    }


def measurement_of(timing: Timing, call: KernelCall) -> Measurement:
    """Return a time in the form that a saved file holds. Raises ArgumentError if it is another kernel's."""
    seconds = timing.median_ms / 1000
    if not isinstance(timing, SweepTiming):
        return Measurement(seconds, timing.device)
    own = {**_source_and_launches(call), "scalars": as_json(call.scalars)}
    if "baseline" in timing.identity:
        raise ArgumentError(f"That time is of the baseline {timing.identity['baseline']!r}, and not of a kernel.")
    if differing := [part for part, value in own.items() if value != timing.identity.get(part)]:
        raise ArgumentError(
            f"That time is of combination {timing.position} of its sweep, whose kernel differs from this one in its "
            f"{' and '.join(differing)}. Make the kernel from the knobs in the same row."
        )
    return Measurement(seconds, timing.device, timing.position, timing.sweep_length)


def shapes_and_scalars(arguments: Arguments) -> dict[str, Any]:
    """Return the arguments' part of an identity: each array's type and shape, and each scalar's value."""
    return {
        "arrays": {
            name: {"dtype": _type_name(argument.contents.dtype), "shape": list(map(int, argument.contents.shape))}
            for name, argument in arrays_of(arguments).items()
        },
        "scalars": {name: as_json(value) for name, value in arguments.items() if not isinstance(value, ArrayArgument)},
    }


def contents_digest(arguments: Arguments) -> str | None:
    """Return a hash of the values in the array arguments, or None if there are no arrays."""
    arrays = arrays_of(arguments)
    return digest_of_arrays(arrays) if arrays else None


def digest_of_arrays(arrays: Mapping[str, ArrayArgument]) -> str:
    """Return a hash of the arrays' names and values."""
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode())
        digest.update(arrays[name].source.whole().view(np.uint8).data)
    return digest.hexdigest()


def digest_of(data: Any) -> str:
    """Return a hash of JSON data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def fingerprint(identity: Mapping[str, Any]) -> str:
    """Return a short hash of an identity."""
    return digest_of(identity)[:_FINGERPRINT_DIGITS]


def as_json(value: Any) -> Any:
    """Return `value` in the types of strict JSON. Anything that has no such form becomes text."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    if isinstance(value, Mapping):
        return {str(name): as_json(member) for name, member in value.items()}
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(getattr(value, "__name__", value))


def _type_name(dtype: np.dtype[Any]) -> str:
    return f"struct of {dtype.itemsize} bytes" if dtype.names else dtype.name

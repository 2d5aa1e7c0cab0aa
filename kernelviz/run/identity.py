"""What a time belongs to: the code, its launches and its arguments, as data that is the same on every machine."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernelviz.program.foreign import ForeignProgram
from kernelviz.program.program import Program
from kernelviz.run.arguments import Arguments, ArrayArgument, arrays_of, scalars_of

_FINGERPRINT_DIGITS = 16


def identity_of(program: Program, arguments: Arguments) -> dict[str, Any]:
    """Results files hold this, so a change to it orphans every stored time."""
    return {**source_and_launches(program, scalars_of(arguments)), **shapes_and_scalars(arguments)}


def source_and_launches(program: Program, scalars: Mapping[str, Any]) -> dict[str, Any]:
    launches = program.launches(scalars)
    if isinstance(program, ForeignProgram):
        source = program.device_code.fingerprint([launch.name for launch in launches])  # with defines and headers
    else:
        source = hashlib.sha256(program.source.encode()).hexdigest()
    return {
        "source": source,
        "launches": [
            {"name": x.name, "grid": list(x.grid), "block": list(x.block), "shared_bytes": x.shared_bytes}
            for x in launches
        ],
    }


def shapes_and_scalars(arguments: Arguments) -> dict[str, Any]:
    return {
        "arrays": {
            name: {"dtype": _type_name(argument.contents.dtype), "shape": list(map(int, argument.contents.shape))}
            for name, argument in arrays_of(arguments).items()
        },
        "scalars": {name: as_json(value) for name, value in arguments.items() if not isinstance(value, ArrayArgument)},
    }


def contents_digest(arguments: Arguments) -> str | None:
    """A hash of the values in these arrays, or None if there are no arrays."""
    arrays = arrays_of(arguments)
    return digest_of_arrays(arrays) if arrays else None


def digest_of_arrays(arrays: Mapping[str, ArrayArgument]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode())
        digest.update(arrays[name].source.whole().view(np.uint8).data)
    return digest.hexdigest()


def digest_of(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def fingerprint(identity: Mapping[str, Any]) -> str:
    """A short name for an identity."""
    return digest_of(identity)[:_FINGERPRINT_DIGITS]


def as_json(value: Any) -> Any:
    """`value` in the types of strict JSON. What has no such form becomes text."""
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

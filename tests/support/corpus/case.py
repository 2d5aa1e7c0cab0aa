"""What describes a kernel of the corpus, and seeded inputs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernelviz.gpu.device import current_gpu
from kernelviz.hardware.devices import find_device


@dataclass(frozen=True)
class Case:
    source: str
    launch: dict  # keyword arguments of kv.from_cuda
    arguments: dict  # by parameter name
    expected: dict  # what each written array holds afterwards, whatever the order of threads
    rtol: float = 0
    atol: float = 0

    @property
    def needs_a_newer_gpu(self):
        """Than the one that is present."""
        wanted = self.launch.get("device")
        return bool(wanted) and find_device(wanted).capability > int(current_gpu().arch.removeprefix("sm_"))


CASES: dict[str, Callable[[], Case]] = {}


def case(grid, block, rtol=0, atol=0, **options):
    """Register a function that is named after its .cu file and returns (arguments, expected)."""

    def register(function):
        @functools.wraps(function)
        def make():
            source = (Path(__file__).parent / "cuda" / f"{function.__name__}.cu").read_text(encoding="utf-8")
            arguments, expected = function()
            expected = {name: np.array(value).astype(arguments[name].dtype) for name, value in expected.items()}
            return Case(source, {"grid": grid, "block": block, **options}, arguments, expected, rtol, atol)

        CASES[function.__name__] = make
        return make

    return register


def floats(shape, low=-1, high=1, dtype="float32", seed=0):
    return np.random.default_rng(seed).uniform(low, high, shape).astype(dtype)


def ints(shape, low=-100, high=100, dtype="int32", seed=0):
    return np.random.default_rng(seed).integers(low, high, shape, dtype=dtype)


def bits(shape, dtype="uint32", seed=0):
    """Integers over the type's whole range."""
    return ints(shape, np.iinfo(dtype).min, np.iinfo(dtype).max + 1, dtype, seed)


def rows(values, width):
    """Zero-padded rows, as the blocks or warps of a ragged launch see the values."""
    return np.pad(values, (0, -len(values) % width)).reshape(-1, width)


def writes(result, dtype, /, **inputs):
    """For a kernel whose last parameter, `out`, is the only array that it writes."""
    return {**inputs, "out": np.zeros(np.shape(result), dtype)}, {"out": result}

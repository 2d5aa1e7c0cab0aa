"""A GPU's limits, rates and features, and the look-up that finds them by name or by compute capability."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from kernelviz.errors import ArgumentError, LaunchError
from kernelviz.hardware.names import Name, as_text, read_capability, read_name, read_words
from kernelviz.hardware.table import CAPABILITIES, PRODUCTS, Product

KIB = 1024
DEFAULT_SHARED_BYTES = 48 * KIB
CONSTANT_BYTES = 64 * KIB
LOCAL_BYTES_PER_THREAD = 512 * KIB
OLDEST_IN_CUDA_13 = 75  # CUDA 12 also compiles for the capabilities before it

# The GPUs that advice and estimates fall back on, oldest first. CUDA 12.8 and later compile for them all.
_WELL_KNOWN = ("T4", "A100", "RTX 3090", "L4", "H100", "B200", "RTX 5090")
_FORM_OR_MEMORY = re.compile(r" (?:SXM\d?|PCIe|NVL|Desktop|\d+GB?|HBM\w+|GDDR\w+)\b")


class Peaks(NamedTuple):
    """A GPU's listed rates. They are nominal, and no kernel reaches them."""

    gb_per_s: float  # of DRAM
    gflop_per_s: float  # float32, without tensor cores, with a multiply-add as two
    tensor_gflop_per_s: float | None = None  # dense float16 with float32 sums


@dataclass(frozen=True)
class Device:
    """A GPU, or a bare compute capability."""

    name: str
    capability: int  # 90 is 9.0
    warps_per_sm: int
    blocks_per_sm: int
    shared_bytes_per_sm: int
    shared_bytes_per_block: int  # the most, which a kernel must opt in to
    registers_per_block: int
    multiprocessors: int  # where the name fits several GPUs, those of the largest
    peaks: Peaks | None = None  # None where the name fits GPUs that differ in them

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"

    @property
    def family(self) -> str:
        """The name without its form factor and memory size: "A100" for an "A100 80GB PCIe"."""
        return _FORM_OR_MEMORY.sub("", self.name)

    @property
    def reserved_shared_bytes(self) -> int:
        """The shared memory that the driver reserves for each block, in bytes."""
        return KIB if self.capability >= 80 else 0

    @property
    def shared_allocation_unit(self) -> int:
        return 128 if self.capability >= 80 else 256


_BY_CAPABILITY = {
    row.number: Device(
        f"sm_{row.number}",
        row.number,
        row.warps_per_sm,
        row.blocks_per_sm,
        row.shared_kib_per_sm * KIB,
        row.shared_kib_per_block * KIB,
        row.registers_per_block,
        row.multiprocessors,
    )
    for row in CAPABILITIES
}


def _as_device(row: Product) -> Device:
    peaks = Peaks(row.gb_per_s, row.gflop_per_s, row.tensor_gflop_per_s) if row.gb_per_s and row.gflop_per_s else None
    return replace(_BY_CAPABILITY[row.capability], name=row.name, multiprocessors=row.multiprocessors, peaks=peaks)


DEVICES = {device.name: device for device in (*map(_as_device, PRODUCTS), *_BY_CAPABILITY.values())}
LARGEST_DEVICES = tuple(_BY_CAPABILITY.values())  # one for each capability


def look_up(device: object) -> Device | None:
    """Return the device that a name or a compute capability stands for, or None if it is not in the table.

    It takes a name as the driver gives it, such as "NVIDIA A100-SXM4-40GB", or as people write it, such as "rtx3060".
    It takes a capability as "sm_86", "compute_86", 8.6, 86 or (8, 6).
    """
    return device if isinstance(device, Device) else _look_up(as_text(device))


def find_device(device: object) -> Device:
    """Return the device that a name or a compute capability stands for. Raise ArgumentError if it is unknown."""
    if found := look_up(device):
        return found
    text = as_text(device)
    if read_capability(text) is not None:
        known = ", ".join(str(number / 10) for number in _BY_CAPABILITY)
        problem = f"No GPU that kernelviz knows has the compute capability {device!r}. It knows {known}."
    else:
        problem = f"Unknown device {device!r}. {_did_you_mean(text)}A GPU can be named by its compute capability."
    raise ArgumentError(
        f"{problem} To find a GPU's compute capability, run "
        " `nvidia-smi --query-gpu=compute_cap --format=csv`, or see "
        'https://developer.nvidia.com/cuda-gpus. For 8.6, write device="sm_86".'
    )


def optional_device(device: object) -> Device | None:
    """Return the named device, or None for None, which stands for the limits that all GPUs share."""
    return None if device is None else find_device(device)


def well_known_device(is_suitable: Callable[[Device], bool]) -> Device | None:
    """Return the oldest of a few well-known GPUs that is suitable, to suggest to users. NVRTC compiles for each."""
    return next(filter(is_suitable, (DEVICES[name] for name in _WELL_KNOWN)), None)


@functools.lru_cache(maxsize=256)
def _look_up(text: str) -> Device | None:
    if text in DEVICES:
        return DEVICES[text]
    if (capability := read_capability(text)) is not None:
        return _BY_CAPABILITY.get(capability)
    if (name := read_name(text, _variants())) is None:
        return None
    variants = _variants()[name.model]
    for row, words in variants.items():
        if set(words) <= set(name.words) <= {*words, *_words_of(row.also)}:
            return DEVICES[row.name]
    return _unlisted_variant(name, [DEVICES[row.name] for row in variants])


def _unlisted_variant(name: Name, relatives: list[Device]) -> Device:
    """Return a variant that the table lacks. It has its model's limits, but its rates are not known."""
    largest = max(relatives, key=lambda relative: relative.multiprocessors)
    return replace(largest, name=str(name), peaks=None)


@functools.cache
def _variants() -> dict[str, dict[Product, tuple[str, ...]]]:
    """Return each model's products, with the words that tell them apart."""
    by_model: dict[str, dict[Product, tuple[str, ...]]] = {}
    for row in PRODUCTS:
        parts = row.name.split()
        while len(parts) > 1 and read_words(parts[-1]):
            parts.pop()
        model = " ".join(parts)
        by_model.setdefault(model, {})[row] = _words_of(row.name.removeprefix(model))
    return by_model


def _words_of(text: str) -> tuple[str, ...]:
    return tuple(word for part in text.split() for word in read_words(part) or ())


def _did_you_mean(text: str) -> str:
    by_lowercase = {name.lower(): name for name in DEVICES}
    typed = re.sub(r"nvidia|geforce|tesla", "", text.lower()).strip()
    close = difflib.get_close_matches(typed, by_lowercase, n=3, cutoff=0.5)
    return f"Did you mean {' or '.join(repr(by_lowercase[name]) for name in close)}? " if close else ""


class Feature(NamedTuple):
    """An instruction or ability that only newer GPUs have."""

    name: str  # for messages, such as "cp.async"
    capability: int  # the oldest that has it


def require_features(features: Iterable[Feature], capability: int, device: str) -> None:
    """Raise LaunchError if `device`, which has this compute capability, lacks any of `features`."""
    if lacking := [(feature.capability, feature.name) for feature in features if feature.capability > capability]:
        needed, name = max(lacking)
        newer = well_known_device(lambda other: other.capability >= needed)
        example = f', such as device="{newer.name}"' if newer else ""
        raise LaunchError(
            f"The kernel uses {name}, which needs compute capability {needed / 10}, "
            f"but {device} has {capability / 10}. Choose a newer GPU{example}."
        )

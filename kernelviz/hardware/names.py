"""Read a GPU's name or a compute capability, however a driver or a person has written it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from kernelviz.errors import is_sequence

# The words that may follow a model, in the order that names list them. Each is a pattern for normalised text, with its
# standard spelling. An empty spelling means the matched text in upper case.
_WORDS = {
    r"ti": "Ti",
    r"super": "SUPER",
    r"d": "D",
    r"laptop|mobile|notebook": "Laptop",
    r"maxq": "Max-Q",
    r"desktop": "Desktop",
    r"workstation": "Workstation",
    r"server": "Server",
    r"sxm(?:[2-6](?!\dgb))?": "",
    r"pcie": "PCIe",
    r"nvl": "NVL",
    r"[1-9]\d{0,2}g(?:b|(?=hbm))": "",
    r"hbm[23]e?|gddr[5-7]x?|v2|oem|lhr|dgxs|ls|n": "",
    r"mig(?:\dg\d+gb)?": "MIG",  # a slice of a GPU
    r"[1-9]\d?[qc]": "",  # a virtual machine's share of a GPU
}
_IGNORED_WORDS = re.compile(
    r"^gpu\d+(?=nvidia|tesla|geforce)|uuid.*|nvidia|geforce|tesla|^grid|jetson|agx|nvgpu|gpu|tensorcore|"
    r"blackwell|generation|founders|edition|with|design"
)
_CAPABILITY = re.compile(
    r"(?:sm|cc|compute(?:capability)?|capability)?[_:=-]?[(\[]?"
    r"(?P<first>\d{1,3})(?:[.,_](?P<minor>\d))?[af]?[)\]]?(?:\+ptx)?"
)
_LARGEST_MAJOR = 19  # so that 9 is 9.0, and 90 is too


class Name(NamedTuple):
    """A model, such as "RTX 3060", and the words that tell its variants apart, such as "Ti" and "Laptop"."""

    model: str
    words: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join((self.model, *self.words))


def as_text(device: object) -> str:
    """Return a name or a capability as text. CuPy gives names as bytes, and PyTorch capabilities as pairs."""
    if isinstance(device, bytes):
        return device.decode(errors="replace")
    return ".".join(map(str, device)) if is_sequence(device) else str(device)


def read_capability(text: str) -> int | None:
    """Return 86 for "sm_86", "8.6", "compute_86", "(8, 6)" and the like, or None if `text` is not a capability."""
    if not (found := _CAPABILITY.fullmatch("".join(text.lower().split()))):
        return None
    first = int(found["first"])
    minor = int(found["minor"] or 0)
    if first <= _LARGEST_MAJOR:
        return 10 * first + minor
    return None if minor else first


def read_name(text: str, models: Iterable[str]) -> Name | None:
    """Return which of `models` is named by `text`, in any case and spacing, and with or without its GTX or RTX."""
    plain = _normalised(text)
    for model in sorted(models, key=len, reverse=True):  # A100 comes before A10
        for start in (_normalised(model), _normalised(re.sub(r"^[GR]TX ", "", model))):
            if plain.startswith(start) and (words := read_words(plain.removeprefix(start))) is not None:
                return Name(model, words)
    return None


def read_words(text: str) -> tuple[str, ...] | None:
    """Return the words that follow a model, in standard spelling and order, or None if `text` has any other."""
    rest = _normalised(text)
    ranks = {}
    while rest:
        matches = [found for pattern in _WORDS if (found := re.match(pattern, rest))]
        if not matches:
            return None
        found = max(matches, key=lambda match: match.end())
        word = _WORDS[found.re.pattern] or found[0].upper()
        ranks[word] = list(_WORDS).index(found.re.pattern)
        rest = rest[found.end() :]
    return tuple(sorted(ranks, key=ranks.__getitem__))


def _normalised(text: str) -> str:
    """Return `text` in lower case, without punctuation, spaces and words that identify no GPU."""
    return _IGNORED_WORDS.sub("", re.sub(r"[\W_]", "", text.lower()))

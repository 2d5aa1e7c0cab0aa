"""The cards' listed peak bandwidth and arithmetic, and the least time that those allow."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from kernelviz.errors import ArgumentError
from kernelviz.hardware.devices import Device, find_device


@dataclass(frozen=True)
class Card:
    """One product. Its peaks are nominal: neither measured here nor checked against a datasheet."""

    name: str
    family: str  # its name in the table of devices
    gb_per_s: float  # of DRAM
    gflop_per_s: float  # float32, without tensor cores, with a multiply-add as two
    tensor_gflop_per_s: float | None = None  # dense float16 with float32 sums

    def on_tensor_cores(self) -> Card:
        """The card as a kernel that uses them sees it."""
        if self.tensor_gflop_per_s is None:
            return self
        return replace(self, name=f"{self.name} tensor cores", gflop_per_s=self.tensor_gflop_per_s)

    def lower_bound_ms(self, bytes_moved: float, flops: float | None) -> float:
        return max(bytes_moved / self.gb_per_s, (flops or 0) / self.gflop_per_s) / 1e6


# Each pattern matches the whole of a name as the driver gives it. A bare family means its usual server card.
_CARDS = {
    r"v100( sxm\d)?( \d+gb)?": Card("V100", "V100", 900, 15_700, 125_000),
    r"v100 pcie( \d+gb)?": Card("V100 PCIe", "V100", 900, 14_000, 112_000),
    r"t4": Card("T4", "T4", 320, 8_100, 65_000),
    r"a100(( sxm4| pcie)? 40gb)?": Card("A100", "A100", 1555, 19_500, 312_000),
    r"a100( sxm4)? 80gb": Card("A100 80GB", "A100", 2039, 19_500, 312_000),
    r"a100 80gb pcie": Card("A100 80GB PCIe", "A100", 1935, 19_500, 312_000),
    r"rtx ?3090": Card("RTX 3090", "RTX 3090", 936, 35_600, 71_000),
    r"l4": Card("L4", "L4", 300, 30_300, 121_000),
    r"rtx ?4090": Card("RTX 4090", "RTX 4090", 1008, 82_600, 165_000),
    r"h100( sxm5?)?( 80gb)?( hbm3)?": Card("H100", "H100", 3350, 67_000, 989_000),
    r"h100 pcie": Card("H100 PCIe", "H100", 2039, 51_200, 756_000),
    r"h100 nvl": Card("H100 NVL", "H100", 3938, 60_000, 835_000),
    r"h200": Card("H200", "H200", 4800, 67_000, 989_000),
    r"h200 nvl": Card("H200 NVL", "H200", 4800, 60_000, 835_000),
    r"b200": Card("B200", "B200", 8000, 80_000, 2_250_000),
}


def find_card(name: str) -> Card | None:
    """The card for "H100" or "NVIDIA H100 80GB HBM3". A relative such as the "RTX 3090 Ti" is another card."""
    words = " ".join(re.sub(r"nvidia|geforce|tesla|[_-]", " ", name.lower()).split())
    return next((card for pattern, card in _CARDS.items() if re.fullmatch(pattern, words)), None)


def card_names() -> list[str]:
    return [card.name for card in _CARDS.values()]


def limits_of(name: str) -> Device | None:
    """The launch limits for the name of a card, a family or an architecture, if they are known."""
    card = find_card(name)
    try:
        return find_device(card.family if card else name)
    except ArgumentError:
        return None

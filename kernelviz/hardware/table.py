"""The one table of GPUs: each compute capability's limits, and each product's size and listed rates.

The limits are those of CCCL's `arch_traits.h` and CUDA's `cuda_occupancy.h`. The products' figures are listed ones,
and none was measured. `devices.py` looks names up here.
"""

from __future__ import annotations

from typing import NamedTuple


class Capability(NamedTuple):
    """The limits of one compute capability."""

    number: int  # 90 is 9.0
    warps_per_sm: int
    blocks_per_sm: int
    shared_kib_per_sm: int
    shared_kib_per_block: int  # the most, which a kernel must opt in to
    multiprocessors: int  # of the largest known GPU with this capability
    registers_per_block: int = 65_536


class Product(NamedTuple):
    """One GPU that is sold. It has no rates if cards that differ in them share its name, or if none are known."""

    name: str  # a model, such as "RTX 3060", and the words that tell its variants apart
    capability: int
    multiprocessors: int  # the most that a card of this name has
    gb_per_s: float | None = None
    gflop_per_s: float | None = None
    tensor_gflop_per_s: float | None = None
    also: str = ""  # words that a name may add, and still mean this product


CAPABILITIES = (
    Capability(50, 64, 32, 64, 48, 5),
    Capability(52, 64, 32, 96, 48, 24),
    Capability(53, 64, 32, 64, 48, 2, registers_per_block=32_768),
    Capability(60, 64, 32, 64, 48, 56),
    Capability(61, 64, 32, 96, 48, 30),
    Capability(62, 64, 32, 64, 48, 2, registers_per_block=32_768),
    Capability(70, 64, 32, 96, 96, 80),
    Capability(72, 64, 32, 96, 96, 8),
    Capability(75, 32, 16, 64, 64, 72),
    Capability(80, 64, 32, 164, 163, 108),
    Capability(86, 48, 16, 100, 99, 84),
    Capability(87, 48, 16, 164, 163, 16),
    Capability(88, 48, 16, 100, 99, 84),  # no product is known, so it has as many multiprocessors as 8.6
    Capability(89, 48, 24, 100, 99, 142),
    Capability(90, 64, 32, 228, 227, 132),
    Capability(100, 64, 32, 228, 227, 148),
    Capability(101, 48, 24, 228, 227, 20),  # CUDA 12's number for 11.0
    Capability(103, 64, 32, 228, 227, 148),
    Capability(107, 32, 16, 228, 227, 224),
    Capability(110, 48, 24, 228, 227, 20),
    Capability(120, 48, 24, 100, 99, 188),
    Capability(121, 48, 24, 100, 99, 48),
)

PRODUCTS = (
    # Servers. A model with no further words means its most common card.
    Product("P4", 61, 20, 192, 5_700, also="PCIe"),
    Product("P40", 61, 30, 346, 11_800, also="PCIe"),
    Product("P100", 60, 56, 732, 10_600, also="SXM SXM2 16GB"),
    Product("P100 PCIe", 60, 56, 732, 9_300, also="16GB"),
    Product("P100 PCIe 12GB", 60, 56, 549, 9_300),
    Product("V100", 70, 80, 900, 15_700, 125_000, also="SXM SXM2 16GB 32GB"),
    Product("V100 PCIe", 70, 80, 900, 14_000, 112_000, also="16GB 32GB"),
    Product("V100S", 70, 80, 1134, 16_400, 130_000, also="PCIe 32GB"),
    Product("T4", 75, 40, 320, 8_100, 65_000, also="PCIe 16GB"),
    Product("T4G", 75, 40, 320, 8_100),
    Product("A2", 86, 10, 200, 4_500, also="PCIe 16GB"),
    Product("A10", 86, 72, 600, 31_200, 125_000, also="PCIe 24GB"),
    Product("A10G", 86, 80, 600, 35_000, 70_000, also="PCIe 24GB"),
    Product("A30", 80, 56, 933, 10_300, 165_000, also="PCIe 24GB"),
    Product("A40", 86, 84, 696, 37_400, 149_700, also="PCIe 48GB"),
    Product("A100", 80, 108, 1555, 19_500, 312_000, also="SXM SXM4 PCIe 40GB"),
    Product("A100 80GB", 80, 108, 2039, 19_500, 312_000, also="SXM SXM4"),
    Product("A100 80GB PCIe", 80, 108, 1935, 19_500, 312_000),
    Product("A800", 80, 108),
    Product("L4", 89, 58, 300, 30_300, 121_000, also="PCIe 24GB"),
    Product("L20", 89, 92, 864, 59_400, also="PCIe 48GB"),
    Product("L40", 89, 142, 864, 90_500, 181_000, also="PCIe 48GB"),
    Product("L40S", 89, 142, 864, 91_600, 362_000, also="PCIe 48GB"),
    Product("H100", 90, 132, 3350, 67_000, 989_000, also="SXM SXM5 80GB HBM3"),
    Product("H100 PCIe", 90, 114, 2039, 51_200, 756_000, also="80GB"),
    Product("H100 NVL", 90, 132, 3938, 60_000, 835_000, also="PCIe 94GB"),
    Product("H20", 90, 78),
    Product("H200", 90, 132, 4800, 67_000, 989_000, also="SXM SXM5 141GB HBM3e"),
    Product("H200 NVL", 90, 132, 4800, 60_000, 835_000, also="PCIe 141GB"),
    Product("H800", 90, 132),
    Product("H800 PCIe", 90, 114, also="80GB"),
    Product("GH200", 90, 132),
    Product("B200", 100, 148, 8000, 80_000, 2_250_000, also="SXM"),
    Product("B300", 103, 148),
    # GeForce. Up to RTX 20, the driver gives a laptop's GPU the name of its faster desktop counterpart.
    Product("GT 1030", 61, 3),
    Product("GTX 1050", 61, 6),
    Product("GTX 1050 Ti", 61, 6),
    Product("GTX 1050 Ti Desktop", 61, 6, 112, 2_100),
    Product("GTX 1060", 61, 10),
    Product("GTX 1060 3GB", 61, 9, 192, 3_900),
    Product("GTX 1060 6GB", 61, 10, 192, 4_400),
    Product("GTX 1070", 61, 16),
    Product("GTX 1070 Desktop", 61, 15, 256, 6_500),
    Product("GTX 1070 Ti", 61, 19, 256, 8_200),
    Product("GTX 1080", 61, 20, 320, 8_900),
    Product("GTX 1080 Ti", 61, 28, 484, 11_300),
    Product("GTX 1630", 75, 8, 96, 1_800),
    Product("GTX 1650", 75, 16),
    Product("GTX 1650 Ti", 75, 16),
    Product("GTX 1650 SUPER", 75, 20, 192, 4_400),
    Product("GTX 1660", 75, 22, 192, 5_000),
    Product("GTX 1660 SUPER", 75, 22, 336, 5_000),
    Product("GTX 1660 Ti", 75, 24),
    Product("GTX 1660 Ti Desktop", 75, 24, 288, 5_400),
    Product("RTX 2050", 86, 16),
    Product("RTX 2060", 75, 34),
    Product("RTX 2060 Desktop", 75, 30, 336, 6_500, also="6GB"),
    Product("RTX 2060 12GB", 75, 34, 336, 7_200),
    Product("RTX 2060 SUPER", 75, 34, 448, 7_200),
    Product("RTX 2070", 75, 36),
    Product("RTX 2070 Desktop", 75, 36, 448, 7_500),
    Product("RTX 2070 SUPER", 75, 40),
    Product("RTX 2070 SUPER Desktop", 75, 40, 448, 9_100),
    Product("RTX 2080", 75, 46),
    Product("RTX 2080 Desktop", 75, 46, 448, 10_100),
    Product("RTX 2080 SUPER", 75, 48),
    Product("RTX 2080 SUPER Desktop", 75, 48, 496, 11_200),
    Product("RTX 2080 Ti", 75, 68, 616, 13_400),
    # A laptop's rates depend on the power that its maker allows.
    Product("RTX 3050", 86, 20),
    Product("RTX 3050 6GB", 86, 18, 168, 6_800),
    Product("RTX 3050 8GB", 86, 20, 224, 9_100),
    Product("RTX 3050 Laptop", 86, 20),
    Product("RTX 3050 Ti Laptop", 86, 20),
    Product("RTX 3060", 86, 28),
    Product("RTX 3060 8GB", 86, 28, 240, 12_700),
    Product("RTX 3060 12GB", 86, 28, 360, 12_700),
    Product("RTX 3060 Laptop", 86, 30),
    Product("RTX 3060 Ti", 86, 38),
    Product("RTX 3060 Ti GDDR6", 86, 38, 448, 16_200),
    Product("RTX 3060 Ti GDDR6X", 86, 38, 608, 16_200),
    Product("RTX 3070", 86, 46, 448, 20_300),
    Product("RTX 3070 Laptop", 86, 40),
    Product("RTX 3070 Ti", 86, 48, 608, 21_700),
    Product("RTX 3070 Ti Laptop", 86, 46),
    Product("RTX 3080", 86, 70),
    Product("RTX 3080 10GB", 86, 68, 760, 29_800),
    Product("RTX 3080 12GB", 86, 70, 912, 30_600),
    Product("RTX 3080 Laptop", 86, 48),
    Product("RTX 3080 Ti", 86, 80, 912, 34_100),
    Product("RTX 3080 Ti Laptop", 86, 58),
    Product("RTX 3090", 86, 82, 936, 35_600, 71_000, also="24GB"),
    Product("RTX 3090 Ti", 86, 84, 1008, 40_000, also="24GB"),
    Product("RTX 4050 Laptop", 89, 20),
    Product("RTX 4060", 89, 24, 272, 15_100),
    Product("RTX 4060 Laptop", 89, 24),
    Product("RTX 4060 Ti", 89, 34, 288, 22_100, also="8GB 16GB"),
    Product("RTX 4070", 89, 46),
    Product("RTX 4070 GDDR6", 89, 46, 480, 29_100),
    Product("RTX 4070 GDDR6X", 89, 46, 504, 29_100),
    Product("RTX 4070 Laptop", 89, 36),
    Product("RTX 4070 SUPER", 89, 56, 504, 35_500),
    Product("RTX 4070 Ti", 89, 60, 504, 40_100),
    Product("RTX 4070 Ti SUPER", 89, 66, 672, 44_100),
    Product("RTX 4080", 89, 76, 717, 48_700),
    Product("RTX 4080 Laptop", 89, 58),
    Product("RTX 4080 SUPER", 89, 80, 736, 52_200),
    Product("RTX 4090", 89, 128, 1008, 82_600, 165_000, also="24GB"),
    Product("RTX 4090 D", 89, 114, 1008, 73_500),
    Product("RTX 4090 Laptop", 89, 76),
    Product("RTX 5050", 120, 20, 320, 13_200),
    Product("RTX 5050 Laptop", 120, 20),
    Product("RTX 5060", 120, 30, 448, 19_200),
    Product("RTX 5060 Laptop", 120, 26),
    Product("RTX 5060 Ti", 120, 36, 448, 23_700, also="8GB 16GB"),
    Product("RTX 5070", 120, 48, 672, 30_900),
    Product("RTX 5070 Laptop", 120, 36),
    Product("RTX 5070 Ti", 120, 70, 896, 43_900),
    Product("RTX 5070 Ti Laptop", 120, 46),
    Product("RTX 5080", 120, 84, 960, 56_300),
    Product("RTX 5080 Laptop", 120, 60),
    Product("RTX 5090", 120, 170, 1792, 104_800, also="32GB"),
    Product("RTX 5090 Laptop", 120, 82),
    # Workstations, and small computers.
    Product("TITAN Xp", 61, 30, 548, 12_100),
    Product("TITAN V", 70, 80, 651, 14_900),
    Product("TITAN RTX", 75, 72, 672, 16_300),
    Product("Quadro RTX 4000", 75, 40),
    Product("Quadro RTX 5000", 75, 48),
    Product("Quadro RTX 6000", 75, 72),
    Product("Quadro RTX 8000", 75, 72),
    Product("T1000", 75, 14),
    Product("RTX A2000", 86, 26, 288, 8_000, also="6GB 12GB"),
    Product("RTX A4000", 86, 48, 448, 19_200, also="16GB"),
    Product("RTX A4500", 86, 56, 640, 23_700, also="20GB"),
    Product("RTX A5000", 86, 64, 768, 27_800, also="24GB"),
    Product("RTX A6000", 86, 84, 768, 38_700, also="48GB"),
    Product("RTX 2000 Ada", 89, 22),
    Product("RTX 2000 Ada Laptop", 89, 24),
    Product("RTX 4000 Ada", 89, 48, 360, 26_700),
    Product("RTX 4000 Ada Laptop", 89, 58),
    Product("RTX 5000 Ada", 89, 100, 576, 65_300),
    Product("RTX 6000 Ada", 89, 142, 960, 91_100, also="48GB"),
    Product("RTX PRO 6000", 120, 188),
    Product("RTX PRO 6000 Workstation", 120, 188, 1792, 126_000, also="96GB"),
    Product("RTX PRO 6000 Server", 120, 188, 1597, 120_000, also="96GB"),
    Product("Orin", 87, 16),
    Product("GB10", 121, 48),
)
